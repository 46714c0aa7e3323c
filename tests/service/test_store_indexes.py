"""What is particular to the indexes that dimserve makes in PostgreSQL and SQLite."""

import contextlib

import pytest

from servers import run_dimserve, wait_until, write_settings
from servers.waiting import Background

OURS = """
    SELECT indrelid::regclass::text, indisvalid FROM pg_index
    WHERE indexrelid::regclass::text LIKE '%dimserve%' ORDER BY 1
"""
WAITING = """
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND query LIKE 'CREATE INDEX%' AND wait_event_type = 'Lock'
"""


@pytest.fixture
def run(tmp_path_factory):
    """run(url, table, columns, *arguments): the finished command, with that index declared."""

    def run(url, table, columns, *arguments):
        entry = {"name": table, "indexes": [{"columns": columns, "engine": "store"}]}
        path = tmp_path_factory.mktemp("run") / "run.conf"
        write_settings(path, {"database": url, "tables": [entry]})
        return run_dimserve(*(arguments or ("index", "build", table)), "-c", path)

    return run


@contextlib.contextmanager
def writing(postgres, sql):
    """A transaction that a build has to wait for."""
    with postgres.connect(autocommit=False) as writer:
        writer.execute(sql)
        yield


def test_writers_go_on_and_a_second_build_waits_for_the_first(postgres, dim_user, run):
    with writing(postgres, "UPDATE dim_user SET name = 'a' WHERE id = 1"):
        builds = [Background(run, postgres.url, "dim_user", ["email"]) for _ in range(2)]
        wait_until(lambda: postgres.query(WAITING), "the build")
        postgres.execute("SET lock_timeout = '5s'; UPDATE dim_user SET name = 'b' WHERE id = 2")
        assert "store: building" in run(postgres.url, "dim_user", ["email"], "check").stdout
    assert [build.join().returncode for build in builds] == [0, 0]
    assert postgres.query(OURS) == [("dim_user", True)]


def test_the_invalid_index_of_a_build_that_died_is_replaced(postgres, dim_user, run):
    with writing(postgres, "UPDATE dim_user SET name = 'a' WHERE id = 1"):
        build = Background(run, postgres.url, "dim_user", ["email"])
        [(pid,)] = wait_until(lambda: postgres.query(WAITING), "the build")
        postgres.execute("SELECT pg_terminate_backend(%s)", [pid])
        assert build.join().returncode == 1
    assert postgres.query(OURS) == [("dim_user", False)]
    assert run(postgres.url, "dim_user", ["email"]).returncode == 0
    assert postgres.query(OURS) == [("dim_user", True)]


@pytest.mark.parametrize("pooled", [False, True])
def test_each_partition_is_indexed_concurrently(postgres, run, start_pgbouncer, pooled):
    postgres.execute("""
        CREATE TABLE dim_p (id int PRIMARY KEY, "A b" text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF dim_p FOR VALUES FROM (0) TO (10);
        CREATE TABLE mid PARTITION OF dim_p DEFAULT PARTITION BY HASH (id);
        CREATE SCHEMA other;
        CREATE TABLE other.leaf PARTITION OF mid FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    """)
    url = start_pgbouncer(postgres).url if pooled else postgres.url
    with writing(postgres, "INSERT INTO dim_p VALUES (20, 'x')"):
        build = Background(run, url, "dim_p", ["A b"])
        wait_until(lambda: len(postgres.query(OURS)) == 2, "both leaves")
        postgres.execute("SET lock_timeout = '5s'; INSERT INTO dim_p VALUES (1, 'y'), (21, 'z')")
        assert "store: building" in run(url, "dim_p", ["A b"], "check").stdout
    assert build.join().returncode == 0
    assert "store: ready" in run(url, "dim_p", ["A b"], "check").stdout
    assert postgres.value("SELECT count(*) FROM pg_indexes WHERE indexdef LIKE '%A b%'") == 4


def test_the_roles_time_limit_does_not_end_a_build(postgres, dim_user, run):
    url = f"{postgres.url}?options=-c%20statement_timeout%3D300"
    with writing(postgres, "UPDATE dim_user SET name = 'a' WHERE id = 1"):
        build = Background(run, url, "dim_user", ["email"])
        overdue = f"{WAITING} AND query_start < clock_timestamp() - interval '400 ms'"
        wait_until(lambda: postgres.query(overdue), "the build to outlast the limit")
    assert build.join().returncode == 0


@pytest.mark.parametrize(
    ("table", "column", "reason"),
    [
        ("dim_view", "long", "a view"),
        ("dim_odd", "doc", "is compared as jsonb"),
        ("dim_odd", "long", "index row"),
    ],
)
def test_an_index_that_cannot_be_made_leaves_nothing(postgres, run, table, column, reason):
    postgres.execute("""
        CREATE TABLE dim_odd (id int PRIMARY KEY, doc json, long text);
        INSERT INTO dim_odd SELECT 1, '1', string_agg(md5(n::text), '')
            FROM generate_series(1, 200) n;
        CREATE VIEW dim_view AS TABLE dim_odd
    """)
    refused = run(postgres.url, table, [column])
    assert (refused.returncode, reason in refused.stderr) == (1, True), refused
    assert postgres.query(OURS) == []


def test_an_index_that_is_there_already_is_enough(postgres, dim_user, run):
    postgres.execute("CREATE INDEX ON dim_user (name, email, id)")
    assert run(postgres.url, "dim_user", ["email", "name"]).returncode == 0
    assert postgres.query(OURS) == []


def test_sqlite_refuses_what_no_index_could_serve(sqlite, run):
    sqlite.execute("""
        CREATE TABLE dim_flag (id INTEGER PRIMARY KEY, flag BOOLEAN, name TEXT);
        CREATE VIEW dim_view AS SELECT * FROM dim_flag
    """)
    assert "put another column first" in run(sqlite.url, "dim_flag", ["flag", "name"]).stderr
    assert "views may not be indexed" in run(sqlite.url, "dim_view", ["name"]).stderr
    assert run(sqlite.url, "dim_flag", ["name", "flag"]).returncode == 0
