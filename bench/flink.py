"""Records a second of a Flink lookup join: by JDBC, by the HTTP connector, and in batches."""

import statistics
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field

from servers import PostgresDatabase, RedisServer, wait_until
from servers.flink import FlinkServer
from servers.postgres import SUPERUSER
from servers.process import HOST

from . import dataset, machine, results
from .figures import Figure, require, scaled
from .options import Options
from .service import Service, start, start_database, start_service

NAMES = ["flink-jdbc", "flink-sql", "flink-batching"]

WARMING_SECONDS = 12  # they give the JIT compilers time, and are not counted
LEAST_GAIN = 5


@dataclass
class Entry:
    name: str
    title: str
    subtasks: int
    job: dict[str, str]
    records_per_second: list[float] = field(default_factory=list)
    cpu_us_per_record: list[float] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return statistics.median(self.records_per_second)

    def cells(self) -> list[str]:
        cpu = statistics.median(self.cpu_us_per_record)
        return [self.title, str(self.subtasks), f"{self.rate:,.0f}", f"{cpu:.1f} µs"]


def _entries(database: PostgresDatabase, service: Service) -> list[Entry]:
    by_http = service.get(f"/tables/{dataset.TABLE}/flink.sql").text
    by_jdbc = f"""{by_http.partition("WITH")[0]} WITH (
        'connector' = 'jdbc', 'table-name' = '{dataset.TABLE}',
        'url' = 'jdbc:postgresql://{HOST}:{database.server.port}/{database.name}?user={SUPERUSER}')
    """
    url = f"{service.url}/dim/{dataset.TABLE}"
    cores = len(machine.ALL_CORES)
    return [
        Entry("flink-jdbc", "SQL, JDBC connector", cores, {"definition": by_jdbc}),
        # It waits for each row, so more subtasks than cores may serve it better.
        Entry("flink-jdbc", "SQL, JDBC connector", 4 * cores, {"definition": by_jdbc}),
        Entry("flink-batching", "**dimserve**, batching function", cores, {"url": url}),
        Entry("flink-sql", "**dimserve**, SQL, HTTP connector", cores, {"definition": by_http}),
    ]


def _race(options: Options, flink: FlinkServer, pids: list[int], rows: int, entry: Entry) -> None:
    def reading() -> tuple[int, float, float]:
        return flink.order("raced"), time.monotonic(), machine.cpu_seconds(pids)

    results.progress(f"flink: {entry.name} with {entry.subtasks} subtasks")
    earlier = flink.order("raced")
    flink.order("race", rows=rows, parallelism=entry.subtasks, **entry.job)
    wait_until(lambda: flink.order("raced") > earlier, f"the first record of {entry.name}")
    time.sleep(WARMING_SECONDS * options.scale)
    for _ in range(options.rounds):
        before = reading()
        time.sleep(options.seconds)
        records, seconds, cpu = (b - a for a, b in zip(before, reading(), strict=True))
        require(records > 0, f"{entry.name} has stopped:\n{flink.log}")
        entry.records_per_second.append(records / seconds)
        entry.cpu_us_per_record.append(cpu * 1e6 / records)
    flink.cancel_jobs()


def _gain(entries: list[Entry]) -> Figure | None:
    jdbc, batching = (
        max((entry.rate for entry in entries if entry.name == name), default=0)
        for name in ("flink-jdbc", "flink-batching")
    )
    if not jdbc or not batching:
        return None
    gain = batching / jdbc
    what = "the batching function, over the faster JDBC run"
    return Figure(what, f"{gain:.1f} times", f"{LEAST_GAIN} times", gain >= LEAST_GAIN)


def run(options: Options) -> None:
    rows = scaled(options, dataset.ROWS)
    with ExitStack() as stack:
        results.progress("flink: starting the servers")
        flink = start(stack, FlinkServer(tuned=True))
        database, redis = start_database(stack, rows), start(stack, RedisServer())
        service = start_service(stack, options, database, redis)
        require(service.warm() == rows, "not every row was warmed")
        pids = [flink.pid, database.server.pid, redis.pid, service.pid]
        entries = [entry for entry in _entries(database, service) if options.wants(entry.name)]
        for entry in entries:
            _race(options, flink, pids, rows, entry)

    header = ["a lookup join in Flink", "subtasks", "records a second", "CPU a record, in all"]
    print(results.markdown_table(header, (entry.cells() for entry in entries)))
    if gain := _gain(entries):
        print("\n" + results.markdown_table(["what", "measured", "target", ""], [gain.cells()]))
    setting = f"{options.rounds} rounds of {options.seconds} s, {rows:,} rows, {machine.hardware()}"
    print(f"\n{setting}.\n")
    results.save("flink", {"setting": setting, "entries": [*map(asdict, entries)]})
