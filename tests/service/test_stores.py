"""What is particular to each store: its relations, types, settings and ways of failing."""

import contextlib
import json
import shutil
import uuid

import psycopg
import pytest

from servers import SqliteDatabase
from servers.client import target
from servers.dimserve import run_dimserve
from servers.waiting import wait_until


@pytest.fixture
def serve(start_service):
    """serve(database, sql, **settings): a service over the tables that `sql` makes."""

    def start(database, sql, /, **settings):
        database.execute(sql)
        return start_service(**{"database": database.url} | settings)

    return start


@pytest.fixture(params=["postgres", "sqlite"])
def database(request):
    return request.getfixturevalue(request.param)


def batch(service, table, keys, column="id"):
    """One column of each row of a batch, with None for a miss."""
    response = service.post(target("dim", table), keys)
    assert response.status == 200, response
    return [row and row[column] for row in response.json()]


def listed(service, table, limit, column="id", **conditions):
    """One column of every matching row, read a page at a time."""
    values, cursor = [], {}
    while True:
        page = service.lookup(table, _limit=limit, **cursor, **conditions).json()
        values += [row[column] for row in page["rows"]]
        if page["next"] is None:
            return values
        cursor = {"_after": page["next"]}


def status(service, table, **conditions):
    return service.get(target("dim", table, **conditions)).status


def check(url):
    """What `dimserve check` says of a database that it cannot use."""
    result = run_dimserve("check", "--database", url)
    assert result.returncode != 0, result.stdout
    return result.stdout + result.stderr


# Both stores


def test_quoted_names_and_awkward_values_stay_text(database, serve):
    table = '"dim_A ""b"".c"'
    service = serve(
        database,
        f"""CREATE TABLE {table} ("the ""id"" x" text PRIMARY KEY, "select ?#@" int);
            INSERT INTO {table} VALUES ('NULL', 1), ('a"\\,{{}}''b', 2), ('', 3)""",
    )
    keys = ["NULL", "a\"\\,{}'b", "", "' OR 1=1 --"]
    assert batch(service, 'dim_A "b".c', keys, "select ?#@") == [1, 2, 3, None]
    assert service.row('dim_A "b".c', **{"select ?#@": 1})['the "id" x'] == "NULL"


def test_views_are_served_with_a_declared_key_or_none(database, serve):
    service = serve(
        database,
        """CREATE TABLE sale (id int PRIMARY KEY, shop int);
           INSERT INTO sale VALUES (1, 7), (2, 5), (3, 7), (4, 6);
           CREATE VIEW per_shop AS SELECT shop, count(*) AS sales FROM sale GROUP BY shop;
           CREATE VIEW dim_shop AS SELECT * FROM per_shop ORDER BY shop DESC""",
        tables=[{"name": "keyed", "source": "PER_SHOP", "key": ["shop"]}],
    )
    assert batch(service, "keyed", [7, 8, 5], "sales") == [2, None, 1]
    assert service.row("dim_shop", sales=1) == {"shop": 5, "sales": 1}
    for table in ("keyed", "dim_shop"):
        assert listed(service, table, 1, "shop", sales=1) == [5, 6]


def test_rows_come_in_the_keys_order_even_when_it_is_hidden(database, serve):
    service = serve(
        database,
        """CREATE TABLE dim_a (a int, b int, id text, kind int, PRIMARY KEY (b, a));
           INSERT INTO dim_a VALUES (1, 2, 'x', 0), (3, 1, 'y', 0), (2, 1, 'z', 0)""",
        tables=[
            {"name": "dim_a"},
            {"name": "hidden", "source": "dim_a", "columns": ["id", "kind"]},
        ],
    )
    for table in ("dim_a", "hidden"):
        assert listed(service, table, 1, kind=0) == ["z", "y", "x"]
        assert batch(service, table, [{"kind": 0}, {"kind": 1}]) == ["z", None]


def test_rows_past_the_answer_limit_are_refused_and_the_store_goes_on(database, serve):
    filler = "hex(zeroblob(5000000))" if "sqlite" in database.url else "repeat('0', 10000000)"
    service = serve(
        database,
        f"""CREATE TABLE seed (id int PRIMARY KEY);
            INSERT INTO seed VALUES (1), (2), (3), (4), (5), (6), (7), (8);
            CREATE VIEW dim_big AS SELECT id, 0 AS kind, {filler} AS filler FROM seed""",
        deadline="25s",
    )
    assert service.get("/dim/dim_big?kind=0&_limit=8").error_code == "too_large"
    assert service.row("dim_big", id=1, _fields="id") == {"id": 1}


