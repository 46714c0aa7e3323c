"""The faults. Each function breaks a Deployment, asserts that this took effect, and mends it."""

import time

from servers import wait_until

from .network import is_stream
from .oracle import STORE, STREAM_FOLLOWS_WITHIN, Eviction

# Long enough for every promise to fall due while the fault lasts.
_LENGTH = STREAM_FOLLOWS_WITHIN + 1.5
_REPEATS = 6


def _endure(instances, metric, has_struck):
    """Lets the fault last, and requires that each of these instances shows it in the metric."""
    ends = time.monotonic() + _LENGTH
    for instance in instances:
        wait_until(
            lambda i=instance: has_struck(i.metric(metric)), f"the fault to show in {metric}"
        )
    time.sleep(max(0, ends - time.monotonic()))


def endure_without(deployment, metric):
    _endure(deployment.instances, metric, lambda value: value == 0)


def _repeatedly():
    for _ in range(_REPEATS):
        yield
        time.sleep(_LENGTH / _REPEATS)


def nothing(_deployment):
    time.sleep(_LENGTH)


def redis_killed(deployment):
    deployment.redis.kill()
    endure_without(deployment, "dimserve_redis_up")
    deployment.redis.start()


def redis_hung(deployment):
    with deployment.redis.paused():
        endure_without(deployment, "dimserve_redis_up")


def redis_flushed(deployment):
    client = deployment.redis.client
    for _ in _repeatedly():
        wait_until(client.dbsize, "something to flush")
        began = time.monotonic()
        client.flushall()
        deployment.flushes.append(Eviction(None, began, time.monotonic()))


def redis_out_of_memory(deployment):
    client = deployment.redis.client
    client.config_resetstat()
    client.config_set("maxmemory", 1)
    time.sleep(_LENGTH)
    assert "errorstat_OOM" in client.info("errorstats")
    client.config_set("maxmemory", 0)


def redis_restarted_from_an_older_snapshot(deployment):
    redis = deployment.redis
    redis.client.save()
    time.sleep(_LENGTH)
    redis.kill()
    redis.start()
    assert redis.client.info("persistence")["rdb_last_load_keys_loaded"] > 0


def redis_refusing_tracking(deployment):
    client = deployment.redis.client
    client.execute_command("ACL", "SETUSER", "default", "-client|tracking")
    client.client_kill_filter(_type="pubsub")
    endure_without(deployment, "dimserve_redis_tracking")
    assert any(entry["object"] == "client|tracking" for entry in client.acl_log())
    client.execute_command("ACL", "SETUSER", "default", "+@all")


def postgres_restarted(deployment):
    with deployment.outage(STORE):
        deployment.postgres.stop()
        endure_without(deployment, "dimserve_store_up")
        deployment.postgres.start()


def postgres_hung(deployment):
    with deployment.outage(STORE), deployment.postgres.paused():
        endure_without(deployment, "dimserve_store_up")


def postgres_connections_terminated(deployment):
    def terminate():
        return deployment.database.value("""
            SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
            WHERE datname = current_database() AND application_name <> 'tests'
        """)

    for _ in _repeatedly():
        with deployment.outage(STORE):
            wait_until(terminate, "connections to terminate")


def postgres_slot_dropped(deployment):
    """The stream is kept away meanwhile, so that changes are lost with the slot."""
    proxy, database = deployment.store_proxy, deployment.database
    drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active"
    with proxy.hold_requests(only=is_stream):
        proxy.cut(only=is_stream)
        database.execute("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")
        time.sleep(_LENGTH / 4)
        wait_until(lambda: database.query(drop), "the slot to be dropped")
    time.sleep(_LENGTH * 3 / 4)


def _endure_until_another_leads(deployment, absent):
    ends = time.monotonic() + _LENGTH
    others = [instance for instance in deployment.instances if instance is not absent]
    wait_until(lambda: any(i.metric("dimserve_follow_leader") for i in others), "a new leader")
    time.sleep(max(0, ends - time.monotonic()))


def instance_killed(deployment):
    number = deployment.leader()
    leader = deployment.instances[number]
    with deployment.outage(number):
        leader.kill()
        _endure_until_another_leads(deployment, leader)
        leader.start()


def instance_paused(deployment):
    number = deployment.leader()
    leader = deployment.instances[number]
    with deployment.outage(number), leader.paused():
        _endure_until_another_leads(deployment, leader)


def stream_stalled(deployment):
    with deployment.store_proxy.hold_replies(only=is_stream):
        _endure(
            deployment.instances,
            "dimserve_follow_lag_seconds",
            lambda lag: lag > STREAM_FOLLOWS_WITHIN,
        )


FAULTS = [
    instance_paused,
    instance_killed,
    stream_stalled,
    postgres_restarted,
    postgres_hung,
    postgres_connections_terminated,
    postgres_slot_dropped,
    redis_killed,
    redis_hung,
    redis_flushed,
    redis_out_of_memory,
    redis_restarted_from_an_older_snapshot,
    redis_refusing_tracking,
    nothing,
]
WITH_STALE_ANSWERS = (postgres_restarted, postgres_hung)
