"""How values may be written in a request, and how they are written in a row."""

import pytest

import sample
from sample import FORMS, ask, refusal
from servers import target

UUID = "0a1b2c3d-0000-4000-8000-00000000abcd"

# A table dim_<type> for each, whose one row has this key; and other ways to write that key.
KEYS = {
    "int": ("7", ["007", "7.0", "+7", "0.7e1"]),
    "bigint": ("9007199254740993", ["9007199254740993.00"]),
    "numeric": ("19.90", ["19.9", "019.900", "1.99e1"]),
    "float8": ("0.1", ["0.10", "1e-1"]),
    "uuid": (UUID, [UUID.upper()]),
    "date": ("2024-01-02", ["20240102", "19724"]),
    "timestamp": ("2024-01-02T03:04:00", ["2024-01-02 03:04:00.000", "2024-01-02T03:04"]),
    "timestamptz": (
        "2024-01-02T03:04:00Z",
        [
            "2024-01-02 03:04:00",
            "2024-01-02T03:04",
            "2024-01-02T11:04+08:00",
            "2024-01-01 22:04:00-05:00",
        ],
    ),
    "bytea": ("AP8Q", []),
    "boolean": ("true", []),
}

# SQL for a value, and its JSON in a row.
COLUMNS = [
    ("9007199254740993::bigint", "9007199254740993"),
    ("19.9::numeric(6, 2)", "19.90"),
    ("123456789012345678901234567890.123456789", "123456789012345678901234567890.123456789"),
    ("0.1::float8 + 0.2::float8", "0.30000000000000004"),
    ("0.1::real", "0.1"),
    ("'NaN'::numeric", '"NaN"'),
    ("'Infinity'::float8", '"Infinity"'),
    ("'-Infinity'::real", '"-Infinity"'),
    ("true", "true"),
    ("false", "false"),
    ("NULL::int", "null"),
    ("'007'::text", '"007"'),
    (r"""E'é😀"\\\n'::text""", r'"é😀\"\\\n"'),
    ("'2024-01-02'::date", '"2024-01-02"'),
    ("'2024-01-02 03:04:05.123'::timestamp", '"2024-01-02T03:04:05.123"'),
    ("'2024-01-02 11:04:05.123+08'::timestamptz", '"2024-01-02T03:04:05.123Z"'),
    (r"'\x00ff10'::bytea", '"AP8Q"'),
    ("""'{"a": [1.50, null]}'::jsonb""", '{"a":[1.50,null]}'),
    ("ARRAY[[1, 2], [3, NULL]]", "[[1,2],[3,null]]"),
    ("ARRAY['a,b', 'NULL']", '["a,b","NULL"]'),
    (f"'{UUID.upper()}'::uuid", f'"{UUID}"'),
    ("'10.0.0.0/8'::cidr", '"10.0.0.0/8"'),
    ("point(1, 2)", '"(1,2)"'),
]


def tables():
    for name, (key, _) in KEYS.items():
        value = f"decode('{key}', 'base64')" if name == "bytea" else f"'{key}'"
        yield f"CREATE TABLE dim_{name} (id {name} PRIMARY KEY)"
        yield f"INSERT INTO dim_{name} VALUES ({value})"
    columns = ", ".join(f"{sql} AS c{i}" for i, (sql, _) in enumerate(COLUMNS))
    yield f"CREATE TABLE dim_types AS SELECT 1 AS id, {columns}"
    yield "ALTER TABLE dim_types ADD PRIMARY KEY (id)"


@pytest.fixture(scope="module")
def shared(postgres_server):
    with sample.serve(postgres_server, ";".join(tables())) as service:
        yield service


@pytest.mark.parametrize("name", KEYS)
def test_all_spellings_of_a_value_share_one_cache_entry(shared, name):
    key, others = KEYS[name]
    table = f"dim_{name}"
    shared.wait_for_tier("memory", table, id=key)
    row = shared.lookup(table, id=key).body
    assert row
    for spelling in [key, *others]:
        for form in FORMS:
            response = ask(shared, form, table, spelling)
            assert (response.body, response.tier) == (row, "memory"), (spelling, form)


@pytest.mark.parametrize(
    ("table", "literal"),
    [
        ("dim_int", "7.0"),
        ("dim_int", "70e-1"),
        ("dim_bigint", "9007199254740993"),
        ("dim_numeric", "19.9"),
        ("dim_date", "19724"),
        ("dim_date", "20240102"),
        ("dim_boolean", "true"),
    ],
)
def test_a_json_literal_is_read_as_the_columns_type(shared, table, literal):
    assert shared.post(f"/dim/{table}", f'{{"id": {literal}}}').status == 200
    assert shared.post(f"/dim/{table}", f"[{literal}]").json() != [None]


@pytest.mark.parametrize(
    ("table", "number"),
    [
        ("dim_int", "7.5"),
        ("dim_int", str(2**32 + 7)),
        ("dim_int", str(2**64 + 7)),
        ("dim_int", "1e400"),
        ("dim_bigint", "9007199254740992"),
        ("dim_numeric", "19.900000000000000000001"),
        ("dim_numeric", "1e999999"),
        ("dim_float8", "1e400"),
    ],
)
def test_a_number_that_no_row_holds_is_a_miss_and_is_not_rounded(shared, table, number):
    assert shared.row(table, id=number) is None
    assert shared.post(f"/dim/{table}", f"[{number}]").json() == [None]


@pytest.mark.parametrize(
    ("table", "text"),
    [
        ("dim_int", "seven"),
        ("dim_int", "7x"),
        ("dim_int", "0x7"),
        ("dim_int", "7 OR 1=1"),
        ("dim_numeric", "19,90"),
        ("dim_float8", "."),
        ("dim_uuid", UUID[:-1]),
        ("dim_date", "2023-02-29"),
        ("dim_date", "20241301"),
        ("dim_date", "today"),
        ("dim_timestamp", "2024-01-02T25:00"),
        ("dim_timestamptz", "now"),
        ("dim_bytea", "!!"),
        ("dim_boolean", "perhaps"),
    ],
)
def test_text_that_is_no_value_of_the_type_is_refused(shared, table, text):
    for form in FORMS:
        assert refusal(ask(shared, form, table, text)) == (400, "invalid_value"), form


def test_an_empty_value_is_no_number(shared):
    assert refusal(shared.get("/dim/dim_int?id=")) == (400, "invalid_value")


@pytest.mark.parametrize("position", range(len(COLUMNS)), ids=[sql for sql, _ in COLUMNS])
def test_a_row_spells_each_type_as_documented(shared, position):
    column = f"c{position}"
    response = shared.get(target("dim", "dim_types", 1, _fields=column))
    assert response.text == f'{{"{column}":{COLUMNS[position][1]}}}'


def test_every_tier_and_form_gives_the_same_bytes(shared):
    shared.evict("dim_types")
    row = shared.lookup("dim_types", id=1).text
    response = shared.lookup("dim_types", id=1)
    assert (response.tier, response.text) == ("redis", row)
    shared.wait_for_tier("memory", "dim_types", id=1)
    assert shared.lookup("dim_types", id=1).text == row
    assert shared.post("/dim/dim_types", [1]).text == f"[{row}]"
    assert row in shared.get("/dim/dim_types?id=1&_limit=1").text