# PostgreSQL

# A column's type, a value as SQL, its JSON, a spelling that finds it and a near one that does not.
POSTGRES_TYPES = [
    ("int2", "-32768", "-32768", "-32768", "32768"),
    ("int8", "9007199254740993", "9007199254740993", "9007199254740993", "9007199254740992"),
    ("numeric(6,2)", "19.9", "19.90", "19.900", "19.901"),
    ("numeric", "'NaN'", '"NaN"', "nan", "0"),
    ("float4", "0.1", "0.1", "0.1", "0.10000001"),
    ("float8", "0.30000000000000004", "0.30000000000000004", "0.30000000000000004", "0.3"),
    ("bool", "true", "true", "t", "false"),
    ("varchar(3)", "'abc'", '"abc"', "abc", "abcd"),
    ("char(3)", "'ab'", '"ab "', "ab", "ab c"),
    ('"char"', "'a'", '"a"', "a", "ab"),
    ("name", f"'{'n' * 63}'", f'"{"n" * 63}"', "n" * 63, "n" * 64),
    ("citext", "'Ab'", '"Ab"', "aB", "ac"),
    ("text COLLATE blind", "'Ab'", '"Ab"', "aB", "ac"),
    ("short", "'abc'", '"abc"', "abc", "abcd"),
    ("positive", "1", "1", "1", "-1"),
    ("mood", "'ok'", '"ok"', "ok", "sad"),
    ("feeling", "'ok'", '"ok"', "ok", "sad"),
    ("bit(3)", "'101'", '"101"', "101", "1011"),
    ("bytea", r"'\x00ff22'", '"AP8i"', "AP8i", "AP8j"),
    ("date", "'2024-01-02'", '"2024-01-02"', "20240102", "2024-02-01"),
    ("time(0)", "'03:04:05'", '"03:04:05"', "03:04:05.0", "03:04:05.1"),
    (
        "timestamp",
        "'2024-01-02 03:04:05.123456'",
        '"2024-01-02T03:04:05.123456"',
        "2024-01-02 03:04:05.123456000",
        "2024-01-02 03:04:05.123456001",
    ),
    (
        "timestamptz",
        "'2024-01-02 03:04+02'",
        '"2024-01-02T01:04:00Z"',
        "2024-01-02T01:04",
        "2024-01-02T03:04",
    ),
    ("interval", "'1 day 2 hours'", '"1 day 02:00:00"', "26 hours", "1 day"),
    ("inet", "'10.0.0.1'", '"10.0.0.1"', "10.0.0.1/32", "10.0.0.2"),
    ("int4range", "'[1,2]'", '"[1,3)"', "[1,2]", "[1,2)"),
    ("point", "'(1,2)'", '"(1,2)"', "(1,2)", "(2,1)"),
    ("pair", "(1, 'a')", '"(1,a)"', "(1,a)", "(1,b)"),
    ("json", """'{"b": 1.10, "a": []}'""", '{"b":1.10,"a":[]}', '{"a":[],"b":1.1}', "{}"),
    ("jsonb", "'[1, null]'", "[1,null]", "[1.0,null]", "[1]"),
    ("int[]", "'{{1,2},{3,NULL}}'", "[[1,2],[3,null]]", "[[1,2],[3,null]]", "{1,2}"),
    ("int[]", "'[0:1]={5,6}'", "[5,6]", "[0:1]={5,6}", "[]"),
    ("positive[]", "'{1}'", "[1]", "[1]", "[-1]"),
    ("varchar(9)[]", "'{}'", "[]", "[]", '[""]'),
    (
        "text[]",
        r"ARRAY['NULL', '', '{\",']",
        r'["NULL","","{\\\","]',
        r'["NULL","","{\\\","]',
        "{}",
    ),
    ("bytea[]", r"ARRAY['\x00ff22'::bytea]", '["AP8i"]', '["AP8i"]', '["AP8j"]'),
    ("json[]", "ARRAY['{}'::json]", "[{}]", '{"{}"}', "{1}"),
    ("box[]", "'{(1,1),(0,0);NULL}'", '["(1,1),(0,0)",null]', '["(1,1),(0,0)",null]', "[]"),
]

