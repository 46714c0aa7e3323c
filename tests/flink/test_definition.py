"""Flink takes flink.sql as it is: its types, its names, and what becomes of a miss."""

from decimal import Decimal

import pytest

from servers import target

# The type in PostgreSQL, a value of it, the type in Flink, and what a job gets.
TYPES = [
    ("boolean", "true", "BOOLEAN", True),
    ("smallint", "-32768", "INT", -32768),
    ("integer", "2147483647", "INT", 2147483647),
    ("oid", "4294967295", "BIGINT", 4294967295),
    ("bigint", "9007199254740993", "BIGINT", 9007199254740993),
    ("numeric(10,2)", "19.9", "DECIMAL(10, 2)", Decimal("19.90")),
    ("numeric(38,9)", f"{'7' * 29}.{'3' * 9}", "DECIMAL(38, 9)", Decimal(f"{'7' * 29}.{'3' * 9}")),
    ("numeric(39)", "7" * 39, "STRING", "7" * 39),
    ("numeric(3,-2)", "12300", "STRING", "12300"),
    ("numeric", f"0.{'1' * 40}0", "STRING", f"0.{'1' * 40}0"),
    ("real", "1.1", "FLOAT", Decimal("1.1")),
    ("double precision", "0.30000000000000004", "DOUBLE", Decimal("0.30000000000000004")),
    ("double precision", "NaN", "DOUBLE", "NaN"),
    ("real", "-Infinity", "FLOAT", "-Infinity"),
    ("text", '北京 🙂 "\\\n', "STRING", '北京 🙂 "\\\n'),
    ("char(4)", "ab", "STRING", "ab  "),
    ("uuid", "AB" * 16, "STRING", "abababab-abab-abab-abab-abababababab"),
    ("date", "1969-12-31", "DATE", "1969-12-31"),
    ("time", "03:04:05.678", "TIME", "03:04:05"),
    ("timestamp", "2024-01-02 03:04:05.123456", "TIMESTAMP(6)", "2024-01-02T03:04:05.123456"),
    ("timestamp(0)", "2024-01-02 03:04", "TIMESTAMP(0)", "2024-01-02T03:04"),
    ("timestamptz", "2024-01-02 8:0:0.0001+08", "TIMESTAMP_LTZ(6)", "2024-01-02T00:00:00.000100Z"),
    ("bytea", r"\x00ff10", "BYTES", "AP8Q"),
    ("jsonb", '{"a": [1, "é", null]}', "STRING", '{"a":[1,"é",null]}'),
    ("integer[]", "{1,NULL}", "ARRAY<BIGINT>", [1, None]),
    ("numeric(4,1)[]", "{1.5}", "ARRAY<DECIMAL(4, 1)>", [Decimal("1.5")]),
    ("text[]", '{a,"b c"}', "ARRAY<STRING>", ["a", "b c"]),
    ("date[]", "{2024-01-02}", "ARRAY<DATE>", ["2024-01-02"]),
    ("inet", "10.0.0.0/8", "STRING", "10.0.0.0/8"),
]  # fmt: skip

JOIN = "SELECT {} FROM s LEFT JOIN {} FOR SYSTEM_TIME AS OF s.seen AS d ON {}"


def definition_of(service, table):
    response = service.get(target("tables", table, "flink.sql"))
    assert response.status == 200, response
    return response.text


@pytest.fixture
def typed(postgres, start_service):
    """A service with dim_all: row 1 has each of TYPES, and row 2 NULLs."""
    columns = ", ".join(f"c{n} {kind[0]}" for n, kind in enumerate(TYPES))
    postgres.execute(f"CREATE TABLE dim_all (id int PRIMARY KEY, {columns})")
    postgres.execute(f"INSERT INTO dim_all VALUES (1{', %s' * len(TYPES)})", [t[1] for t in TYPES])
    postgres.execute("INSERT INTO dim_all (id) VALUES (2)")
    return start_service(database=postgres.url)


def test_every_type_arrives_in_sql(flink, typed):
    definition = definition_of(typed, "dim_all")
    for n, kind in enumerate(TYPES):
        assert f"`c{n}` {kind[2]}" in definition
    job = flink.start_lookup_join(
        definition, "id INT", JOIN.format("d.*", "dim_all", "d.id = s.id")
    )
    values, nulls = job.join([{"id": 1}, {"id": 2}])
    assert values == {"id": 1} | {f"c{n}": kind[3] for n, kind in enumerate(TYPES)}
    assert nulls == dict.fromkeys(values) | {"id": 2}


