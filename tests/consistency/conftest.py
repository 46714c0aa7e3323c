"""The checker's options, and the summary of its runs."""

from collections import Counter

import pytest

from .deployment import Deployment
from .faults import FAULTS
from .oracle import TIERS
from .trial import run_trial

_COLUMNS = ("rounds", "lookups", "requests", *TIERS, "failed", "writes", "violations")


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=1, help="of the readers' and writers' choices")
    parser.addoption(
        "--lookups", type=int, default=500_000, help="keys to look up at least, over all faults"
    )


@pytest.fixture
def check(request, cleanup, tmp_path):
    """check(fault, binary=None): the Outcome of a trial, of the real program or of a mutant."""

    def run(fault, binary=None):
        seed = request.config.getoption("seed")
        lookups = -(-request.config.getoption("lookups") // len(FAULTS))
        deployment = Deployment(cleanup, seed, binary)
        outcome = run_trial(deployment, fault, tmp_path, seed, 0 if binary else lookups)
        trial = (binary or fault.__name__, bool(binary), dict(outcome.counts))
        request.node.user_properties.append(("trial", trial))
        return outcome

    return run


def pytest_terminal_summary(terminalreporter, config):
    def line(name, cells):
        terminalreporter.line(f"{name:<39}" + "".join(f"{cell:>11}" for cell in cells))

    def figures(name, counts):
        line(name, [f"{counts.get(column, 0):,}" for column in _COLUMNS])

    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    calls = [report for report in reports if report.when == "call"]
    trials = {name: rest for call in calls for _, (name, *rest) in call.user_properties}
    if not trials:
        return
    terminalreporter.section(f"seed {config.getoption('seed')}: lookups are keys; tiers, requests")
    line("fault", _COLUMNS)
    total = Counter()
    for name, (is_mutant, counts) in sorted(trials.items()):
        if not is_mutant:
            figures(name, counts)
            total.update(counts)
    figures("all", total)
    for name, (is_mutant, counts) in sorted(trials.items()):
        if is_mutant:
            figures(f"({name.rpartition('/')[2]})", counts)
