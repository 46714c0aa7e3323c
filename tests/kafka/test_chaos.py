"""200,000 events reach the table and the caches intact, whatever fails on the way.

They come in waves, each with one fault. All is compared after every wave, since later events would
paper over a lost write or a missed eviction.
"""

import contextlib
import re
import time

import pytest
from chaos_events import TABLE, Stream
from chaos_site import Flow, Site, differences, served

from servers import run_dimserve, wait_until

EVENTS = 200_000
BAD_EVENTS_A_WAVE = 2
SEED = 1
DEL = b"$3\r\nDEL\r\n"


def assert_the_feed_pauses(site, flow):
    """Nothing that is sent from now on is committed, while both instances see the outage."""
    sent_before = flow.sent
    flow.send(1 / 4)
    for service in site.services:
        wait_until(lambda s=service: s.get("/health").json()["status"] != "ok", "ill health")
    # Long enough for several attempts, which must neither commit nor reject.
    until = time.monotonic() + 1
    while time.monotonic() < until:
        assert site.committed() <= sent_before < flow.sent
        time.sleep(0.1)


def kill_at_any_moment(site, flow):
    for service in site.services:
        flow.send(1 / 3)
        site.wait_for_progress()
        service.kill()
        service.start()


def kill_during_a_write(site, flow):
    with site.writes_blocked(flow):
        site.services[0].kill()
    site.wait_for_members(1)
    site.services[0].start()


def kill_before_the_eviction(site, flow, victims=(1,)):
    def strike():
        """Lets the evictions go if, by chance, they would have removed nothing that is stale."""
        with contextlib.ExitStack() as stack:
            holds = [stack.enter_context(site.proxies[n].hold_requests(DEL)) for n in victims]
            flow.send(1 / 4)
            for hold in holds:
                hold.wait_for_one()
            if not all(site.stale_in_redis(hold.caught[0]) for hold in holds):
                return False
            for n in victims:
                site.services[n].kill()
                site.proxies[n].cut()
        return True

    wait_until(strike, "the store to be ahead of Redis")
    for n in victims:
        site.services[n].start()


def kill_both_before_the_eviction(site, flow):
    """No process is left that knows which keys are due."""
    kill_before_the_eviction(site, flow, victims=(0, 1))


def kill_before_the_commit(site, flow):
    with site.proxies[0].hold_replies(to=DEL) as held:
        flow.send(1 / 2)
        held.wait_for_one()
        site.services[0].kill()
    site.services[0].start()


def rebalance(site, flow):
    flow.send(1 / 3)
    site.services[1].stop()
    site.wait_for_members(1)
    site.wait_for_progress()
    site.services[1].start()
    flow.send(1 / 2)
    site.wait_for_members(2)


def expulsion(site, flow):
    """A member that hung with a batch in hand must not write it over its successor's rows."""
    with contextlib.ExitStack() as hung:
        with site.writes_blocked(flow):
            hung.enter_context(site.services[0].paused())
            site.database.execute(
                "SELECT pg_terminate_backend(pid, 30000) FROM pg_locks WHERE NOT granted"
            )
        site.wait_for_members(1)
        flow.send(9 / 10)
        site.wait_for_commit(flow.sent)
    site.wait_for_members(2)


def broker_crash(site, flow):
    """One instance has stored a batch whose offsets it can no longer commit."""
    with site.proxies[0].hold_replies(to=DEL) as held:
        flow.send(1 / 2)
        held.wait_for_one()
        assert site.committed() < flow.sent
        site.kafka.kill()
    site.kafka.start()


def store_crash(site, flow):
    with site.writes_blocked(flow):
        site.database.server.kill()
    assert_the_feed_pauses(site, flow)
    site.database.server.start()


def redis_out_of_reach(site, flow):
    """It comes back with all the rows that it held."""
    with site.proxies[0].down(), site.proxies[1].down():
        assert_the_feed_pauses(site, flow)
        assert site.redis.client.dbsize() > 1000


def redis_crash(site, flow):
    """It comes back from a snapshot, with rows that have been evicted since."""
    site.redis.client.save()
    flow.send(1 / 4)
    site.wait_for_commit(flow.sent)
    site.redis.kill()
    assert_the_feed_pauses(site, flow)
    site.redis.start()


FAULTS = [
    kill_during_a_write,
    kill_before_the_eviction,
    rebalance,
    store_crash,
    kill_both_before_the_eviction,
    kill_at_any_moment,
    redis_out_of_reach,
    broker_crash,
    expulsion,
    kill_before_the_commit,
    redis_crash,
]
FIRST_WITH_THE_NEW_COLUMN = kill_at_any_moment
WAVE = EVENTS // (len(FAULTS) + 1)


def assert_all_is_applied(site, stream):
    """Its lookups also leave every key cached for the next wave."""
    site.topic.wait_until_consumed(timeout=90)
    wrong = differences(site.stored(), stream.rows)
    assert not wrong, f"{len(wrong)} stored rows differ from the replay: {wrong[:3]}"
    for service in site.services:
        service.wait_for_health("ok")
        # An instance has a second to follow the other's evictions, and five to see a new column.
        until = time.monotonic() + 5
        while wrong := differences(served(service), stream.rows):
            assert time.monotonic() < until, f"{len(wrong)} served rows are stale: {wrong[:3]}"
    rejects = site.services[0].get("/admin/rejects?_limit=1000").json()["rejects"]
    assert sorted(reject["event"] for reject in rejects) == sorted(stream.bad)


def create_the_table(site, stream):
    """Both instances find it missing at once."""
    site.wait_for_members(2)
    with Flow(site.topic, stream.events(EVENTS - WAVE * len(FAULTS))):
        pass
    for service in site.services:
        service.wait_for_table(TABLE)
    assert_all_is_applied(site, stream)
    site.database.execute(f"ALTER TABLE {TABLE} ADD CHECK (stock >= 0)")


@pytest.mark.timeout(600)
def test_no_fault_loses_an_event_or_leaves_a_stale_row(
    kafka, private_postgres, redis, start_proxy, start_service
):
    site = Site(kafka, private_postgres, redis, start_proxy, start_service)
    stream = Stream(SEED)
    create_the_table(site, stream)

    with site.readers() as tiers:
        for fault in FAULTS:
            print(time.strftime("%T"), fault.__name__)
            if fault is FIRST_WITH_THE_NEW_COLUMN:
                stream.add_column()
            site.wait_for_members(2)
            with Flow(site.topic, stream.events(WAVE, BAD_EVENTS_A_WAVE)) as flow:
                site.wait_for_progress()
                fault(site, flow)
                assert flow.unsent, "the events ran out before the fault was over"
            assert_all_is_applied(site, stream)

    assert site.committed() == EVENTS
    assert all(tiers[tier] for tier in ("memory", "redis", "store")), tiers
    verified = run_dimserve("verify", "--database", private_postgres.url, "--redis", redis.url)
    assert verified.returncode == 0, verified.stdout
    compared = re.search(rf"{TABLE}: (\d+) rows .* 0 lasting differences", verified.stdout)
    assert int(compared[1]) > len(stream.rows) / 2, verified.stdout
