"""dimserve_rejects, where a feed keeps in the default store what it cannot apply."""

import base64

from confluent_kafka import TopicPartition

from changes import insert, maxwell
from servers import wait_until

GARBAGE = 110  # more than a page


def listed(service, query=""):
    response = service.get(f"/admin/rejects{query}")
    assert response.status == 200, response
    return response.json()


def wait_for_waiting(service, count):
    wait_until(lambda: service.metric("dimserve_feed_rejects") == count, f"{count} rejects")


def test_a_reject_is_kept_whole_and_once_until_applied_or_deleted(store, kafka, topic, start):
    service = start(feeds=[topic.feed("maxwell")], routes=[{"from": "shop.*"}])
    assert listed(service) == {"rejects": [], "next": None}
    service.apply(insert("fed", id=1, n=1))

    noise, key = bytes(range(256)) * 4000, b"\xff\x00key"
    keyless = [maxwell("insert", "mended", {"id": n, "n": n}, key=None) for n in (1, 2)]
    topic.send(noise, key=key)
    topic.send(insert("fed", id=2, n="many"), *keyless, *["{"] * GARBAGE, insert("fed", id=3, n=3))
    topic.wait_until_consumed()
    assert service.values("dim_fed", "n", [1, 2, 3]) == {1: 1, 3: 3}
    count = GARBAGE + 4
    wait_for_waiting(service, count)
    assert service.metric("dimserve_feed_events_total", result="rejected") == count

    page = listed(service)
    garbage, refused = page["rejects"][:2]
    assert base64.b64decode(garbage["event_base64"]) == noise
    assert base64.b64decode(garbage["key_base64"]) == key
    assert refused["event"].encode() == topic.messages()[1][1]
    assert "many" in refused["reason"]
    assert refused["rejected_at"].endswith("Z")
    origin = [refused[name] for name in ("group", "topic", "partition", "offset", "format", "key")]
    assert origin == [topic.group, topic.name, 0, 1, "maxwell", None]
    rest = listed(service, f"?_after={page['next']}")
    assert [reject["offset"] for reject in page["rejects"] + rest["rejects"]] == [*range(count)]
    assert rest["next"] is None

    service.stop()
    with kafka.consumer(topic.group) as consumer:
        consumer.commit(offsets=[TopicPartition(topic.name, 0, 0)], asynchronous=False)
    service.start()
    topic.wait_until_consumed()
    assert store.count("dimserve_rejects") == count

    assert service.delete(f"/admin/rejects/{garbage['id']}").status == 200
    assert service.delete(f"/admin/rejects/{garbage['id']}").status == 404
    wait_for_waiting(service, count - 1)
    service.stop()

    mended = start(routes=[{"from": "shop.*", "key": ["id"]}])
    outcome = mended.post("/admin/rejects/retry").json()
    assert outcome == {"applied": 2, "skipped": 0, "rejected": count - 3}
    assert mended.values("dim_mended", "n", [1, 2]) == {1: 1, 2: 2}
    assert store.count("dimserve_rejects") == count - 3
