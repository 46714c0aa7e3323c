"""The consistency checker, through a resharding and through failovers."""

import itertools
import time

import pytest

from consistency.deployment import Deployment
from consistency.faults import endure_without
from consistency.test_promises import EVERYTHING
from consistency.trial import run_trial
from servers import wait_until
from servers.redis_groups import RedisCluster, WatchedRedis, is_primary, wait_for_replica

_RESHARDING = 6.0
_REPORT = "dim:!dimserve/followed/dimserve"


def resharding(deployment):
    """The slots in use move to a new node and on, each lingering at every stage of its move."""
    cluster = deployment.redis
    cluster.add_node()
    targets = itertools.cycle(reversed(cluster.nodes))
    ends = time.monotonic() + _RESHARDING
    while time.monotonic() < ends:
        target = next(targets)
        others = [node for node in cluster.nodes if node is not target]
        keys = {key.decode() for node in others for key in node.client.keys()[:12]} | {_REPORT}
        moves = {k: cluster.begin_move(k, target) for k in keys if cluster.owner(k) is not target}
        time.sleep(0.3)
        for key, source in moves.items():
            cluster.move_keys(key, source, target)
        time.sleep(0.3)
        for key in moves:
            cluster.end_move(key, target)
    for instance in deployment.instances:
        assert instance.metric("dimserve_redis_redirects_total") > 0


def _fail_over(deployment, primary, replica):
    """The replica misses the last second's evictions, and so holds outdated rows."""
    wait_for_replica(primary, replica)
    primary.client.execute_command("ACL", "SETUSER", "default", "-psync", "-sync")
    primary.client.client_kill_filter(_type="replica")
    time.sleep(1)
    assert replica.client.dbsize() > 0
    primary.kill()
    endure_without(deployment, "dimserve_redis_up")
    wait_until(lambda: is_primary(replica), "the replica to be promoted")


def cluster_failover(deployment):
    cluster = deployment.redis
    primary = cluster.owner(_REPORT)
    _fail_over(deployment, primary, cluster.add_node(replica_of=primary))


def sentinel_failover(deployment):
    _fail_over(deployment, *deployment.redis.servers)


@pytest.mark.parametrize(
    ("group", "fault"),
    [
        (RedisCluster, resharding),
        (RedisCluster, cluster_failover),
        (WatchedRedis, sentinel_failover),
    ],
)
def test_every_answer_keeps_the_promises(cleanup, tmp_path, group, fault):
    deployment = Deployment(cleanup, seed=1, redis_group=group)
    outcome = run_trial(deployment, fault, tmp_path, seed=1, lookups=0)
    print(dict(outcome.counts))
    assert not outcome.violations, "\n".join(outcome.examples)
    assert outcome.store_was_away or outcome.counts["failed"] <= outcome.counts["requests"] // 100
    assert not EVERYTHING - outcome.exercised
