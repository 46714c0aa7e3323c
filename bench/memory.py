"""Memory use, growth with the number of rows, the hit ratio, and warming."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict

from servers import PostgresDatabase

from . import dataset, machine, memory_bounds, memory_million, memory_trace, results
from .figures import Figure, scaled
from .options import Options
from .service import start_database, start_service

Measurement = Callable[[ExitStack, Options, PostgresDatabase], list[Figure]]

# Room for about a tenth of the rows.
_CACHE_BYTES_A_ROW = 24


def hit_ratio(stack: ExitStack, options: Options, database: PostgresDatabase) -> list[Figure]:
    rows = scaled(options, dataset.ROWS)
    cache = {"memory": f"{rows * _CACHE_BYTES_A_ROW // 1024}KB"}
    service = start_service(stack, options, database, None, cache=cache)
    ratios = memory_trace.replay(service, dataset.TABLE, memory_trace.zipf_with_scan(rows, rows))
    return [
        Figure(
            f"Hit ratio, Zipf with a full scan, {ratios.entries:,} of {rows:,} rows held",
            f"{ratios.dimserve:.1%}",
            f"above LRU's {ratios.lru:.1%}",
            ratios.dimserve > ratios.lru,
        )
    ]


MEASUREMENTS: dict[str, Measurement] = {
    "million": memory_million.measure,
    "turnover": memory_bounds.turnover,
    "connections": memory_bounds.idle_connections,
    "hit-ratio": hit_ratio,
}
NAMES = list(MEASUREMENTS)


def run(options: Options) -> None:
    figures: list[Figure] = []
    with ExitStack() as shared:
        results.progress("memory: creating the table")
        database = start_database(shared, scaled(options, memory_million.ROWS))
        for name in filter(options.wants, NAMES):
            results.progress(f"memory: {name}")
            with ExitStack() as stack:
                for figure in MEASUREMENTS[name](stack, options, database):
                    results.progress(f"  {figure.what}: {figure.measured}")
                    figures.append(figure)
    header = ["what", "measured", "target", "result"]
    print(results.markdown_table(header, map(Figure.cells, figures)))
    print(f"\n{machine.hardware()}\n")
    results.save("memory", [asdict(figure) for figure in figures])
