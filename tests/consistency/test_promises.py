"""The promises hold under every fault, and the checker would notice if they did not."""

import os

import pytest

from .faults import FAULTS, WITH_STALE_ANSWERS, nothing
from .workload import ALL_VALUES, DELETED, EVICTED, TABLES

# A trial lasts as long as --lookups needs, and each of its waits has a limit of its own.
pytestmark = pytest.mark.timeout(3600)

EVERYTHING = {
    *((table, what) for table in TABLES for what in ("memory", "redis", "store", "write")),
    *((table, by, result) for table in TABLES for by in ALL_VALUES for result in ("row", "miss")),
    (EVICTED, "eviction"),
    (DELETED, "eviction"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_every_answer_keeps_the_promises(check, fault):
    outcome = check(fault)
    assert not outcome.violations, "\n".join(outcome.examples)
    excused = outcome.store_was_away or fault.__name__.startswith("instance_")
    # On a busy machine, the lagging network alone can take a request past its deadline.
    assert excused or outcome.counts["failed"] <= outcome.counts["requests"] // 100
    assert not EVERYTHING - outcome.exercised
    assert outcome.counts["stale"] or fault not in WITH_STALE_ANSWERS


@pytest.mark.parametrize("safeguard", ["leases", "tracking"])
def test_the_checker_fails_a_program_without(check, safeguard):
    outcome = check(nothing, binary=f"{os.environ['DIMSERVE_MUTANTS']}/without_{safeguard}")
    for table in (EVICTED, DELETED):
        assert outcome.violations[table, "outdated row"], outcome.violations
