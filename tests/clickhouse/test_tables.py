"""Tables that dimserve did not create, and the shape of those that it does."""

from datetime import date, timedelta
from decimal import Decimal

from changes import canal, delete, insert, maxwell, rejections, update


def test_a_plain_merge_tree_is_served_uncached_unless_it_is_given_a_key(clickhouse, serve):
    clickhouse.execute(
        "CREATE TABLE dim_lot (id UInt64, code FixedString(4), kind Enum8('open' = 1, 'it\\'s' = 2)"
        ", tags Array(String), twice UInt64 MATERIALIZED id * 2) ENGINE = MergeTree ORDER BY id"
    )
    clickhouse.execute("INSERT INTO dim_lot VALUES (7, 'ab', %s, ['x'])", ["it's"])
    clickhouse.execute("INSERT INTO dim_lot VALUES (8, 'abcd', 'open', [])")
    keyed = {"name": "lot", "source": "dim_lot", "key": ["id"]}
    service = serve(tables=[keyed, {"name": "dim_lot"}])
    row = {"id": 7, "code": "ab", "kind": "it's", "tags": ["x"], "twice": 14}

    for conditions in ({"id": 7}, {"code": "ab"}, {"kind": "it's"}, {"twice": 14}):
        assert service.row("lot", **conditions) == row
    for conditions in ({"id": -7}, {"code": "abcde"}):
        assert service.row("lot", **conditions) is None
    service.wait_for_tier("memory", "lot", id=7)
    assert [service.tier("dim_lot", id=7) for _ in range(3)] == ["store"] * 3
    assert service.row("dim_lot", id=7) == row


def test_a_replacing_table_is_keyed_by_its_order_and_shows_no_older_version(clickhouse, serve):
    clickhouse.execute(
        "CREATE TABLE dim_bay (lot String, bay Int32, state String, seen UInt32) "
        "ENGINE = ReplacingMergeTree(seen) ORDER BY (lot, bay)"
    )
    clickhouse.execute(f"SYSTEM STOP MERGES {clickhouse.name}.dim_bay")
    for state, seen in [("taken", 2), ("free", 1)]:
        clickhouse.execute("INSERT INTO dim_bay VALUES ('A', 1, %s, %s)", [state, seen])
    service = serve()

    row = {"lot": "A", "bay": 1, "state": "taken", "seen": 2}
    assert service.get("/dim/dim_bay/A/1").json() == row
    assert service.row("dim_bay", state="free") is None
    refusal = service.post_changes(insert("bay", **row))
    assert "ReplacingMergeTree(_version)" in rejections(refusal, applied=0)[0]


def test_a_table_of_the_right_shape_is_written_with_its_defaults_and_ranges(clickhouse, serve):
    clickhouse.execute(
        "CREATE TABLE dim_car (id Int32, seats UInt8 DEFAULT 4, make String, _version UInt64, "
        "_deleted UInt8) ENGINE = ReplacingMergeTree(_version) ORDER BY id"
    )
    service = serve()
    service.apply([insert("car", id=key, make="a") for key in (1, 2, 3)])
    service.apply([update("car", id=2, seats=7), delete("car", id=3)])

    bad = [update("car", id=1, seats=256), update("car", id=1, make=None)]
    assert list(rejections(service.post_changes(bad), applied=0)) == [0, 1]
    assert service.rows("dim_car", [1, 2, 3]) == [
        {"id": 1, "seats": 4, "make": "a"},
        {"id": 2, "seats": 7, "make": "a"},
        None,
    ]


def test_a_created_table_keeps_values_whole_and_its_view_gains_new_columns(clickhouse, serve):
    types = {"fee": "decimal(10,2)", "at": "datetime(6)", "big": "bigint unsigned", "day": "date"}
    row = {"id": 1, "fee": "-19.90", "at": "1999-12-31 23:59:59.000001", "big": 2**64 - 1}
    service = serve(expose=["*"])

    service.apply(canal("INSERT", "fee", [row], {n: types[n] for n in row if n != "id"}), "canal")
    service.apply(canal("UPDATE", "fee", [{"id": 1, "day": "2100-02-28"}], types), "canal")

    assert service.row("dim_fee", id=1) == row | {
        "fee": Decimal("-19.90"),
        "at": "1999-12-31T23:59:59.000001",
        "day": "2100-02-28",
    }
    columns = [name for name, *_ in clickhouse.query("DESCRIBE TABLE dim_fee_current")]
    assert columns == [*row, "day"]
    assert service.get("/dim/dim_fee_current?id=1").error_code == "unknown_table"
    far = canal("UPDATE", "fee", [{"id": 1, "day": "9999-12-31"}], types)
    assert "day" in rejections(service.post_changes(far, "canal"), applied=0)[0]


