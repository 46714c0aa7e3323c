"""More work than the store can do is refused, and leaves the rest of the service alone."""

import pytest

from servers import Response, wait_until
from users import queries

STORE_WORKERS = 8


@pytest.fixture
def stuck(start, postgres):
    """A service that waits an hour for dim_stuck, which is locked; so any 503 is a refusal."""
    postgres.execute("CREATE TABLE dim_stuck (id int PRIMARY KEY, n int)")
    service = start(deadline="1h")
    service.wait_for_tier("memory", "dim_user", id=1)
    with postgres.connect(autocommit=False) as locker:
        locker.execute("LOCK dim_stuck")
        yield service


def assert_the_rest_works(service, postgres):
    assert service.tier("dim_user", id=1) == "memory"
    assert service.get("/health").json()["status"] == "ok"
    connections = postgres.value("""SELECT count(*) FROM pg_stat_activity
                        WHERE application_name = 'dimserve' AND datname = current_database()""")
    assert connections <= STORE_WORKERS + 1


def test_a_flood_of_cold_keys_is_refused(stuck, postgres):
    batches = []
    while not any(batch.done for batch in batches):
        keys = list(range(len(batches) * 10000, (len(batches) + 1) * 10000))
        batches.append(stuck.in_background(stuck.post, "/dim/dim_stuck", keys))
        wait_until(
            lambda: (
                batches[-1].done
                or stuck.metric("dimserve_store_queue_depth") >= len(batches) * 10000 - 4000
            ),
            "the batch to be queued or refused",
        )
    refused = batches[-1].join()
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert len(batches) == 11
    assert_the_rest_works(stuck, postgres)


def test_a_flood_of_scans_is_refused_and_leaves_workers_for_keys(stuck, postgres, cleanup):
    sockets = [cleanup.enter_context(stuck.connect()) for _ in range(1100)]
    for n, sock in enumerate(sockets):
        sock.sendall(f"GET /dim/dim_stuck?n={n}&_limit=5 HTTP/1.1\r\nHost: x\r\n\r\n".encode())
    wait_until(lambda: stuck.metric("dimserve_store_queue_depth") == 1024, "a full queue")
    assert stuck.get("/dim/dim_stuck?n=1&_limit=5").status == 503
    assert stuck.tier("dim_user", id=2) == "store"
    assert_the_rest_works(stuck, postgres)


@pytest.mark.parametrize("column", ["id", "name"])
def test_a_stalled_queue_turns_out_its_excess_and_refuses_newcomers(
    start, postgres, cleanup, column
):
    service = start(deadline="9s")
    sockets = [cleanup.enter_context(service.connect()) for _ in range(300)]
    with postgres.connect(autocommit=False) as locker:
        locker.execute("LOCK dim_user")
        for n, sock in enumerate(sockets):
            sock.sendall(f"GET /dim/dim_user?{column}={n} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
            if n < 4:
                wait_until(lambda n=n: queries(service) > n, "a worker to take it")
        wait_until(lambda: service.metric("dimserve_shed_total") > 0, "the shedding")
        assert "too many" in service.get(f"/dim/dim_user?{column}=999").error_message
    assert sum(Response.read(sock).status == 503 for sock in sockets) == 300 - 4 - 64
