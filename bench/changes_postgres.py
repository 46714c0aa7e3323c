"""Each way of getting a backlog into PostgreSQL, from the same table and checked the same way."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from servers import PostgresServer, RedisServer, Topic
from servers.process import HOST, Server

from . import dataset, machine
from .changes_backlog import ROUTE, Backlog, changed_row, events_a_second
from .figures import require, resident_bytes
from .options import BUILD, Options
from .peers import REDIS_PREFIX
from .service import Service, start, start_service

# The tests' servers do without durability, but what a commit costs is the point here.
_SETTINGS = {
    "fsync": "on",
    "full_page_writes": "on",
    "wal_level": "replica",
    "shared_buffers": "256MB",
    "timezone": "UTC",
}
_BYSTANDER = f"{REDIS_PREFIX}0"
_COLUMNS = list(json.loads(dataset.row(1)))
_ON_CONFLICT = "ON CONFLICT (id) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in _COLUMNS[1:]
)


class RowAtATime(Server):
    name = "row-at-a-time"

    def __init__(self, *arguments: object) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.arguments = arguments

    def command(self) -> list[object]:
        machine.run_on(machine.ALL_CORES, ["ninja", "-C", BUILD, f"bench/{self.name}"], 300)
        return [BUILD / "bench" / self.name, *self.arguments]

    def is_up(self) -> bool:
        return "subscribed" in self.log


class Stage:
    """A PostgreSQL and a Redis. Each contender returns its events a second."""

    def __init__(self, stack: ExitStack, options: Options) -> None:
        self.options = options
        self.redis = start(stack, RedisServer())
        self.database = stack.enter_context(
            start(stack, PostgresServer(**_SETTINGS)).create_database()
        )

    def _service(self, stack: ExitStack, **settings: object) -> Service:
        return start_service(
            stack, self.options, self.database, self.redis, follow=False, **settings
        )

    @contextmanager
    def _table(self, backlog: Backlog) -> Iterator[None]:
        self.database.execute(f"DROP TABLE IF EXISTS {dataset.TABLE}")
        dataset.create(self.database, backlog.rows)
        self.database.execute("CHECKPOINT")
        yield
        rows = self.database.execute(
            f"SELECT convert_to(row_to_json(t)::text, 'UTF8') FROM {dataset.TABLE} t ORDER BY id"
        )
        backlog.check(row for (row,) in rows)

    @contextmanager
    def _cached_table(self, backlog: Backlog) -> Iterator[None]:
        """Every row starts in Redis, and those that change must leave it."""
        client = self.redis.client
        with self._table(backlog):
            client.flushall()
            with ExitStack() as stack:
                self._service(stack, cache={"memory": "0"}).warm()
            require(client.dbsize() >= backlog.rows, "the rows did not reach Redis")
            client.set(_BYSTANDER, "no event has this key")
            yield
        updated = [f"{REDIS_PREFIX}{key}" for key in backlog.keys if key <= backlog.rows]
        require(not client.exists(*updated), "changed rows are still in Redis")
        require(client.exists(_BYSTANDER), "Redis was swept, in place of evicting each row")

    def _feed(self, topic: Topic) -> tuple[float, int]:
        """dimserve's events a second, and its peak resident bytes."""
        with ExitStack() as stack:
            started: list[Service] = []

            def start_consumer(group: str) -> None:
                feeds = [topic.feed("maxwell", group=group)]
                started.append(self._service(stack, feeds=feeds, routes=[ROUTE]))

            return events_a_second(topic, start_consumer), resident_bytes(started[0], peak=True)

    def dimserve(self, backlog: Backlog, topic: Topic) -> float:
        with self._cached_table(backlog):
            return self._feed(topic)[0]

    def dimserve_peak_bytes(self, backlog: Backlog, topic: Topic) -> int:
        self.redis.client.flushall()
        with self._table(backlog):
            return self._feed(topic)[1]

    def row_at_a_time(self, backlog: Backlog, topic: Topic) -> float:
        places = ", ".join(f"${number + 1}" for number in range(len(_COLUMNS)))
        upsert = f"INSERT INTO {dataset.TABLE} VALUES ({places}) {_ON_CONFLICT}"
        rest = [self.database.url, upsert, HOST, self.redis.port, REDIS_PREFIX]
        with self._cached_table(backlog), ExitStack() as stack:
            return events_a_second(
                topic,
                lambda group: start(
                    stack, RowAtATime(topic.server.address, topic.name, group, *rest)
                ),
            )

    def bulk_upsert(self, backlog: Backlog) -> float:
        """One transaction, from text that is ready in memory, with no Kafka and no Redis."""
        rows = (json.loads(changed_row(key)).values() for key in backlog.keys)
        text = "".join("\t".join(map(str, row)) + "\n" for row in rows).encode()
        with self._table(backlog), self.database.connect() as connection:
            began = time.perf_counter()
            with connection.transaction(), connection.cursor() as cursor:
                cursor.execute(f"CREATE TEMPORARY TABLE incoming (LIKE {dataset.TABLE})")
                with cursor.copy("COPY incoming FROM STDIN") as copy:
                    copy.write(text)
                cursor.execute(f"INSERT INTO {dataset.TABLE} TABLE incoming {_ON_CONFLICT}")
            return len(backlog.keys) / (time.perf_counter() - began)