def test_every_type_arrives_in_batches_with_all_its_digits(flink, typed):
    job = flink.start_batching(f"{typed.url}/dim/dim_all")
    assert repr(job.join([1, 2])) == repr(typed.rows("dim_all", [1, 2]))


def test_every_plain_type_can_be_a_key_in_sql(flink, postgres, start_service):
    keys = [
        ("boolean", "BOOLEAN", True),
        ("smallint", "INT", -3),
        ("numeric(10,2)", "DECIMAL(10, 2)", "19.90"),
        ("double precision", "DOUBLE", 1e-7),
        ("uuid", "STRING", "AB" * 16),
        ("time", "TIME", "03:04:05"),
        ("timestamp", "TIMESTAMP(6)", "2024-01-02T03:04:00"),
        ("timestamptz", "TIMESTAMP_LTZ(6)", "2024-01-02T03:04:05.123456Z"),
    ]
    names = [f"k{n}" for n in range(len(keys))]
    columns = ", ".join(f"k{n} {key[0]}" for n, key in enumerate(keys))
    postgres.execute(
        f"CREATE TABLE dim_k ({columns}, b bytea, v text, PRIMARY KEY ({', '.join(names)}, b))"
    )
    values = [key[2] for key in keys]
    postgres.execute(f"INSERT INTO dim_k VALUES ({'%s, ' * len(keys)}'\\xfbff', 'found')", values)
    job = flink.start_lookup_join(
        definition_of(start_service(database=postgres.url), "dim_k"),
        ", ".join(f"k{n} {key[1]}" for n, key in enumerate(keys)) + ", b STRING",
        JOIN.format("d.v", "dim_k", " AND ".join(f"d.{k} = s.{k}" for k in [*names, "b"])),
    )
    assert job.join([dict(zip(names, values, strict=True)) | {"b": "+/8="}]) == [{"v": "found"}]


def test_odd_names_and_a_table_without_a_key(flink, sqlite, start_service):
    sqlite.execute(
        """CREATE TABLE "dim_客户 `x'?%" ("select" UINT64, "a`); --" TEXT, "名 称" TEXT)"""
    )
    sqlite.execute("""INSERT INTO "dim_客户 `x'?%" VALUES (1, 'a', 'b')""")
    job = flink.start_lookup_join(
        definition_of(start_service(database=sqlite.url), "dim_客户 `x'?%"),
        "k STRING",
        JOIN.format("d.*", "`dim_客户 ``x'?%`", "d.`名 称` = s.k"),
    )
    assert job.join([{"k": "b"}]) == [{"select": 1, "a`); --": "a", "名 称": "b"}]


def test_an_inner_join_needs_is_not_null_to_drop_its_misses(flink, service):
    definition = definition_of(service, "dim_user")
    query = JOIN.replace("LEFT ", "").format("d.id", "dim_user", "d.id = s.id")
    job = flink.start_lookup_join(definition, "id INT", query)
    assert job.join([{"id": 999}, {"id": 1}]) == [{"id": None}, {"id": 1}]

    for stream in ("id INT", "id BIGINT"):
        job = flink.start_lookup_join(definition, stream, f"{query} WHERE d.name IS NOT NULL")
        job.send([{"id": 999}, {"id": 1}])
        assert job.take(1) == [{"id": 1}]


def test_a_value_that_flink_cannot_hold_fails_the_job_unless_read_as_text(flink, postgres, start):
    postgres.execute("""
        CREATE TABLE dim_deal (id int PRIMARY KEY, ends date);
        INSERT INTO dim_deal VALUES (1, 'infinity')
    """)
    definition = definition_of(start(), "dim_deal")
    query = JOIN.format("d.ends", "dim_deal", "d.id = s.id")
    job = flink.start_lookup_join(definition, "id INT", query)
    job.send([{"id": 1}])
    assert "infinity" in job.wait_for_failure()

    job = flink.start_lookup_join(definition.replace("` DATE", "` STRING"), "id INT", query)
    assert job.join([{"id": 1}]) == [{"ends": "infinity"}]
