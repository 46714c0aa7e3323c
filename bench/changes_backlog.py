"""A backlog of Maxwell events in Kafka, and the time that a consumer takes over it.

Nothing here knows the store.
"""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator

from confluent_kafka import TopicPartition

from servers import Background, KafkaServer, Topic
from servers.waiting import PATIENCE

from . import dataset
from .options import BenchError

PARTITIONS = 4
ROUTE = {"from": "shop.user", "to": dataset.TABLE}

_POLL_SECONDS = 0.02
_STALL_SECONDS = 60
_SENT_AT_ONCE = 50_000
_group_numbers = itertools.count(1)


def changed_row(key: int) -> bytes:
    return dataset.row(key).replace(b"@mail.", b"@post.")


class Backlog:
    """Changes to a table that starts with `rows` of the dataset: half update one, half add one.

    The keys come in random order and none twice, so batching saves a consumer no write. With
    `first`, the table is the same and the events stop after that many.
    """

    def __init__(self, events: int, first: int | None = None) -> None:
        self.rows = events // 2
        self.keys = dataset.shuffled_keys(events)[:first]

    def messages(self) -> Iterator[tuple[bytes, bytes]]:
        for key in self.keys:
            kind, old = b"insert", b""
            if key <= self.rows:
                kind, old = b"update", b',"old":{"email":"user-%08d@mail.example.com"}' % key
            data = changed_row(key).replace(b"T03:", b" 03:")
            yield (
                b'{"database":"shop","table":"user","pk.id":%d}' % key,
                b'{"database":"shop","table":"user","type":"%s","ts":1704164645,"xid":%d,'
                b'"commit":true,"data":%s%s}' % (kind, key, data, old),
            )

    def publish(self, broker: KafkaServer) -> Topic:
        topic: Topic = broker.create_topic(PARTITIONS)
        messages = self.messages()
        while some := list(itertools.islice(messages, _SENT_AT_ONCE)):
            topic.send_keyed(some)
        return topic

    def check(self, stored: Iterable[bytes]) -> None:
        """Fails unless these, as JSON and in key order, are the rows that the events leave."""
        changed = set(self.keys)
        expected = (
            changed_row(key) if key in changed else dataset.row(key)
            for key in sorted(changed.union(range(1, self.rows + 1)))
        )
        for found, right in itertools.zip_longest(stored, expected):
            if found != right:
                raise BenchError(f"the table has {found!r} where it should have {right!r}")


def commit_rate(topic: Topic, group: str, work: Callable[[list[int]], int] = sum) -> float:
    """Work a second, from the group's next commit until it has no lag.

    `work` says how much lies before these offsets. By default each message counts as one.
    """
    partitions = [TopicPartition(topic.name, number) for number in range(topic.partitions)]
    first: tuple[float, int] | None = None
    total, done, moved_at = work(topic.ends()), work(topic.committed(group)), time.perf_counter()
    # One client throughout: a new one for each look would take CPU from what is measured.
    with topic.server.consumer(group) as client:
        while done < total:
            time.sleep(_POLL_SECONDS)
            offsets = [max(found.offset, 0) for found in client.committed(partitions, PATIENCE)]
            before, done, now = done, work(offsets), time.perf_counter()
            if done > before:
                moved_at, first = now, first or (now, done)
            elif now - moved_at > _STALL_SECONDS:
                raise BenchError(f"the consumer stalled after {done:,} of {total:,} changes")
    if not first or first[1] == total:
        raise BenchError(f"{total:,} changes are too few to time; raise --scale")
    return (total - first[1]) / (moved_at - first[0])


def events_a_second(topic: Topic, start_consumer: Callable[[str], object]) -> float:
    """Has a consumer started in a new group, and returns once that has no lag.

    The clock and the count run from its first commit, which leaves out starting and joining.
    """
    group = f"bench-{next(_group_numbers)}"
    watch = Background(commit_rate, topic, group)
    start_consumer(group)
    return float(watch.join(timeout=None))