POSTGRES_OWN_TYPES = """
    CREATE EXTENSION citext;
    CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    CREATE TYPE mood AS ENUM ('sad', 'ok');
    CREATE TYPE pair AS (a int, b text);
    CREATE DOMAIN feeling AS mood;
    CREATE DOMAIN short AS varchar(3);
    CREATE DOMAIN whole AS int;
    CREATE DOMAIN positive AS whole CHECK (VALUE > 0);
"""

ODD_SETTINGS = {
    "DateStyle": "'German, DMY'",
    "TimeZone": "'America/St_Johns'",
    "IntervalStyle": "iso_8601",
    "bytea_output": "escape",
    "extra_float_digits": "-10",
    "standard_conforming_strings": "off",
    "client_encoding": "LATIN1",
    "client_min_messages": "debug1",
}


def tables_of(types):
    """dim_0, dim_1 and so on: keyless, and each with one value of one type."""
    return "".join(
        f"CREATE TABLE dim_{n} (id int, v {kind}); INSERT INTO dim_{n} VALUES (1, {value});"
        for n, (kind, value, *_) in enumerate(types)
    )


def assert_spelt_and_found(service, types):
    for n, (kind, _, spelt, same, other) in enumerate(types):
        table = f"dim_{n}"
        assert service.lookup(table, v=same).text == f'{{"id":1,"v":{spelt}}}', kind
        assert service.row(table, v=other) is None, kind
        assert batch(service, table, [{"v": other}, {"v": same}]) == [None, 1], kind
        assert (listed(service, table, 5, v=same), listed(service, table, 5, v=other)) == ([1], [])


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
def test_postgres_types_keep_their_spelling_under_any_role_settings(
    postgres, start_pgbouncer, start_service, pooled
):
    postgres.execute(POSTGRES_OWN_TYPES + tables_of(POSTGRES_TYPES))
    for name, value in ODD_SETTINGS.items():
        postgres.execute(f"ALTER ROLE postgres IN DATABASE {postgres.name} SET {name} = {value}")
    service = start_service(database=(start_pgbouncer(postgres) if pooled else postgres).url)
    assert_spelt_and_found(service, POSTGRES_TYPES)


@pytest.mark.usefixtures("dim_user")
def test_nothing_is_left_on_a_pooled_server_connection(postgres, start_pgbouncer, start_service):
    pooler = start_pgbouncer(postgres, default_pool_size=1)
    service = start_service(database=pooler.url)
    ranges = [list(range(first, 101, 10)) for first in range(1, 11)]
    readers = [service.in_background(batch, service, "dim_user", ids) for ids in ranges]
    assert [reader.join() for reader in readers] == ranges
    with psycopg.connect(pooler.url) as neighbour:
        assert neighbour.execute("SHOW statement_timeout").fetchall() == [("0",)]
        assert neighbour.execute("SELECT name FROM pg_prepared_statements").fetchall() == []


def test_partitioned_tables_materialized_views_and_other_schemas(postgres, serve):
    service = serve(
        postgres,
        """CREATE TABLE dim_parts (id int PRIMARY KEY) PARTITION BY RANGE (id);
           CREATE TABLE dim_parts_low PARTITION OF dim_parts FOR VALUES FROM (0) TO (10);
           CREATE TABLE dim_parts_rest PARTITION OF dim_parts DEFAULT;
           INSERT INTO dim_parts VALUES (1), (11);
           CREATE MATERIALIZED VIEW dim_frozen AS SELECT * FROM dim_parts;
           CREATE SCHEMA "C.rm"; CREATE SCHEMA crm;
           CREATE TABLE crm.users AS SELECT 1 AS id;
           CREATE TABLE crm."Users" AS SELECT 2 AS id;
           CREATE TABLE "C.rm".dim_other AS SELECT 3 AS id""",
        tables=[
            {"name": "folded", "source": "CRM.USERS"},
            {"name": "quoted", "source": 'crm."Users"'},
            {"name": "dotted", "source": '"C.rm".dim_other'},
        ],
    )
    assert batch(service, "dim_parts", [11, 2, 1]) == [11, None, 1]
    assert batch(service, "dim_frozen", [{"id": 11}, {"id": 2}]) == [11, None]
    for n, name in enumerate(["folded", "quoted", "dotted"], start=1):
        assert service.row(name, id=n) == {"id": n}
    assert status(service, "dim_parts_low", id=1) == status(service, "dim_other", id=3) == 404


