"""What is particular to the global indexes that dimserve makes."""

import re

import pytest

from servers import run_dimserve, wait_until, write_settings
from servers.waiting import Background


@pytest.fixture
def run(phoenix, tmp_path_factory):
    """run(columns, *arguments): a build, or another command, with that index of DIM_A declared."""

    def run(columns, *arguments):
        entry = {"name": "dim_a", "indexes": [{"columns": columns, "engine": "store"}]}
        path = tmp_path_factory.mktemp("run") / "run.conf"
        write_settings(path, {"database": phoenix.url, "deadline": "20s", "tables": [entry]})
        return run_dimserve(*(arguments or ("index", "build", "dim_a")), "-c", path)

    return run


def indexes(phoenix):
    """{name: state}"""
    sql = "SELECT TABLE_NAME, INDEX_STATE FROM SYSTEM.CATALOG WHERE TABLE_SCHEM = ?"
    return dict(phoenix.query(f"{sql} AND INDEX_STATE IS NOT NULL", [phoenix.name]))


def test_a_writer_that_remembers_the_table_without_its_index_loses_no_row(phoenix, run, start):
    table = phoenix.table("DIM_A")
    phoenix.execute(
        f"CREATE TABLE {table} (id BIGINT PRIMARY KEY, a.kind VARCHAR, b.n INTEGER, raw VARBINARY)"
        " UPDATE_CACHE_FREQUENCY = 3000"
    )
    assert "cannot index RAW" in run(["raw"]).stderr
    written = []

    def write():
        written.append(len(written))
        phoenix.execute(f"UPSERT INTO {table} VALUES (?, 'k', ?)", [written[-1]] * 2)

    build = Background(run, ["kind", "n"])
    wait_until(lambda: write() or build.done, "the build")
    assert build.join().returncode == 0
    service = start(phoenix.url)
    found = service.rows("dim_a", [{"kind": "k", "n": n} for n in written])
    assert [row and row["ID"] for row in found] == written

    [name] = indexes(phoenix)
    phoenix.execute(f"ALTER TABLE {table} SET UPDATE_CACHE_FREQUENCY = 0")
    phoenix.execute(f'ALTER INDEX "{name}" ON {table} REBUILD ASYNC')
    assert "store: building" in run(["kind", "n"], "check").stdout
    assert run(["kind", "n"]).returncode == 0
    [(successor, state)] = indexes(phoenix).items()
    assert (successor != name, state) == (True, "a")
    assert re.fullmatch(r"dimserve_dim_a_\w+", successor)