def create_by_hand(clickhouse, name, columns, clauses=""):
    clickhouse.execute(
        f"CREATE TABLE {name} (id Int32, {columns}, _version UInt64, _deleted UInt8) "
        f"ENGINE = ReplacingMergeTree(_version) {clauses} ORDER BY id"
    )


def test_a_row_is_deleted_in_its_own_partition(clickhouse, serve):
    create_by_hand(clickhouse, "dim_stay", "day Date, fee Int32", "PARTITION BY toYYYYMM(day)")
    service = serve()
    service.apply([insert("stay", id=key, day="2024-03-05", fee=key) for key in (1, 2, 3)])

    moved = maxwell("update", "stay", {"id": 4}, {"id": 2})
    service.apply([delete("stay", id=1), moved, delete("stay", id=9)])

    assert service.row("dim_stay", day="2024-03-05")["id"] == 3
    march = "SELECT id, fee FROM dim_stay FINAL WHERE day = '2024-03-05' AND NOT _deleted"
    assert sorted(clickhouse.query(march)) == [(3, 3), (4, 2)]
    assert clickhouse.query("SELECT DISTINCT toString(day) FROM dim_stay") == [("2024-03-05",)]


def test_a_batch_may_span_more_than_a_hundred_partitions(clickhouse, serve):
    create_by_hand(clickhouse, "dim_stay", "day Date", "PARTITION BY day")
    days = [str(date(2024, 1, 1) + timedelta(days=n)) for n in range(101)]

    serve().apply([insert("stay", id=n, day=day) for n, day in enumerate(days)])

    assert clickhouse.value("SELECT uniqExact(day) FROM dim_stay") == len(days)


def test_a_row_for_which_an_expression_fails_is_rejected_alone(clickhouse, serve):
    computed = "share Int32 MATERIALIZED intDiv(60, n), bay Int32 MATERIALIZED toInt32(code)"
    create_by_hand(clickhouse, "dim_car", f"n Int32, code String, {computed}")
    service = serve()
    events = [(1, 0, "7"), (2, 4, "7"), (3, 4, "7a")]

    answer = service.post_changes([insert("car", id=i, n=n, code=code) for i, n, code in events])

    assert list(rejections(answer, applied=1)) == [0, 2]
    row = {"id": 2, "n": 4, "code": "7", "share": 15, "bay": 7}
    assert service.rows("dim_car", [1, 2, 3]) == [None, row, None]


def test_the_view_follows_a_column_whose_type_was_altered(clickhouse, serve):
    service = serve()
    service.apply(insert("fee", id=1, amount=2))
    clickhouse.execute("ALTER TABLE dim_fee MODIFY COLUMN amount Nullable(Float64)")

    service.apply(insert("fee", id=2, amount=0.5))

    assert clickhouse.value("SELECT sum(amount) FROM dim_fee_current") == 2.5
    assert ("amount", "Nullable(Float64)") in [
        row[:2] for row in clickhouse.query("DESCRIBE TABLE dim_fee_current")
    ]


def test_its_types_in_flinks_terms(clickhouse, serve):
    types = {
        "UInt64": "DECIMAL(20, 0)",
        "UInt32": "BIGINT",
        "Nullable(Decimal(10, 2))": "DECIMAL(10, 2)",
        "DateTime('UTC')": "TIMESTAMP_LTZ(6)",
        "Array(UInt64)": "ARRAY<DECIMAL(20, 0)>",
        "Array(Array(Int8))": "STRING",
    }
    columns = ", ".join(f"c{n} {declared}" for n, declared in enumerate(types))
    clickhouse.execute(f"CREATE TABLE dim_mix ({columns}) ENGINE = MergeTree ORDER BY c0")
    text = serve().get("/tables/dim_mix/flink.sql").text
    assert ",\n".join(f"  `c{n}` {type_}" for n, type_ in enumerate(types.values())) in text
