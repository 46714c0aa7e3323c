"""A Zipf workload that a full scan interrupts, and what dimserve and LRU each make of it."""

import itertools
import random
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

SKEW = 0.99
BATCH = 20
SEED = 1

Trace = list[list[int]]


@dataclass(frozen=True)
class HitRatios:
    dimserve: float
    lru: float
    entries: int


def zipf_with_scan(rows: int, draws: int) -> Trace:
    """Batches of the keys 1 to `rows`: `draws` by popularity, each key in order, `draws` more."""
    chance = random.Random(SEED)
    scan = range(1, rows + 1)
    by_popularity = chance.sample(scan, rows)
    weights = list(itertools.accumulate(rank**-SKEW for rank in scan))
    drawn = chance.choices(by_popularity, cum_weights=weights, k=2 * draws)
    keys = [*drawn[:draws], *scan, *drawn[draws:]]
    return [keys[start : start + BATCH] for start in range(0, len(keys), BATCH)]


def lru_hits(trace: Trace, entries: int) -> int:
    """As in dimserve, a key is a hit only if it was held when its batch arrived."""
    held: OrderedDict[int, None] = OrderedDict()
    hits = 0
    for batch in trace:
        hits += sum(key in held for key in batch)
        for key in batch:
            held[key] = None
            held.move_to_end(key)
        while len(held) > entries:
            held.popitem(last=False)
    return hits


def replay(service: Any, table: str, trace: Trace) -> HitRatios:
    """Sends the trace to a new dimserve without Redis. LRU gets as many entries as that held."""
    for batch in trace:
        response = service.post(f"/dim/{table}", batch)
        assert response.status == 200, response
    keys = sum(map(len, trace))
    assert service.metric("dimserve_lookups_total", table=table, result="found") == keys
    assert service.metric("dimserve_cache_displaced_total") > 0, "the cache never filled up"
    hits = service.metric("dimserve_lookups_total", table=table, tier="memory")
    entries = int(service.metric("dimserve_cache_entries"))
    return HitRatios(hits / keys, lru_hits(trace, entries) / keys, entries)
