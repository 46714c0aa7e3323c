"""One report, revenue by month, on ClickHouse's `_current` view and on MariaDB."""

import itertools
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack

from servers.clickhouse import ClickHouseDatabase
from servers.mariadb import MariaDbServer

from . import results
from .clickhouse_records import COLUMNS, DATABASE, PAYMENT, Records, Totals
from .clickhouse_trial import by_month, stored_totals
from .figures import Figure, require
from .service import start

_TABLE = f"{DATABASE}.{PAYMENT}"
_BLOCKS_AT_ONCE = 2000


class RoomyMariaDb(MariaDbServer):
    """It holds the whole table in memory, and feeds no replica."""

    def command(self) -> list[object]:
        sizes = ["--innodb-buffer-pool-size=2G", "--innodb-log-file-size=1G"]
        return [*super().command(), *sizes, "--skip-log-bin"]  # type: ignore[no-untyped-call]


def _load(server: MariaDbServer, records: Records) -> None:
    columns = ", ".join(f"{name} {type}" for name, type in COLUMNS[PAYMENT].items())
    server.query(f"CREATE DATABASE {DATABASE}")
    server.query(f"CREATE TABLE {_TABLE} ({columns}, PRIMARY KEY (id))")
    path, blocks = server.folder / "rows.tsv", records.remaining(PAYMENT)
    while text := b"".join(itertools.islice(blocks, _BLOCKS_AT_ONCE)):
        path.write_bytes(text)
        path.chmod(0o644)
        server.query(f"LOAD DATA INFILE %s INTO TABLE {_TABLE} CHARACTER SET utf8mb4", [str(path)])


def _mariadb_totals(server: MariaDbServer) -> dict[int, Totals]:
    rows = server.query(
        "SELECT EXTRACT(YEAR_MONTH FROM paid_at) AS month, count(*), sum(id), sum(amount) "
        f"FROM {_TABLE} GROUP BY month"
    )
    return by_month(row.values() for row in rows)


def figures(records: Records, database: ClickHouseDatabase, rounds: int) -> list[Figure]:
    expected = records.totals(PAYMENT)
    with ExitStack() as stack:
        results.progress("clickhouse: loading MariaDB")
        mariadb = start(stack, RoomyMariaDb())  # type: ignore[no-untyped-call]
        _load(mariadb, records)
        reports: dict[str, Callable[[], dict[int, Totals]]] = {
            "ClickHouse": lambda: stored_totals(database, PAYMENT),
            "MariaDB": lambda: _mariadb_totals(mariadb),
        }
        seconds: dict[str, list[float]] = {name: [] for name in reports}
        for _, (name, report) in itertools.product(range(rounds), reports.items()):
            began = time.perf_counter()
            found = report()
            seconds[name].append(time.perf_counter() - began)
            require(found == expected, f"{name} reports {found}, where the source has {expected}")
    column, row = map(statistics.median, seconds.values())
    payments = sum(month.rows for month in expected.values())
    return [
        Figure(f"Revenue by month over {payments:,} payments, on `_current`", f"{column:.3f} s"),
        Figure("The same on MariaDB, with the same answer", f"{row:.3f} s ({row / column:.1f}x)"),
    ]
