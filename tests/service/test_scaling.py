"""What keeps dimserve fast under many clients and more rows than fit. Nothing here is timed."""

import pytest
from bench.memory_trace import lru_hits, replay, zipf_with_scan

from servers import Response, wait_until

EACH_LOOP = 16


def open_at_once(service, cleanup, count):
    """All are waiting to be accepted by the time that the service sees the first."""
    with service.paused():
        return [cleanup.enter_context(service.connect()) for _ in range(count)]


def ask(sock):
    sock.sendall(b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")
    return Response.read(sock).status


@pytest.mark.parametrize("loops", [2, 3, 8])
def test_a_pool_opened_in_one_burst_is_spread_evenly(start_service, sqlite, cleanup, loops):
    service = start_service(database=sqlite.url, threads=loops)
    wait_until(lambda: service.metric("dimserve_connections") == 1, "only our own connection")
    pool = open_at_once(service, cleanup, loops * EACH_LOOP - 1)
    assert {ask(sock) for sock in pool} == {200}
    shares = [service.metric("dimserve_connections", loop=loop) for loop in range(loops)]
    assert shares == [EACH_LOOP] * loops


def test_the_hit_ratio_beats_lru_when_a_scan_interrupts(start_service, postgres):
    rows = 10_000
    postgres.execute(f"""
        CREATE TABLE dim_item (id int PRIMARY KEY, name text);
        INSERT INTO dim_item SELECT n, repeat('x', 130) FROM generate_series(1, {rows}) n""")
    service = start_service(database=postgres.url, cache={"memory": "256KB"})
    ratios = replay(service, "dim_item", zipf_with_scan(rows, draws=rows))
    assert ratios.dimserve > ratios.lru > 0.2


def test_the_simulated_lru_drops_the_key_unused_for_longest():
    assert lru_hits([[1], [2], [1], [3], [1]], entries=2) == 2
    assert lru_hits([[1], [2], [1], [3], [2]], entries=2) == 1
    assert lru_hits([[1, 1], [1, 1]], entries=2) == 2