def test_only_indexes_that_serve_every_row_count(postgres, serve):
    service = serve(
        postgres,
        """CREATE TABLE t (gone int, a int, b int, c int, d int, e int);
           ALTER TABLE t DROP gone, ADD PRIMARY KEY (a) INCLUDE (b);
           CREATE INDEX ON t (c) WHERE c > 0; CREATE INDEX ON t (abs(d), d); CREATE INDEX ON t (e);
           INSERT INTO t VALUES (1, 1, 1, 1, 1)""",
        tables=[{"name": "t", "scans": False}],
    )
    assert [status(service, "t", **{name: 1}) for name in "abcde"] == [200, 400, 400, 400, 200]
    assert service.get("/dim/t/1").status == 200


def sequential_scans(postgres, service):
    """For each table. A server process reports its counts when it ends."""
    service.stop()
    ours = "FROM pg_stat_activity WHERE application_name = 'dimserve' AND datname = %s"
    wait_until(lambda: postgres.value(f"SELECT count(*) {ours}", [postgres.name]) == 0)
    return dict(postgres.query("SELECT relname, seq_scan FROM pg_stat_user_tables"))


def test_a_batch_uses_an_index_or_else_one_scan(postgres, start_service):
    kinds = ["int2", "numeric(9,2)", "float4", "varchar(9)", "char(9)", "citext", "positive"]
    postgres.execute(POSTGRES_OWN_TYPES)
    for n, kind in enumerate(kinds):
        postgres.execute(f"""
            CREATE TABLE dim_{n} (id {kind} PRIMARY KEY, v {kind} UNIQUE, plain int);
            INSERT INTO dim_{n} SELECT n, n, n FROM generate_series(1, 3000) n; ANALYZE dim_{n}""")
    postgres.execute("SELECT pg_stat_force_next_flush()")
    postgres.execute("SELECT pg_stat_reset()")
    service = start_service(database=postgres.url)
    numbers = list(range(1, 101))
    for column, tables in (("id", len(kinds)), ("v", len(kinds)), ("plain", 1)):
        for n in range(tables):
            assert batch(service, f"dim_{n}", [{column: i} for i in numbers], "plain") == numbers
    assert sequential_scans(postgres, service) == {f"dim_{n}": n == 0 for n in range(len(kinds))}


