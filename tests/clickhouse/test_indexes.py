"""What is particular to the skipping indexes that dimserve makes."""

from servers import run_dimserve, wait_until, write_settings
from servers.waiting import Background


def test_an_index_is_not_ready_until_filled_and_hides_no_newer_version(
    open_store, start_service, tmp_path
):
    server = open_store("clickhouse-current").database.server
    database = server.create_database()
    database.execute(
        "CREATE TABLE dim_a (id Int64, day Date32, price Decimal(9, 2))"
        " ENGINE = ReplacingMergeTree ORDER BY id"
    )
    database.execute("INSERT INTO dim_a VALUES (1, '2024-01-02', 1.5), (2, '2024-01-02', 1.5)")
    table = {"name": "dim_a", "indexes": [{"columns": ["day", "price"], "engine": "store"}]}
    settings = {"database": database.url, "deadline": "20s", "tables": [table | {"scans": False}]}
    path = write_settings(tmp_path / "run.conf", settings)

    database.execute("SYSTEM STOP MERGES dim_a")
    build = Background(run_dimserve, "index", "build", "dim_a", "-c", path)
    wait_until(lambda: "store: building" in run_dimserve("check", "-c", path).stdout, "the build")
    assert not build.done
    database.execute("SYSTEM START MERGES dim_a")
    assert build.join().returncode == 0

    database.execute("SYSTEM STOP MERGES dim_a")
    database.execute("INSERT INTO dim_a VALUES (1, '2030-01-02', 7)")
    service = start_service(**settings)
    service.wait_for_health("ok")
    assert service.row("dim_a", day="2024-01-02", price="1.5")["id"] == 2
    assert service.row("dim_a", day="2030-01-02", price="7")["id"] == 1
