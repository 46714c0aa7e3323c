"""Batches that strain the applier: many events for one key, wide rows, values that a store cuts."""

import re
from decimal import Decimal
from pathlib import Path

from changes import canal, insert, rejections, update


def peak_mib(service):
    status = Path(f"/proc/{service.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def test_small_updates_to_one_wide_row_take_little_memory(sqlite, start_service):
    """A copy of the row for each would be over 500 MiB."""
    service = start_service(database=sqlite.url)
    wide = {"id": 1} | {f"c{n}": 0 for n in range(1500)}
    service.apply(insert("wide", **wide))
    before = peak_mib(service)
    rows = [wide] + [{"id": 1, "c7": n} for n in range(20_000)]
    assert service.apply([canal("UPDATE", "wide", rows)], "canal") == (len(rows), 0)
    assert service.row("dim_wide", id=1) == wide | {"c7": 19_999}
    assert peak_mib(service) - before < 250


def test_a_fraction_anywhere_in_the_batch_makes_a_decimal_column(postgres, start_service):
    routes = [{"from": "shop.order_*", "to": "dim_order"}]
    service = start_service(database=postgres.url, routes=routes)
    events = [insert("order_1", id=n, price=n, stock=n) for n in range(1500)]
    events += [insert("other", id=1, stock=0.5), insert("order_2", id=0, PRICE=0.5)]
    assert service.apply(events) == (len(events), 0)
    assert service.row("dim_order", id=0) == {"id": 0, "price": Decimal("0.5"), "stock": 0}
    assert postgres.value("SELECT pg_typeof(stock)::text FROM dim_order LIMIT 1") == "bigint"


def test_rows_too_wide_for_the_store_are_rejected_one_by_one(postgres, start_service):
    service = start_service(database=postgres.url)
    events = [insert("wide", id=n, **{f"c{c}": c for c in range(1900)}) for n in range(20)]
    events += [insert("wide", id=1, a=1, A=2), insert("wide", id=1, a=1)]
    reasons = rejections(service.post_changes(events), applied=1)
    assert list(reasons) == list(range(21))
    assert "1600 columns" in reasons[0]
    assert "twice" in reasons[20]


def test_spaces_that_a_varchar_would_drop_leave_no_stale_row(postgres, start_service):
    postgres.execute("CREATE TABLE dim_code (id varchar(3) PRIMARY KEY, n int)")
    service = start_service(database=postgres.url)
    service.apply(insert("code", id="abc", n=1))
    assert service.row("dim_code", id="abc")["n"] == 1
    events = [update("code", id="abc  ", n=2), insert("code", id="北京 ", n=3)]
    assert "cannot hold" in rejections(service.post_changes(events), applied=1)[0]
    assert postgres.value("SELECT n FROM dim_code WHERE id = 'abc'") == 1
    assert service.row("dim_code", id="北京 ")["n"] == 3
