"""What each failure of Redis or the store does to answers."""

import contextlib
import time

import pytest

from servers import wait_until
from users import KEY, keep_asking, name_of, queries, rename

ROW = "/dim/dim_user?id=1"


def check_of(service, name):
    return service.get("/health").json()["checks"][name]["status"]


def wait_for_check(service, name, status):
    wait_until(lambda: check_of(service, name) == status, f"{name} to be {status}")


@pytest.fixture
def start_behind(start, postgres, postgres_proxy):
    return lambda **settings: start(database=postgres.url_through(postgres_proxy), **settings)


@pytest.fixture(params=["dead", "hung"])
def store_away(request, postgres_proxy):
    return postgres_proxy.down if request.param == "dead" else postgres_proxy.hold_replies


@pytest.mark.parametrize("fault", ["dead", "hung"])
def test_without_redis_rows_come_from_the_store_and_stay_fresh(service, postgres, redis, fault):
    service.wait_for_tier("memory", "dim_user", id=1)
    (redis.kill if fault == "dead" else redis.pause)()
    assert name_of(service, 2) == "user 2"
    wait_for_check(service, "redis", "down")
    assert service.get("/health").json()["status"] == "degraded"

    errors = service.metric("dimserve_redis_errors_total")
    service.wait_for_tier("memory", "dim_user", id=3)
    rename(postgres)
    keep_asking(service, 1)
    assert name_of(service) == "new"
    assert service.metric("dimserve_redis_errors_total") <= errors + 1, "Redis is left alone"
    assert service.delete("/admin/cache/dim_user?id=1").status == 503

    (redis.start if fault == "dead" else redis.resume)()
    service.wait_for_health("ok")
    service.wait_for_tier("redis", "dim_user", id=1)
    assert name_of(service) == "new"


def test_it_starts_while_redis_is_away(start, redis):
    redis.stop()
    service = start()
    assert name_of(service) == "user 1"
    redis.start()
    wait_until(lambda: name_of(service) and redis.client.exists(KEY), "the row in Redis")


def test_where_tracking_is_refused_memory_is_brief_until_it_is_allowed(start, postgres, redis):
    redis.client.execute_command("ACL", "SETUSER", "default", "-client|tracking")
    service = start()
    assert check_of(service, "redis") == "degraded"
    service.wait_for_tier("memory", "dim_user", id=1)
    service.wait_for_tier("redis", "dim_user", id=1)
    assert queries(service) == 1
    rename(postgres)
    redis.client.delete(KEY)
    keep_asking(service, 1)
    assert name_of(service) == "new"
    redis.client.execute_command("ACL", "SETUSER", "default", "+client|tracking")
    service.wait_for_health("ok")


def test_a_request_waits_for_the_store_to_come_back(start_behind, postgres_proxy):
    service = start_behind(deadline="60s")
    with postgres_proxy.down():
        wait_for_check(service, "store", "down")
        reader = service.get_in_background(ROW)
        wait_until(lambda: service.metric("dimserve_lookups_waiting") == 1, "the request to wait")
    assert reader.join().json()["name"] == "user 1"


def test_terminated_connections_fail_no_request(service, postgres):
    for key in range(1, 20):
        assert name_of(service, key) == f"user {key}"
        postgres.execute("""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                            WHERE application_name = 'dimserve' AND datname = current_database()""")


def test_a_store_known_to_hang_is_not_waited_for(start_behind, postgres_proxy):
    service = start_behind(deadline="1h")
    with postgres_proxy.hold_replies():
        wait_for_check(service, "store", "down")
        assert service.get(ROW).status == 503
        assert queries(service) == 0


def test_reconnects_back_off(start_behind, redis, redis_proxy, postgres_proxy, start_proxy):
    service = start_behind(redis=redis.url_through(redis_proxy), deadline="100ms")
    nowhere = start_proxy(1)
    nowhere.refuse()
    for proxy in (postgres_proxy, redis_proxy):
        proxy.upstream_port, proxy.accepted = nowhere.port, 0
        proxy.cut()
    keep_asking(service, 2)
    assert 0 < postgres_proxy.accepted < 40
    assert 0 < redis_proxy.accepted < 40
    assert service.get("/health").status == 503


def age_out(service, **conditions):
    """Has memory hold the row, and lets its one second pass without asking for it again."""
    service.wait_for_tier("memory", "dim_user", **conditions)
    keep_asking(service, 1, key=100)


@pytest.mark.parametrize("with_redis", [True, False])
def test_an_aged_row_is_served_as_stale_until_it_is_evicted(
    start_behind, redis, store_away, with_redis
):
    service = start_behind(redis=redis.url if with_redis else None, cache={"ttl": "1s"})
    age_out(service, email="user1@example.com")
    with store_away():
        for answer in (service.get(ROW), service.get("/dim/dim_user?email=user1@example.com")):
            assert (answer.tier, answer.json()["name"]) == ("stale", "user 1")
        assert service.post("/dim/dim_user", [1, 1]).tier == "stale"
        assert service.get(ROW + "&_fresh=true").status == 503
        service.evict("dim_user", id=1)
        assert service.get(ROW).status == 503


def test_a_store_that_hangs_before_a_reading_of_its_tables_gives_stale_rows(
    start_behind, postgres_proxy
):
    service = start_behind(redis=None, cache={"ttl": "1s"})
    service.wait_for_tier("memory", "dim_user", id=1)
    # The next reading is 2 s after the start. One slow probe moves the others to about 1.6 and
    # 2.1 s, so that the reading would be the first to meet the hang.
    with postgres_proxy.hold_replies():
        time.sleep(1.05)
    keep_asking(service, 0.6, key=100)
    with postgres_proxy.hold_replies():
        assert service.get(ROW).tier == "stale"


def test_the_first_lookup_in_a_locked_sqlite_file_gives_a_stale_row(sqlite, start_service):
    sqlite.execute(
        "CREATE TABLE dim_user (id INTEGER PRIMARY KEY); INSERT INTO dim_user VALUES (1)"
    )
    service = start_service(database=sqlite.url, cache={"ttl": "1s"})
    age_out(service, id=1)
    with contextlib.closing(sqlite.connect()) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        assert service.get(ROW).tier == "stale"


def test_a_stale_row_has_its_time_too(start_behind, postgres_proxy):
    service = start_behind(deadline="200ms", cache={"ttl": "1s", "stale_if_error": "500ms"})
    age_out(service, id=1)
    with postgres_proxy.down():
        keep_asking(service, 0.5)
        assert service.get(ROW).status == 503


def test_with_redis_and_the_store_both_away_memory_is_served_as_stale(
    start_behind, redis, postgres_proxy
):
    service = start_behind()
    service.wait_for_tier("memory", "dim_user", id=1)
    with postgres_proxy.down():
        redis.kill()
        service.wait_for_tier("stale", "dim_user", id=1)


def test_an_aged_row_that_another_instance_evicts_is_not_served_as_stale(
    start, start_behind, postgres_proxy
):
    service, other = start_behind(deadline="500ms", cache={"ttl": "1s"}), start()
    age_out(service, id=1)
    other.lookup("dim_user", id=1)
    other.evict("dim_user", id=1)
    keep_asking(service, 1, key=100)
    with postgres_proxy.down():
        assert service.get(ROW).status == 503