def test_a_value_outside_the_databases_encoding_is_a_miss_alone(postgres_server, cleanup, serve):
    latin = postgres_server.create_database("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    cleanup.callback(postgres_server.drop_database, latin)
    service = serve(latin, "CREATE TABLE dim_a (id text PRIMARY KEY); INSERT INTO dim_a SELECT 'é'")
    assert batch(service, "dim_a", ["北", "é", "x", "京"]) == [None, "é", None, None]
    assert listed(service, "dim_a", 5, id="南") == []


def test_a_bad_value_is_the_callers_fault_and_a_failing_view_is_not(postgres, serve):
    service = serve(
        postgres,
        """CREATE TABLE dim_a (id int PRIMARY KEY, host inet); INSERT INTO dim_a VALUES (0, '::1');
           CREATE VIEW dim_broken AS SELECT id, 1 / id AS inverse FROM dim_a""",
    )
    for options in ({}, {"_limit": 1}):
        assert status(service, "dim_a", host="nonsense", **options) == 400
        assert status(service, "dim_broken", id=0, **options) == 503
    assert service.row("dim_a", host="::1")["id"] == 0


@pytest.mark.usefixtures("dim_user")
def test_an_unreadable_table_fails_alone(postgres, serve):
    role = f"reader_{postgres.name}"
    service = serve(
        postgres,
        f"""CREATE ROLE {role} LOGIN; GRANT SELECT ON dim_user TO {role};
            CREATE TABLE dim_secret (id int PRIMARY KEY)""",
        database=postgres.url_as(role),
    )
    assert status(service, "dim_secret", id=1) == 503
    assert service.row("dim_user", id=1)["name"] == "user 1"


def test_a_columns_new_type_and_a_dropped_connection_fail_no_lookup(postgres, service):
    for change in (
        "SELECT",
        "ALTER TABLE dim_user ALTER name TYPE varchar(20)",
        """SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity
           WHERE application_name = 'dimserve' AND datname = current_database()""",
    ):
        postgres.execute(change)
        service.wait_for_health("ok")
        for n in range(1, 30):
            assert service.row("dim_user", id=n, _fresh="true")["name"] == f"user {n}"


@pytest.mark.usefixtures("dim_user")
def test_the_server_ends_a_query_that_we_gave_up_on(postgres, start_service):
    service = start_service(database=postgres.url, deadline="300ms")
    with postgres.connect(autocommit=False) as holder:
        holder.execute("LOCK dim_user")
        assert status(service, "dim_user", id=1) == 503
        wait_until(lambda: postgres.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == 0)
    assert service.row("dim_user", id=1)["id"] == 1


def test_a_refused_login_says_what_to_change_without_the_password(start_postgres):
    postgres = start_postgres(password="right-secret")
    for url, advice in [
        (postgres.url_as("postgres", "wrong-secret"), "correct the user and password"),
        (postgres.url_as("postgres"), "put the password"),
        (postgres.url + "_absent", "correct the database's name"),
        (postgres.url + "?sslmode=sometimes", "correct that option"),
        *(
            (postgres.url.replace("right-secret", password), "%40")
            for password in ("secret@secret", "secret/secret", "1/secret", "secret%zz")
        ),
    ]:
        said = check(url)
        assert advice in said
        assert "secret" not in said


# SQLite

UUID = uuid.UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
MOMENT = "2024-01-02T03:04:00"

# As POSTGRES_TYPES.
SQLITE_TYPES = [
    ("BOOLEAN", "1", "true", "true", "false"),
    ("BOOLEAN", "'False'", "false", "0", "1"),
    ("INTEGER", "9007199254740993", "9007199254740993", "9007199254740993", "9007199254740992"),
    ("REAL", "0.1 + 0.2", "0.30000000000000004", "0.30000000000000004", "0.3"),
    ("REAL", "9e999", '"Infinity"', "Infinity", "NaN"),
    ("DECIMAL(10, 2)", "19.90", "19.90", "19.9", "19.90000000000000000001"),
    ("DECIMAL(10,2)", "20", "20.00", "20.0", "20.001"),
    ("NUMERIC(10,2)", "0.125", "0.125", "0.125", "0.13"),
    ("TEXT", "'007'", '"007"', "007", "7"),
    ("TEXT COLLATE NOCASE", "'Ab'", '"Ab"', "aB", "ac"),
    ("TEXT COLLATE RTRIM", "'a '", '"a "', "a", " a"),
    ("BLOB", "x'00ff22'", '"AP8i"', "AP8i", "AP8j"),
    ("JSON", """'{"a": 1.10}'""", '{"a":1.10}', '{ "a":1.10 }', "{}"),
    ("JSON", "'5'", "5", "5", "6"),
    ("DATE", "'2024-01-02'", '"2024-01-02"', "20240102", "2024-01-03"),
    ("TIME", "'03:04'", '"03:04:00"', "03:04:00", "03:04:01"),
    ("DATETIME", "'2024-01-02 03:04'", f'"{MOMENT}"', MOMENT, f"{MOMENT}.1"),
    ("TIMESTAMPTZ", "'2024-01-01 22:04:00-05:00'", f'"{MOMENT}Z"', MOMENT, "2024-01-01T22:04"),
    ("UUID", f"'{str(UUID).upper()}'", f'"{UUID}"', str(UUID), str(uuid.UUID(int=1))),
    ("UUID", f"x'{UUID.hex}'", f'"{UUID}"', str(UUID), str(uuid.UUID(int=1))),
    ("", "7", "7", "7.0", "7x"),
    ("", "'seven'", '"seven"', "seven", "0"),
]


def test_sqlite_types_follow_their_declarations(sqlite, serve):
    assert_spelt_and_found(serve(sqlite, tables_of(SQLITE_TYPES)), SQLITE_TYPES)


def test_timestamp_keys_are_found_and_ordered_however_they_are_stored(sqlite, serve):
    service = serve(
        sqlite,
        """CREATE TABLE dim_a (at TIMESTAMPTZ PRIMARY KEY, id INT) WITHOUT ROWID;
           INSERT INTO dim_a VALUES ('2024-01-02T00:00:00Z', 0), ('2024-01-02 00:00:00.100', 1),
             ('2024-01-02T00:00:00.200000+00:00', 2), ('2024-01-02 08:00:00.3+08:00', 3),
             ('2024-01-02 00:00:00.4001', 4);
           ALTER TABLE dim_a ADD kind INT DEFAULT 0""",
    )
    keys = [f"2024-01-02T00:00:00.{fraction}" for fraction in (0, 1, 2, 3, 4, 4001, 1001)]
    assert batch(service, "dim_a", keys) == [0, 1, 2, 3, None, 4, None]
    assert listed(service, "dim_a", 1, kind=0) == [0, 1, 2, 3, 4]


def test_any_value_in_any_sqlite_column_makes_valid_json(sqlite, serve):
    kinds = sorted({kind for kind, *_ in SQLITE_TYPES})
    values = ["1.5", "-9e999", "''", "'{\"'", "x''", "x'ff'", "CAST(x'61ff0062' AS TEXT)", "'0x1'"]
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(kinds))
    rows = ", ".join(f"({n}{f', {value}' * len(kinds)})" for n, value in enumerate(values))
    service = serve(
        sqlite,
        f"CREATE TABLE dim_a (id INTEGER PRIMARY KEY, {columns}); INSERT INTO dim_a VALUES {rows}",
    )
    ids = list(range(len(values)))
    assert batch(service, "dim_a", ids) == ids
    assert service.row("dim_a", id=6)[f"c{kinds.index('TEXT')}"] == json.loads(r'"a\ufffd\u0000b"')


