"""The records go through Kafka to ClickHouse, and dimserve is killed on the way.

tests/clickhouse runs this too, with fewer rows.
"""

import itertools
from collections.abc import Iterable, Sequence
from decimal import Decimal

from servers import Dimserve, KafkaServer, wait_until
from servers.clickhouse import ClickHouseDatabase

from .clickhouse_records import COLUMNS, DATABASE, PARKING, PARTITIONS, PAYMENT, Records, Totals

_TIMES = {PARKING: "left_at", PAYMENT: "paid_at"}
_SENT_AT_ONCE = 3000
# So that the killed member is soon missed.
_PROPERTIES = ["session.timeout.ms=3000", "heartbeat.interval.ms=300"]
_PATIENCE = 600


def by_month(rows: Iterable[Iterable[object]]) -> dict[int, Totals]:
    """From a query's rows: the month, and then the members of Totals."""
    texts = (map(str, row) for row in rows)
    return {int(m): Totals(int(count), int(ids), Decimal(total)) for m, count, ids, total in texts}


def stored_totals(database: ClickHouseDatabase, table: str, source: str = "") -> dict[int, Totals]:
    """As Records.totals has them. They come from the table's view unless `source` is given."""
    return by_month(
        database.query(
            f"SELECT toYYYYMM({_TIMES[table]}) AS month, count(), sum(id), toString(sum(amount)) "
            f"FROM {source or f'{table}_current'} GROUP BY month"
        )
    )


class Trial:
    """Start a dimserve with `settings`, pass it to `crash`, and start it again."""

    def __init__(self, records: Records, broker: KafkaServer, database: ClickHouseDatabase) -> None:
        self.records = records
        self.database = database
        self.topic = broker.create_topic(PARTITIONS)
        self.settings = {
            "database": database.url,
            "feeds": [self.topic.feed("canal", properties=_PROPERTIES)],
            "routes": [{"from": f"{DATABASE}.{table}", "to": table} for table in COLUMNS],
        }
        self._unsent = records.messages()
        self._rows_before = [[0] for _ in range(PARTITIONS)]  # each offset of each partition
        self._publish(records.changes // 2)

    def rows_before(self, offsets: Sequence[int]) -> int:
        return sum(rows[offset] for rows, offset in zip(self._rows_before, offsets, strict=True))

    def _publish(self, up_to_row: int) -> None:
        while (missing := up_to_row - self.rows_before([-1] * PARTITIONS)) > 0:
            values: list[list[bytes]] = [[] for _ in range(PARTITIONS)]
            for message in itertools.islice(self._unsent, _SENT_AT_ONCE):
                values[message.partition].append(message.value)
                rows = self._rows_before[message.partition]
                rows.append(rows[-1] + message.rows)
                if (missing := missing - message.rows) <= 0:
                    break
            for partition, some in enumerate(values):
                self.topic.send(*some, partition=partition)

    def _stored_rows(self) -> int:
        parts = "system.parts WHERE active AND database = %s"
        return int(self.database.value(f"SELECT sum(rows) FROM {parts}", [self.database.name]))

    def crash(self, service: Dimserve) -> None:
        """Kills it just after an insert, when that insert's offsets are seldom committed yet.

        Half of the messages are kept back until then, so it cannot have finished, however fast.
        """
        enough = self.records.inserted * 0.4
        wait_until(
            lambda: self._stored_rows() >= enough or not service.running,
            f"{enough:,.0f} rows in ClickHouse",
            timeout=_PATIENCE,
        )
        assert service.running, service.log
        service.kill()
        self._publish(self.records.changes)
