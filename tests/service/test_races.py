"""Each race that could leave an evicted row behind, with its order forced by a holding proxy."""

import pytest

from servers import Response, wait_until
from users import KEY, keep_asking, name_of, queries, rename

ROW = "/dim/dim_user?id=1"
OLD = b"user 1"


def is_tracker(connection):
    return b"SUBSCRIBE" in connection.sent


@pytest.fixture
def start_behind(start, postgres, redis, postgres_proxy, redis_proxy):
    """A service behind both proxies, which is in no hurry."""
    proxied = {
        "database": postgres.url_through(postgres_proxy),
        "redis": redis.url_through(redis_proxy),
        "deadline": "60s",
    }
    return lambda **settings: start(**proxied | settings)


def assert_new_from_every_tier(service):
    for _ in range(4):
        assert name_of(service) == "new"


EVICTIONS = {
    "by key": lambda service, _: service.evict("dim_user", id=1),
    "by other columns": lambda service, _: service.evict("dim_user", name="user 1"),
    "the table": lambda service, _: service.evict("dim_user"),
    "everything": lambda service, _: service.evict(),
    "DEL": lambda _, redis: redis.client.delete(KEY),
    "FLUSHALL": lambda _, redis: redis.client.flushall(),
}


@pytest.mark.parametrize("evict", EVICTIONS.values(), ids=EVICTIONS)
def test_an_eviction_cancels_a_fill_in_flight(start_behind, postgres, redis, postgres_proxy, evict):
    service = start_behind()
    with postgres_proxy.hold_replies(OLD) as held:
        reader = service.get_in_background(ROW)
        held.wait_for_one()
        rename(postgres)
        evict(service, redis)
    assert OLD in reader.join().body
    assert service.metric("dimserve_fills_cancelled_total") == 1
    assert_new_from_every_tier(service)


def test_an_eviction_cancels_the_fill_of_a_miss(start_behind, postgres, redis_proxy):
    service = start_behind()
    with redis_proxy.hold_requests(b"ds1m") as held:
        reader = service.get_in_background("/dim/dim_user?id=999")
        held.wait_for_one()
        postgres.execute("INSERT INTO dim_user VALUES (999, 'new')")
        service.evict("dim_user", id=999)
    assert reader.join().status == 204
    assert [name_of(service, 999) for _ in range(3)] == ["new"] * 3


@pytest.mark.parametrize("with_redis", [True, False])
def test_a_later_request_does_not_share_a_read_from_before_the_eviction(
    start_behind, postgres, postgres_proxy, with_redis
):
    service = start_behind() if with_redis else start_behind(redis=None)
    with postgres_proxy.hold_replies(OLD) as held:
        reader = service.get_in_background(ROW)
        held.wait_for_one()
        rename(postgres)
        service.evict("dim_user", id=1)
        assert name_of(service) == "new"
    reader.join()
    assert_new_from_every_tier(service)


def test_a_new_lease_is_not_filled_from_an_older_read(
    start_behind, postgres, redis, postgres_proxy, redis_proxy
):
    """With Redis's reports held too, nothing but the order of lease and read tells them apart."""
    service = start_behind()
    with postgres_proxy.hold_replies(OLD) as held:
        reader = service.get_in_background(ROW)
        held.wait_for_one()
        rename(postgres)
        with redis_proxy.hold_replies(KEY.encode(), only=is_tracker):
            redis.client.delete(KEY)
            service.lookup("dim_user", id=1)
    reader.join()
    assert OLD not in (redis.client.get(KEY) or b"")
    assert_new_from_every_tier(service)


def test_memory_does_not_keep_a_row_whose_key_is_not_in_redis(start_behind, postgres, redis):
    """Deleting an absent key reports nothing, so such a row could never be evicted."""
    service = start_behind()
    redis.client.config_set("maxmemory", 1)
    service.wait_for_tier("memory", "dim_user", id=1)
    rename(postgres)
    assert redis.client.delete(KEY) == 0
    keep_asking(service, 1)
    assert name_of(service) == "new"


def test_a_report_that_overtakes_a_read_keeps_it_out_of_memory(
    start_behind, postgres, redis, redis_proxy
):
    service = start_behind()
    service.lookup("dim_user", id=1)
    wait_until(lambda: service.metric("dimserve_redis_invalidations_total") == 2, "its own reports")
    with redis_proxy.hold_replies(OLD) as held:
        reader = service.get_in_background(ROW)
        held.wait_for_one()
        rename(postgres)
        redis.client.delete(KEY)
        wait_until(lambda: service.metric("dimserve_redis_invalidations_total") == 3, "the report")
    reader.join()
    assert_new_from_every_tier(service)


