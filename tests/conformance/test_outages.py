"""A store that dies or hangs, and comes back."""

from changes import insert, update
from servers import wait_until

# The same rows twice, the second time with entries that soon age out.
TABLES = [{"name": "dim_common"}, {"name": "dim_brief", "source": "dim_common", "ttl": "1s"}]


def assert_unavailable(*calls):
    for response in [call.join() for call in calls]:
        assert (response.status, response.error_code) == (503, "unavailable"), response
        assert response.headers["Retry-After"]


def cache_and_age(service):
    """Has dim_common's row 1 cached, and dim_brief's row 1 and miss 99 aged out.

    False if they were evicted instead, as by a store that notices an earlier write only now.
    """
    service.evict()
    service.wait_for_tier("memory", "dim_common", id=1)
    for key in (1, 99, 2):
        service.wait_for_tier("memory", "dim_brief", id=key)
    service.wait_for_tier("store", "dim_brief", id=2)
    return service.tier("dim_common", id=1) != "store"


def test_an_outage_gives_cached_rows_stale_rows_and_503s_and_then_passes(
    store, common, redis, start
):
    service = start(redis=redis.url, expose=[], tables=TABLES, deadline="1s")
    service.apply([insert("common", id=key, n=0) for key in (1, 2, 3)])

    for n, outage in enumerate(store.outages(), 1):
        change = update("common", id=3, n=n)
        wait_until(lambda: cache_and_age(service), "entries to age")
        with outage():
            refused = [
                service.in_background(service.post_changes, change),
                service.get_in_background("/dim/dim_common?id=3"),
                service.get_in_background("/dim/dim_common/98"),
                service.get_in_background("/dim/dim_common?n=0&_limit=5"),
                service.in_background(service.post, "/dim/dim_common", [1, 97]),
                service.get_in_background("/dim/dim_brief?id=99"),
            ]
            assert service.tier("dim_common", id=1) in ("memory", "redis")
            service.wait_for_health("degraded")
            assert service.get("/health").status == service.get("/health/ready").status == 200
            stale = service.lookup("dim_brief", id=1)
            assert (stale.status, stale.tier) == (200, "stale")
            assert_unavailable(*refused)

        wait_until(lambda c=change: service.post_changes(c).status == 200, "the change to apply")
        service.wait_for_health("ok")
        assert service.values("dim_common", "n", [1, 2, 3, 97, 98]) == {1: 0, 2: 0, 3: n}
