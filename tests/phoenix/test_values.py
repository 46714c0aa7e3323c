"""Values that Phoenix cannot hold, and types that Avatica carries badly."""

from decimal import Decimal

from changes import canal, insert, maxwell, rejections


def test_a_value_that_does_not_fit_is_rejected_alone_and_is_a_miss(phoenix, start):
    table = phoenix.table("DIM_NARROW")
    phoenix.execute(
        f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, tiny TINYINT, natural UNSIGNED_INT,"
        " price DECIMAL(4, 2), ratio DOUBLE, word VARCHAR(3), code CHAR(2))"
    )
    service = start(phoenix.url)
    unfit = [("tiny", 128), ("natural", -1), ("price", 100), ("ratio", "NaN")]
    unfit += [("ratio", "Infinity"), ("word", "four"), ("code", "abc"), ("code", "北")]

    events = []
    for key, (column, value) in enumerate(unfit):
        events += [insert("narrow", id=key, word="ok"), insert("narrow", id=99, **{column: value})]
    reasons = rejections(service.post_changes(events), applied=len(unfit))
    assert list(reasons) == list(range(1, len(events), 2))
    assert phoenix.query(f"SELECT id FROM {table}") == [(key,) for key in range(len(unfit))]

    for column, value in unfit:
        assert service.row("dim_narrow", **{column: value}) is None, (column, value)
    assert [bool(row) for row in service.rows("dim_narrow", [2**31, 1])] == [False, True]


def test_created_columns_have_the_types_that_the_docs_list(phoenix, start):
    # The source's type, Phoenix's, the value that is sent, and the one that is served.
    columns = {
        "id": ("int", "BIGINT", "1", 1),
        "huge": ("bigint unsigned", "DECIMAL(20,0)", str(2**64 - 1), 2**64 - 1),
        "price": ("decimal(6,2)", "DECIMAL(6,2)", "19.90", Decimal("19.90")),
        "wide": ("decimal(50,2)", "DECIMAL", "1.50", Decimal("1.5")),
        "ratio": ("double", "DOUBLE", "0.1", Decimal("0.1")),
        "day": ("date", "DATE", "1969-12-31", "1969-12-31"),
        "at": ("datetime(3)", "TIMESTAMP", "2024-01-02 03:04:05.120", "2024-01-02T03:04:05.12"),
        "tags": ("json", "VARCHAR(2000000001)", '{"a": [1]}', {"a": [1]}),
        "name": ("varchar(2)", "VARCHAR", "北京", "北京"),
    }
    sources, created, sent, served = (
        dict(zip(columns, part, strict=True)) for part in zip(*columns.values(), strict=True)
    )
    service = start(phoenix.url)
    assert service.apply(canal("INSERT", "typed", [sent], sources), "canal") == (1, 0)
    described = service.get("/tables/dim_typed").json()["columns"]
    assert {column["name"]: column["store_type"] for column in described} == created
    assert service.row("dim_typed", id=1) == served
    assert phoenix.value(f'SELECT "huge" FROM {phoenix.table("DIM_TYPED")}') == 2**64 - 1


def test_the_rarer_types_are_read_written_and_matched(phoenix, start):
    table = phoenix.table("DIM_RARE")
    phoenix.execute(
        f"CREATE TABLE {table} (id UNSIGNED_SMALLINT PRIMARY KEY, tiny UNSIGNED_TINYINT,"
        " single UNSIGNED_FLOAT, ratio UNSIGNED_DOUBLE, since UNSIGNED_DATE, clock UNSIGNED_TIME,"
        " moment UNSIGNED_TIMESTAMP, pair BINARY(2), seen DATE, sizes INTEGER ARRAY)"
    )
    service = start(phoenix.url)
    sent = {"ID": 1, "TINY": 127, "SINGLE": 0.5, "RATIO": 2.25, "SINCE": "2024-02-29"}
    sent |= {"CLOCK": "03:04:05.5", "MOMENT": "2024-01-02T03:04:05.123", "PAIR": "AAE="}
    assert service.apply(maxwell("insert", "rare", sent, key=None)) == (1, 0)
    phoenix.execute(
        f"UPSERT INTO {table} (id, seen, sizes)"
        " VALUES (1, TO_DATE('2024-01-02 03:04:05'), ARRAY[1, 2])"
    )

    row = sent | {"SEEN": "2024-01-02T03:04:05", "SIZES": [1, 2]}
    for name, value in sent.items():
        assert service.row("dim_rare", **{name: value}) == row, name
    assert service.row("dim_rare", seen="2024-01-02") is None
    assert service.get("/dim/dim_rare?sizes=1").status == 400

    unfit = [{"sizes": [3]}, {"pair": "AA=="}, {"since": "1969-12-31"}, {"ratio": -1}]
    unfit += [{"moment": "2024-01-02T03:04:05.123456"}]
    response = service.post_changes([insert("rare", id=1, **one) for one in unfit])
    assert len(rejections(response, applied=0)) == len(unfit)
    assert service.row("dim_rare", id=1, _fresh="true") == row


def test_a_key_may_be_as_long_as_hbase_allows(phoenix, start):
    service = start(phoenix.url)
    longest = "k" * 32_000
    events = [insert("long", id=key, n=1) for key in (longest, longest + "k", "")]
    assert list(rejections(service.post_changes(events), applied=1)) == [1, 2]
    assert phoenix.value(f'SELECT "id" FROM {phoenix.table("DIM_LONG")}') == longest
