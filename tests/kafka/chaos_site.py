"""Two instances that share a feed, the servers behind them, and the traffic through them."""

import collections
import contextlib
import http.client
import random
import re
import threading
import time

from chaos_events import KEYS, PARTITIONS, ROUTE, TABLE

from servers import Background, wait_until
from servers.waiting import PATIENCE

# So that a dead member is missed, and a broker that is back is found, within two seconds.
_PROPERTIES = [
    "session.timeout.ms=2000",
    "heartbeat.interval.ms=200",
    "reconnect.backoff.max.ms=500",
    "fetch.wait.max.ms=50",
]
_BATCH = 1000


def without_nulls(row):
    """A row that is older than a column has no value for it, where the table has NULL."""
    return {column: value for column, value in row.items() if value is not None}


def differences(found, expected):
    """Between two dicts of rows by key, as (key, found, expected)."""
    pairs = ((key, found.get(key), expected.get(key)) for key in found.keys() | expected.keys())
    return [
        (key, one, other)
        for key, one, other in pairs
        if without_nulls(one or {}) != without_nulls(other or {})
    ]


def served(service, keys=KEYS):
    """The rows that an instance answers with, by key."""

    def look_up(batch):
        response = service.post(f"/dim/{TABLE}", batch)
        assert response.status in (200, 503), response
        return response.status == 200 and response.json()

    rows = {}
    for start in range(0, len(keys), _BATCH):
        batch = list(keys[start : start + _BATCH])
        answers = wait_until(lambda batch=batch: look_up(batch), "a batch to be answered")
        rows |= {key: row for key, row in zip(batch, answers, strict=True) if row}
    return rows


class Flow:
    """Sends messages in order: a trickle for the length of a `with` block, and then the rest."""

    def __init__(self, topic, messages):
        self._topic = topic
        self._unsent = collections.deque(messages)
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self.sent = sum(topic.ends())  # to the topic, ever

    @property
    def unsent(self):
        return len(self._unsent)

    def send(self, share):
        """Hands a share of what is left to the producer, which keeps it through an outage."""
        producer = self._topic.server.producer
        with self._lock:
            for _ in range(min(self.unsent, max(1, int(self.unsent * share)))):
                partition, message = self._unsent.popleft()
                self.sent += 1
                producer.produce(self._topic.name, message.encode(), partition=partition)
        producer.poll(0)

    def _trickle(self):
        # Ever thinner, so that it outlasts a fault on a slow machine too.
        while not self._ended.wait(0.05):
            self.send(1 / 400)

    def __enter__(self):
        self._sender = Background(self._trickle)
        return self

    def __exit__(self, failure, *_):
        self._ended.set()
        self._sender.join()
        if not failure:
            self.send(1)
            assert self._topic.server.producer.flush(PATIENCE) == 0
            assert sum(self._topic.ends()) == self.sent


class Site:
    """Each instance reaches Redis through a proxy of its own, in `proxies`."""

    def __init__(self, kafka, database, redis, start_proxy, start_service):
        self.kafka = kafka
        self.database = database
        self.redis = redis
        self.topic = kafka.create_topic(PARTITIONS)
        self.proxies = [start_proxy(redis.port) for _ in range(2)]
        self.services = [
            start_service(
                database=database.url,
                redis=redis.url_through(proxy),
                feeds=[self.topic.feed("maxwell", properties=_PROPERTIES)],
                routes=[ROUTE],
                # Only an eviction may end a wrong miss.
                cache={"miss_ttl": "1h"},
            )
            for proxy in self.proxies
        ]

    def committed(self):
        return sum(self.topic.committed())

    def wait_for_progress(self):
        self.wait_for_commit(self.committed() + 1)

    def wait_for_commit(self, count):
        wait_until(lambda: self.committed() >= count, f"{count} events to be committed")

    def wait_for_members(self, count):
        shares = [PARTITIONS // count] * count
        wait_until(lambda: self.kafka.members(self.topic.group) == shares, f"shares of {shares}")

    def stored(self):
        return dict(self.database.query(f"SELECT id, to_json(t) FROM {TABLE} t"))

    def stale_in_redis(self, command):
        """Whether, for a key that this command names, Redis holds a row that the store does not."""
        keys = [int(key) for key in re.findall(rb"dim:%s:(\d+)\r" % TABLE.encode(), command)]
        as_served = f"SELECT id, row_to_json(t)::text FROM {TABLE} t WHERE id = ANY(%s)"
        stored = dict(self.database.query(as_served, [keys]))
        cached = self.redis.client.mget([f"dim:{TABLE}:{key}" for key in keys])
        return any(
            value and b'{"id":' in value and not value.endswith(stored.get(key, "gone").encode())
            for key, value in zip(keys, cached, strict=True)
        )

    @contextlib.contextmanager
    def writes_blocked(self, flow):
        """A `with` block during which both instances are in the middle of writing a batch."""
        waiting = (
            "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = %s::regclass",
            [TABLE],
        )
        with contextlib.closing(self.database.connect(autocommit=False)) as locker:
            locker.execute(f"LOCK TABLE {TABLE} IN EXCLUSIVE MODE")
            flow.send(1 / 2)
            wait_until(lambda: self.database.value(*waiting) >= 2, "both instances to write")
            yield

    @contextlib.contextmanager
    def readers(self):
        """Looks random keys up on both instances. Yields a count of the answers by tier."""
        tiers = collections.Counter()
        ended = threading.Event()

        def read(service, chance):
            while not ended.is_set():
                with contextlib.suppress(OSError, http.client.HTTPException):
                    keys = chance.sample(KEYS, chance.choice((1, 10, 200)))
                    response = service.post(f"/dim/{TABLE}", keys)
                    assert response.status in (200, 503), response
                    tiers[response.tier] += 1
                time.sleep(0.01)
            service.disconnect()

        threads = [Background(read, s, random.Random(n)) for n, s in enumerate(self.services)]
        try:
            yield tiers
        finally:
            ended.set()
            for thread in threads:
                thread.join()
