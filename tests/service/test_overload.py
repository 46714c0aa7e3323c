"""More work than the store can do is refused, and leaves the rest of the service alone."""

import pytest

from servers import Response, wait_until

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


def test_a_queue_that_has_stalled_refuses_newcomers(start, postgres, cleanup):
    service = start(deadline="4s")
    with postgres.connect(autocommit=False) as locker:
        locker.execute("LOCK dim_user")
        sockets = []

        def one_more_is_refused():
            sockets.append(cleanup.enter_context(service.connect()))
            request = f"GET /dim/dim_user?name={len(sockets)} HTTP/1.1\r\nHost: x\r\n\r\n"
            sockets[-1].sendall(request.encode())
            return service.metric("dimserve_shed_total") > 0

        wait_until(one_more_is_refused, "a refusal")
    answers = [Response.read(sock) for sock in sockets]
    assert any(a.status == 503 and "too many" in a.error_message for a in answers)
    assert {a.status for a in answers} <= {204, 503}