def test_memory_refilled_during_an_eviction_is_cleared_before_the_answer(
    start_behind, postgres, redis_proxy
):
    service = start_behind()
    service.lookup("dim_user", id=1)
    wait_until(lambda: service.metric("dimserve_redis_invalidations_total") == 2, "its own reports")
    rename(postgres)
    with redis_proxy.hold_replies(KEY.encode(), only=is_tracker):
        with redis_proxy.hold_requests(b"\r\nDEL\r\n") as held:
            evicting = service.in_background(service.evict, "dim_user", id=1)
            held.wait_for_one()
            assert [service.tier("dim_user", id=1) for _ in range(2)] == ["redis", "memory"]
            assert not evicting.done
        evicting.join()
        assert name_of(service) == "new"


def test_reports_that_stop_arriving_end_the_trust_in_memory(
    start_behind, postgres, redis, redis_proxy
):
    service = start_behind()
    service.wait_for_tier("memory", "dim_user", id=1)
    with redis_proxy.hold_replies(only=is_tracker) as held:
        held.wait_for_one()
        rename(postgres)
        redis.client.delete(KEY)
        keep_asking(service, 1)
        assert name_of(service) == "new"


def test_reports_lost_with_their_connection_are_not_missed(
    start_behind, postgres, redis, redis_proxy
):
    service = start_behind()
    service.wait_for_tier("memory", "dim_user", id=1)
    with redis_proxy.hold_replies(KEY.encode(), only=is_tracker, limit=1) as held:
        rename(postgres)
        redis.client.delete(KEY)
        held.wait_for_one()
        redis_proxy.cut(only=is_tracker)
    service.wait_for_log("Redis is in use again")
    keep_asking(service, 1)
    assert_new_from_every_tier(service)


@pytest.mark.parametrize("rules", [[], ["-info"]], ids=["by run id", "without INFO"])
def test_a_row_evicted_after_a_snapshot_does_not_return_with_it(
    start, start_redis, postgres, rules
):
    redis = start_redis("--user", "default", "on", "nopass", "~*", "&*", "+@all", *rules)
    service = start(redis=redis.url)
    service.wait_for_tier("memory", "dim_user", id=1)
    redis.client.save()
    rename(postgres)
    service.evict("dim_user", id=1)
    redis.kill()
    redis.start()

    def redis_answers():
        answer = service.get(ROW)
        assert answer.json()["name"] == "new"
        return answer.tier == "redis"

    wait_until(redis_answers, "an answer from Redis")
    assert_new_from_every_tier(service)
    assert_new_from_every_tier(start(redis=redis.url))


def test_a_lease_from_a_snapshot_is_not_filled(start_behind, postgres, redis, postgres_proxy):
    service = start_behind(threads=1)
    with postgres_proxy.hold_replies(OLD) as held:
        reader = service.get_in_background(ROW)
        held.wait_for_one()
        redis.client.save()
        rename(postgres)
        service.evict("dim_user", id=1)
        redis.restart()
        service.wait_for_tier("redis", "dim_user", id=2)
    reader.join()
    assert_new_from_every_tier(service)


def test_an_eviction_that_redis_missed_is_made_up_before_it_is_read(
    start_behind, postgres, redis, redis_proxy
):
    service = start_behind()
    service.wait_for_tier("memory", "dim_user", id=1)
    rename(postgres)
    with redis_proxy.hold_requests(b"\r\nDEL\r\n") as held:
        with redis_proxy.down():
            assert service.delete("/admin/cache/dim_user?id=1").status == 503
        held.wait_for_one()
        assert OLD in redis.client.get(KEY)
        assert_new_from_every_tier(service)
    service.wait_for_health("ok")
    assert OLD not in (redis.client.get(KEY) or b"")


def test_a_row_that_changes_between_its_search_and_its_read_is_not_returned(
    start_behind, postgres, postgres_proxy
):
    service = start_behind()
    with postgres_proxy.hold_replies(OLD) as held:
        reader = service.get_in_background("/dim/dim_user?name=user+1")
        held.wait_for_one()
        rename(postgres)
    assert reader.join().status == 204


def test_a_lease_whose_holder_died_delays_others_but_does_not_fail_them(
    start, start_behind, postgres_proxy
):
    doomed, other = start_behind(), start()
    with postgres_proxy.hold_replies(OLD) as held, doomed.connect() as sock:
        sock.sendall(f"GET {ROW} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        held.wait_for_one()
        doomed.kill()
    assert name_of(other) == "user 1"
    assert other.metric("dimserve_lease_waits_total") == 1


@pytest.mark.parametrize("instances", [3, 1], ids=["three instances", "one, without Redis"])
def test_a_thousand_requests_for_one_cold_key_make_one_query(
    start_behind, redis, postgres_proxy, cleanup, instances
):
    url = redis.url if instances > 1 else None
    services = [start_behind(redis=url) for _ in range(instances)]
    sockets = [cleanup.enter_context(services[i % instances].connect()) for i in range(1000)]
    with postgres_proxy.hold_replies(OLD):
        for sock in sockets:
            sock.sendall(f"GET {ROW} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        wait_until(
            lambda: sum(s.metric("dimserve_lookups_waiting") for s in services) == 1000,
            "all of them to wait",
        )
    assert all(OLD in Response.read(sock).body for sock in sockets)
    assert sum(map(queries, services)) == 1
