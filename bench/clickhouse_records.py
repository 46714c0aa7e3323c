"""A year of a car park company's records, as Canal's messages and as plain rows.

Rows come in blocks of 100. Each block is one of a few hundred patterns with its own ids and day put
in, so ten million rows take seconds to make and are never held at once. A block is inserted; later
a tenth of it is updated and a fiftieth deleted.
"""

import functools
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import NamedTuple

DATABASE = "garage"
PARKING, PAYMENT = "parking_record", "payment_record"
COLUMNS = {
    PARKING: {
        "id": "bigint(20)",
        "lot": "int(11)",
        "plate": "varchar(16)",
        "entered_at": "datetime",
        "left_at": "datetime",
        "amount": "decimal(10,2)",
    },
    PAYMENT: {
        "id": "bigint(20)",
        "parking_id": "bigint(20)",
        "plate": "varchar(16)",
        "method": "varchar(16)",
        "paid_at": "datetime",
        "amount": "decimal(10,2)",
    },
}
PARTITIONS = 6

_BLOCK = 100
_PATTERNS = 251
# In a pattern, these stand for the block's number and its day.
_NUMBER, _DAY = "@", "#"
_JDBC_TYPES = {"bigint": -5, "int": 4, "varchar": 12, "datetime": 93, "decimal": 3}
_KINDS = ["INSERT", "UPDATE", "DELETE"]

Row = dict[str, str]


class Totals(NamedTuple):
    rows: int
    ids: int
    amount: Decimal


@dataclass(frozen=True)
class Message:
    partition: int
    rows: int
    value: bytes


def _moment(seconds: int) -> str:
    return f"{_DAY} {seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _amount(draw: random.Random) -> str:
    return str(Decimal(draw.randrange(50, 9000)).scaleb(-2))


def _row(table: str, place: int, draw: random.Random) -> Row:
    key, entered = f"{_NUMBER}{place:02}", draw.randrange(16 * 3600)
    left = _moment(entered + draw.randrange(8 * 3600))
    values = {
        "id": key,
        "parking_id": key,
        "lot": str(draw.randrange(1, 200)),
        "plate": f"{draw.choice('京沪粤川')}{draw.choice('ABCDEF')}{draw.randrange(100_000):05}",
        "method": draw.choice(["card", "cash", "phone"]),
        "entered_at": _moment(entered),
        "left_at": left,
        "paid_at": left,
        "amount": _amount(draw),
    }
    return {column: values[column] for column in COLUMNS[table]}


def _canal(table: str, kind: str, rows: list[Row], old: list[Row] | None) -> str:
    types = COLUMNS[table]
    message = {
        "data": rows,
        "database": DATABASE,
        "es": 1735689600000,
        "id": 1,
        "isDdl": False,
        "mysqlType": types,
        "old": old,
        "pkNames": ["id"],
        "sql": "",
        "sqlType": {name: _JDBC_TYPES[type.partition("(")[0]] for name, type in types.items()},
        "table": table,
        "ts": 1735689600000,
        "type": kind,
    }
    return json.dumps(message, ensure_ascii=False, separators=(",", ":"))


def _json_line(table: str, kind: str, row: Row) -> str:
    members = [
        f'"{name}":"{value}"'
        if COLUMNS[table][name].startswith(("varchar", "datetime"))
        else f'"{name}":{value}'
        for name, value in row.items()
        if kind != "DELETE" or name == "id"
    ]
    marks = f'"_version":{_KINDS.index(kind) + 1},"_deleted":{kind == "DELETE":d}'
    return f"{{{','.join(members)},{marks}}}\n"


class _Pattern:
    def __init__(self, table: str, seed: int) -> None:
        draw = random.Random(f"{table} {seed}")
        inserted = [_row(table, place, draw) for place in range(_BLOCK)]
        *changed, spare = draw.sample(range(_BLOCK), _BLOCK // 10 + 1)
        current = dict(enumerate(inserted))
        updated = [inserted[place] | {"amount": _amount(draw)} for place in changed]
        current |= zip(changed, updated, strict=True)
        deleted = [current.pop(changed[0]), current.pop(spare)]
        old = {"UPDATE": [{"amount": inserted[place]["amount"]} for place in changed]}

        changes = dict(zip(_KINDS, [inserted, updated, deleted], strict=True))
        self.counts = {kind: len(rows) for kind, rows in changes.items()}
        self.canal = {
            kind: _canal(table, kind, rows, old.get(kind)).encode()
            for kind, rows in changes.items()
        }
        self.json_lines = {
            kind: "".join(_json_line(table, kind, row) for row in rows).encode()
            for kind, rows in changes.items()
        }
        self.remaining = "".join(
            "\t".join(row.values()) + "\n" for row in current.values()
        ).encode()
        amount = sum((Decimal(row["amount"]) for row in current.values()), Decimal())
        self.totals = Totals(len(current), sum(current), amount)


@functools.cache
def _pattern(table: str, seed: int) -> _Pattern:
    return _Pattern(table, seed)


class Records:
    """About `rows` inserts, half to each table, and the updates and deletes that follow them."""

    def __init__(self, rows: int) -> None:
        self._blocks = range(1, rows // len(COLUMNS) // _BLOCK + 1)
        self.inserted = len(self._blocks) * len(COLUMNS) * _BLOCK
        self.changes = sum(pattern.counts[kind] for _, kind, _, pattern in self._history())

    def _day(self, block: int) -> date:
        return date(2025, 1, 1) + timedelta((block - 1) * 365 // len(self._blocks))

    def _fill(self, text: bytes, block: int) -> bytes:
        text = text.replace(_NUMBER.encode(), b"%d" % block)
        return text.replace(_DAY.encode(), self._day(block).isoformat().encode())

    def _patterns(self, table: str) -> Iterator[tuple[int, _Pattern]]:
        return ((block, _pattern(table, block % _PATTERNS)) for block in self._blocks)

    def _history(self) -> Iterator[tuple[str, str, int, _Pattern]]:
        # Weeks pass between a row's changes, so that a consumer cannot merge them in one batch.
        delay = len(self._blocks) // 10
        for now in range(1, len(self._blocks) + 2 * delay + 1):
            for age, kind in enumerate(_KINDS):
                if (block := now - age * delay) in self._blocks:
                    for table in COLUMNS:
                        yield table, kind, block, _pattern(table, block % _PATTERNS)

    def messages(self) -> Iterator[Message]:
        for _, kind, block, pattern in self._history():
            value = self._fill(pattern.canal[kind], block)
            yield Message(block % PARTITIONS, pattern.counts[kind], value)

    def json_lines(self, table: str) -> Iterator[bytes]:
        """A row for each change, with `_version` and `_deleted`."""
        for changed, kind, block, pattern in self._history():
            if changed == table:
                yield self._fill(pattern.json_lines[kind], block)

    def remaining(self, table: str) -> Iterator[bytes]:
        """The rows that all the changes leave, separated by tabs, a block at a time."""
        return (self._fill(pattern.remaining, block) for block, pattern in self._patterns(table))

    def totals(self, table: str) -> dict[int, Totals]:
        """Those of the remaining rows, for each month, as YYYYMM."""
        months: dict[int, Totals] = {}
        for block, pattern in self._patterns(table):
            month = int(f"{self._day(block):%Y%m}")
            before, more = months.get(month, Totals(0, 0, Decimal())), pattern.totals
            months[month] = Totals(
                before.rows + more.rows,
                before.ids + more.ids + more.rows * block * _BLOCK,
                before.amount + more.amount,
            )
        return months