def named(name):
    return f"""CREATE TABLE dim_a (id INTEGER PRIMARY KEY, name TEXT);
               INSERT INTO dim_a VALUES (1, '{name}');"""


def test_a_view_of_a_dropped_table_does_not_hide_the_rest(sqlite, serve):
    service = serve(sqlite, named("a") + "CREATE VIEW dim_0 AS SELECT * FROM gone")
    assert (status(service, "dim_0", id=1), status(service, "dim_a", id=1)) == (404, 200)


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_an_outside_write_to_sqlite_is_noticed(sqlite, serve, journal):
    service = serve(sqlite, f"PRAGMA journal_mode = {journal};" + named("old"))
    service.wait_for_tier("memory", "dim_a", id=1)
    sqlite.execute("UPDATE dim_a SET name = 'new'")
    wait_until(lambda: service.row("dim_a", id=1)["name"] == "new")


@pytest.mark.parametrize("replace", [shutil.move, shutil.copyfile])
def test_a_replaced_file_is_read_by_every_connection(sqlite, serve, tmp_path, replace):
    service = serve(sqlite, named("old"))
    service.wait_for_tier("memory", "dim_a", id=1)
    with contextlib.closing(SqliteDatabase(tmp_path / "next.db")) as successor:
        successor.execute(named("new"))
    replace(successor.path, sqlite.path)
    wait_until(lambda: b"new" in service.get("/dim/dim_a/1").body)
    assert {service.row("dim_a", id=1, _fresh="true")["name"] for _ in range(30)} == {"new"}


def test_a_locked_file_or_an_endless_view_is_unavailable_not_missing(sqlite, serve):
    endless = "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT * FROM n"
    service = serve(sqlite, f"{named('a')} CREATE VIEW dim_endless AS {endless}", deadline="300ms")
    assert status(service, "dim_endless", id=2) == 503
    with contextlib.closing(sqlite.connect()) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        assert status(service, "dim_a", id=1) == 503
    wait_until(lambda: status(service, "dim_a", id=1) == 200)


def test_a_missing_file_is_created_and_an_unusable_one_explained(tmp_path, start_service):
    start_service(database=f"sqlite://{tmp_path}/new.db")
    assert (tmp_path / "new.db").exists()
    (tmp_path / "notes.txt").write_text("not a database\n" * 100)
    assert "is not an SQLite database" in check(f"sqlite:{tmp_path}/notes.txt")
    assert "folder that exists" in check(f"sqlite:{tmp_path}/absent/a.db")
    assert "must name a file" in check("sqlite::memory:")
