"""From Kafka to PostgreSQL beside the peers, and memory use as the backlog grows."""

import statistics
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict

from servers import KafkaServer

from . import machine, results
from .changes_backlog import Backlog
from .changes_postgres import Stage
from .figures import MB, Figure, scaled
from .options import Options
from .service import start

NAMES = ["feed", "row-at-a-time", "bulk-upsert", "backlog"]

EVENTS = 200_000
# The first of the same events: all of them would take this peer minutes.
ROW_AT_A_TIME_EVENTS = 5000
SMALL_BACKLOG = 100_000
MOST_GROWTH = 0.25

# Each peer's label, and the least that dimserve's rate should be as a multiple of its own.
_PEERS = {
    "row-at-a-time": ("A consumer that upserts, commits and evicts a row at a time", 10),
    "bulk-upsert": ("PostgreSQL's own COPY and INSERT ON CONFLICT, with no eviction", 1 / 3),
}


def _contenders(
    stage: Stage, broker: KafkaServer, options: Options
) -> dict[str, Callable[[], float]]:
    events = scaled(options, EVENTS)
    whole = Backlog(events)
    head = Backlog(events, first=scaled(options, ROW_AT_A_TIME_EVENTS, least=2000))
    rounds: dict[str, Callable[[], float]] = {}
    if options.wants("feed"):
        topic = whole.publish(broker)
        rounds["feed"] = lambda: stage.dimserve(whole, topic)
    if options.wants("row-at-a-time"):
        short_topic = head.publish(broker)
        rounds["row-at-a-time"] = lambda: stage.row_at_a_time(head, short_topic)
    if options.wants("bulk-upsert"):
        rounds["bulk-upsert"] = lambda: stage.bulk_upsert(whole)
    return rounds


def _rates(stage: Stage, broker: KafkaServer, options: Options) -> dict[str, list[float]]:
    contenders = _contenders(stage, broker, options)
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(1, options.rounds + 1):
        for name, one_round in contenders.items():
            rates[name].append(one_round())
            results.progress(f"Round {number}, {name}: {rates[name][-1]:,.0f} events a second")
    return rates


def _speed_figures(rates: dict[str, list[float]]) -> list[Figure]:
    medians = {name: statistics.median(rounds) for name, rounds in rates.items()}
    ours = medians.pop("feed", None)
    figures = [Figure("**dimserve**, evictions included", f"{ours:,.0f} a second")] if ours else []
    for name, rate in medians.items():
        label, least = _PEERS[name]
        if ours:
            measured = f"{rate:,.0f} a second; dimserve has {ours / rate:.2f}x"
            figures.append(Figure(label, measured, f"at least {least:.2g}x", ours / rate >= least))
        else:
            figures.append(Figure(label, f"{rate:,.0f} a second"))
    return figures


def _memory_figure(stage: Stage, broker: KafkaServer, options: Options) -> Figure:
    def peak_mb(events: int) -> float:
        results.progress(f"changes: a backlog of {events:,}")
        backlog = Backlog(events)
        return stage.dimserve_peak_bytes(backlog, backlog.publish(broker)) / MB

    events = scaled(options, SMALL_BACKLOG)
    small, large = peak_mb(events), peak_mb(10 * events)
    return Figure(
        f"Peak resident memory, from a backlog of {events:,} events to {10 * events:,}",
        f"{small:.0f} to {large:.0f} MB ({large / small - 1:+.0%})",
        f"at most {MOST_GROWTH:+.0%}",
        large / small - 1 <= MOST_GROWTH,
    )


def run(options: Options) -> None:
    with ExitStack() as stack:
        results.progress("changes: starting the servers")
        broker = start(stack, KafkaServer())
        stage = Stage(stack, options)
        rates = _rates(stage, broker, options)
        figures = _speed_figures(rates)
        if options.wants("backlog"):
            figures.append(_memory_figure(stage, broker, options))
    header = ["Kafka to PostgreSQL", "measured", "target", "result"]
    print(results.markdown_table(header, map(Figure.cells, figures)))
    setting = (
        f"Medians of {options.rounds} rounds of {scaled(options, EVENTS):,} events "
        f"on {machine.hardware()}"
    )
    print(f"\n{setting}.\n")
    raw = {"setting": setting, "rounds": rates, "figures": list(map(asdict, figures))}
    results.save("changes", raw)
