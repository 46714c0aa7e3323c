"""A primary that Sentinels name."""

import redis as redis_py

from servers import wait_until
from servers.redis_groups import WatchedRedis, is_primary, wait_for_replica

from .users import KEY, name_of, remember, rename, run, wait_for_redis


def test_a_failover_that_leaves_the_old_primary_running_is_followed(watched, postgres, serve):
    service, other = serve(watched.url), serve(watched.url)
    old, new = watched.servers
    remember(service)
    wait_for_replica(old, new)

    def fail_over():
        try:
            return watched.sentinels[-1].sentinel("FAILOVER", watched.NAME)
        except redis_py.ResponseError as refusal:
            assert "NOGOODSLAVE" in str(refusal)
            return False

    wait_until(fail_over, "the Sentinel to know its replica")
    for instance in (service, other):
        instance.wait_for_log(f"primary is now {new.host}:{new.port}")
        instance.wait_for_health("ok")
    assert is_primary(new)
    remember(service)
    assert new.client.exists(KEY)
    rename(postgres, "new")
    assert other.evict("dim_user", id=1) == 1
    wait_until(lambda: name_of(service) == "new")


def test_a_primary_that_was_a_replica_in_between_is_not_believed(watched, postgres, serve):
    """It is still the same run of that server, but its keys came back from another."""
    service = serve(watched.url, cache={"memory": "0"})
    primary, replica = watched.servers
    service.wait_for_tier("redis", "dim_user", id=1)
    wait_for_replica(primary, replica)
    replica.client.replicaof("NO", "ONE")
    rename(postgres, "new")
    assert service.evict("dim_user", id=1) == 1
    primary.client.replicaof(replica.host, replica.port)
    wait_for_redis(service, False)
    wait_for_replica(replica, primary)
    primary.client.replicaof("NO", "ONE")
    wait_for_redis(service, True)
    assert primary.client.exists(KEY)
    assert name_of(service) == "new"


def test_redis_is_used_only_while_most_sentinels_answer(watched, serve):
    service = serve(watched.url)
    first, second, _ = watched.sentinels
    first.kill()
    wait_until(lambda: service.delete("/admin/cache").status == 200)
    remember(service)
    second.kill()
    wait_for_redis(service, False)
    assert name_of(service) == "user 1"
    second.start()
    wait_for_redis(service, True)


def test_logins_and_the_database_number_reach_the_right_servers(cleanup, postgres, serve):
    group = WatchedRedis(password="redis-secret", sentinel_password="sentinel-secret")
    watched = cleanup.enter_context(group).start()
    login = "?sentinel_password=sentinel-secret"
    url = f"{watched.url}/3{login}"
    service = serve(url)
    remember(service)
    assert list(watched.primary.client.info("keyspace")) == ["db3"]
    assert run("verify", postgres, url).returncode == 0
    checked = run("check", postgres, url)
    assert f"primary {watched.primary.host} port {watched.primary.port}\n" in checked.stdout

    said = service.log + checked.stdout
    for wrong, advice in [
        (watched.url, "sentinel_password=PASSWORD"),
        (f"{watched.url}x{login}", "watches no primary of that name"),
        (watched.sentinels[0].url, "begin its URL with redis+sentinel://"),
    ]:
        refused = run("serve", postgres, wrong)
        assert refused.returncode != 0
        assert advice in refused.stderr
        said += refused.stderr
    assert "secret" not in said
