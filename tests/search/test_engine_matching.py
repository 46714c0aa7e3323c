"""An engine matches exactly, and lists in key order, whatever the values and keys are."""

from changes import delete, insert
from search.indexed import listed

LONG = "é" * 40_000
ODD = [
    *["", " ", "a", "A", "a ", " a", "a b", "b a", "ab", "é", "e\u0301", "😀", "\uffff", "\u2028"],
    *["*", "a*", "?", "*:*", "AND", "a OR b", "-a", "[a TO b]", "/a/", "/* a */", "a~", "a^2"],
    *['"', '\\"', "\\", "a\\", "\\u0061", '") OR (*:*', "{!lucene}*:*", "${q}", "${a:b}", "$q"],
    *["a,b", "a&b=c", "a+b", "%41", "a!b", ".", "..", "a\nb", "\t", "\x01", "#", "#note", "_all"],
    *["1", "01", "1.0", "true", "null", "2024-01-02T03:04:05Z"],
    *["x" * 128, "x" * 129, "x" * 256, "x" * 257, "x" * 513, LONG + "a", LONG + "b"],
]


def fill(sqlite, rows):
    for row in rows:
        sqlite.execute(f"INSERT INTO dim_t VALUES ({','.join('?' * len(row))})", row)


def test_a_value_matches_itself_and_nothing_else(engine, sqlite, indexed):
    sqlite.execute("CREATE TABLE dim_t (id INTEGER PRIMARY KEY, v TEXT)")
    fill(sqlite, [*enumerate(ODD), (-1, None)])
    index = engine.new_index()
    table = indexed(sqlite, index.url).succeed("build").succeed("verify")
    service = table.serve(v="a")

    # What the engine holds in place of a long value is not that value.
    digest = index.entries()[str(ODD.index(LONG + "a"))][index.field("v")]
    rows = service.rows("dim_t", [{"v": value} for value in [*ODD, LONG, digest]])
    assert [row and row["id"] for row in rows] == [*range(len(ODD)), None, None]
    for number, value in enumerate(ODD[:-2]):
        assert listed(service, "id", {"v": value}) == [number], value
    held = [fields.get(index.field("v")) for fields in index.entries().values()]
    assert len(set(held)) == len(ODD) + 1


def test_any_text_is_a_key(engine, sqlite, indexed):
    sqlite.execute("CREATE TABLE dim_t (id TEXT PRIMARY KEY, v TEXT)")
    short, long = ODD[:-2], ODD[-2:]
    fill(sqlite, [*[(key, "short") for key in short], *[(key, "long") for key in long]])
    index = engine.new_index()
    table = indexed(sqlite, index.url).succeed("build").succeed("verify")
    service = table.serve(v="short")

    assert listed(service, "id", {"v": "short"}, limit=3) == sorted(short, key=str.encode)
    assert sorted(listed(service, "id", {"v": "long"})) == long
    service.apply([delete("dim_t", id=key) for key in ODD])
    assert index.entries() == {}
    service.apply([insert("dim_t", id="#note", v="back")])
    assert listed(service, "id", {"v": "back"}) == ["#note"]


def test_an_entry_has_the_key_and_the_indexed_columns_only(engine, sqlite, indexed):
    sqlite.execute('CREATE TABLE dim_t (id INTEGER PRIMARY KEY, v TEXT, "a.b: é" INT, secret TEXT)')
    fill(sqlite, [(7, "seen", 5, "unseen")])
    index = engine.new_index()
    table = indexed(sqlite, index.url, ["v", "a.b: é"]).succeed("build")

    entry = index.entries()["7"]
    assert entry.pop("dimserve_order_s")
    assert entry == {"col_v_s": "seen", f"hex_{'a.b: é'.encode().hex()}_s": "5"}
    conditions = {"v": "seen", "a.b: é": "5"}
    assert listed(table.serve(**conditions), "secret", conditions) == ["unseen"]


KEY_PARTS = {
    "bigint": "0 -9223372036854775808 -100 -99 -11 -10 -9 -1 1 9 10 11 100 9223372036854775807",
    "numeric": "0 -Infinity -15e200 -1.25 -1.2 -1 -0.1 -0.09 1e-150 0.09 0.1 1.2 1.25 10 15e200 "
    "Infinity NaN",
    "float8": "0 -Infinity -1e300 -2.5 -1e-300 1e-300 1e-7 0.5 2 1e21 1.5e300 Infinity NaN",
    "date": "2024-01-02 -infinity 0200-01-01BC 0044-03-15BC 0044-04-01BC 0001-01-01 9999-12-31 "
    "10000-01-01 infinity",
    "timestamptz": "2024-01-02T03:04:05Z 2024-01-02T03:04:05.12Z 2024-01-02T03:04:05.2Z "
    "2024-01-02T03:04:06Z 1969-12-31T23:59:59Z",
    "time": "03:04:05 03:04:05.12 03:04:05.2 13:00:00",
    "bytea": r"\x00 \x \x0000 \x01 \x68 \xd0 \xf8 \xfc \xff",
    "boolean": "true false",
    'text COLLATE "C"': "a A a_ a% a%5F ab b _ é",
}


def test_keys_of_every_type_are_listed_in_the_stores_order(engine, postgres, indexed):
    names = [f"k{number}" for number in range(len(KEY_PARTS))]
    parts = ", ".join(f"{name} {kind}" for name, kind in zip(names, KEY_PARTS, strict=True))
    key = ", ".join(names)
    postgres.execute(
        f"CREATE TABLE dim_t ({parts}, n serial, v int DEFAULT 1, PRIMARY KEY ({key}))"
    )
    choices = [values.split() for values in KEY_PARTS.values()]
    first = [values[0] for values in choices]
    keys = {(*first[:i], v, *first[i + 1 :]) for i, values in enumerate(choices) for v in values}
    for values in sorted(keys):
        postgres.execute(f"INSERT INTO dim_t VALUES ({', '.join(['%s'] * len(values))})", values)
    service = indexed(postgres, engine.new_index().url).succeed("build").serve(v=1)

    in_order = postgres.value(f"SELECT array_agg(n ORDER BY {key}) FROM dim_t")
    assert listed(service, "n", {"v": 1}, limit=7) == in_order
