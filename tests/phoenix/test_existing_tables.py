"""Tables as teams that use Phoenix already have them are read and written unchanged."""

import pytest

from changes import delete, insert, maxwell, rejections, update


def test_a_table_of_varchars_in_a_column_family_without_encoded_columns(phoenix, start):
    table = f"{phoenix.name}.dim_user_info"
    phoenix.execute(
        f"CREATE TABLE {table} (id VARCHAR PRIMARY KEY, info.name VARCHAR, info.level VARCHAR,"
        " info.vip VARCHAR) column_encoded_bytes = 0"
    )
    phoenix.execute_many(f"UPSERT INTO {table} VALUES (?, ?, '1', NULL)", [("7", "a"), ("07", "b")])
    other = phoenix.server.create_database()
    other.execute(f"CREATE TABLE {other.name}.dim_elsewhere (id VARCHAR PRIMARY KEY)")
    service = start(phoenix.url)

    seven = {"ID": "7", "NAME": "a", "LEVEL": "1", "VIP": None}
    assert list(service.row("dim_user_info", id=7).items()) == list(seven.items())
    assert service.row("DIM_USER_INFO", name="b")["ID"] == "07"
    assert service.rows("dim_user_info", [7, "007"]) == [seven, None]
    assert service.get("/dim/dim_elsewhere/1").error_code == "unknown_table"

    events = [update("user_info", id=7, level=2, vip=True, city="北京")]
    events += [insert("user_info", id=8, name="c"), delete("user_info", id="07")]
    assert service.apply(events) == (3, 0)
    columns = 'id, info.name, info.level, info.vip, info."city"'
    assert phoenix.query(f"SELECT {columns} FROM {table}") == [
        ("7", "a", "2", "true", "北京"),
        ("8", "c", None, None, None),
    ]
    assert service.row("dim_user_info", id=7)["city"] == "北京"


def test_a_salted_table_with_a_composite_key_and_an_index(phoenix, start):
    table = f"{phoenix.name}.dim_stock"
    phoenix.execute(
        f"CREATE TABLE {table} (shop INTEGER NOT NULL, sku VARCHAR NOT NULL, a.n UNSIGNED_LONG,"
        " b.state VARCHAR, CONSTRAINT pk PRIMARY KEY (shop, sku DESC)) SALT_BUCKETS = 3"
    )
    phoenix.execute(f"CREATE INDEX by_state ON {table} (b.state) INCLUDE (a.n)")
    keys = [{"SHOP": shop, "SKU": sku} for shop in range(-2, 3) for sku in ("a", "a_b", "ab", "b")]
    rows = [key | {"N": n, "STATE": "open"} for n, key in enumerate(keys)]
    phoenix.execute_many(f"UPSERT INTO {table} VALUES (?, ?, ?, ?)", [r.values() for r in rows])
    service = start(phoenix.url, expose=["*"])

    assert service.get("/tables/dim_stock").json()["key"] == ["SHOP", "SKU"]
    assert service.get("/tables/by_state").status == 404
    assert service.get("/dim/dim_stock/-2/a_b").json() == rows[1]
    assert service.rows("dim_stock", [*keys, {"shop": 9, "sku": "a"}]) == [*rows, None]
    assert service.row("dim_stock", n=-1) is None

    listed, after = [], {}
    while len(listed) < len(rows):
        page = service.row("dim_stock", state="open", _limit=3, **after)
        listed += page["rows"]
        after = {"_after": page["next"]}
    assert (listed, page["next"]) == (rows, None)

    moved = maxwell("update", "stock", {"shop": 2, "sku": "c", "state": "moved"}, {"sku": "b"})
    assert service.apply([moved, delete("stock", shop=2, sku="a")]) == (2, 0)
    assert phoenix.query(f"SELECT sku, n FROM {table} WHERE shop = 2 ORDER BY sku") == [
        ("a_b", 17),
        ("ab", 18),
        ("c", 19),
    ]
    assert service.row("dim_stock", state="moved")["SKU"] == "c"


def test_a_view_a_name_in_two_families_and_an_index_that_lacks_columns(phoenix, start):
    table = f"{phoenix.name}.dim_place"
    phoenix.execute(
        f"CREATE TABLE {table} (id BIGINT PRIMARY KEY, kind VARCHAR, en.name VARCHAR,"
        " zh.name VARCHAR)"
    )
    phoenix.execute(f"CREATE INDEX by_kind ON {table} (kind)")
    rows = [(1, "city", "Beijing", "北京"), (2, "river", "Yangtze", "长江")]
    phoenix.execute_many(f"UPSERT INTO {table} VALUES (?, ?, ?, ?)", rows)
    view = f"{phoenix.name}.dim_city (size INTEGER)"
    phoenix.execute(f"CREATE VIEW {view} AS SELECT * FROM {table} WHERE kind = 'city'")
    service = start(phoenix.url)

    city, river = (dict(zip(["ID", "KIND", "EN.NAME", "ZH.NAME"], r, strict=True)) for r in rows)
    assert service.row("dim_place", kind="river") == river
    assert service.rows("dim_place", [{"kind": "city"}, {"kind": "river"}]) == [city, river]
    assert service.row("dim_place", **{"zh.name": "北京"}) == city
    assert service.rows("dim_city", [1, 2]) == [city | {"SIZE": None}, None]


@pytest.mark.parametrize("scheme", ["SINGLE_CELL_ARRAY_WITH_OFFSETS", "ONE_CELL_PER_COLUMN"])
def test_a_table_of_immutable_rows_is_only_read(phoenix, start, scheme):
    table = f"{phoenix.name}.dim_fixed"
    phoenix.execute(
        f"CREATE IMMUTABLE TABLE {table} (id BIGINT PRIMARY KEY, a VARCHAR, b VARCHAR)"
        f" IMMUTABLE_STORAGE_SCHEME = {scheme}"
    )
    phoenix.execute(f"UPSERT INTO {table} VALUES (1, 'a', 'b')")
    service = start(phoenix.url)

    refusal = service.post_changes(update("fixed", id=1, a=None))

    assert "IMMUTABLE_ROWS" in rejections(refusal, applied=0)[0]
    assert service.row("dim_fixed", id=1) == {"ID": 1, "A": "a", "B": "b"}
