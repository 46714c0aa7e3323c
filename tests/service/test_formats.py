"""Seeded rows, encoded as each producer would, come back from a lookup with nothing lost."""

import base64
import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pytest

EPOCH = datetime(1970, 1, 1)
LABELS = ["2", "it's", "größe", "x y"]
UNSENT = "__debezium_unavailable_value"


def dumps(value):
    """JSON in which a Decimal is a number with all its digits."""
    marked = json.dumps(value, default=lambda number: f"<number {number:f}>")
    return re.sub(r'"<number ([-.\d]+)>"', r"\1", marked)


def b64(data):
    return base64.b64encode(data).decode()


def unscaled(number):
    digits = int(f"{number:f}".replace(".", ""))
    return b64(digits.to_bytes(digits.bit_length() // 8 + 1, "big", signed=True))


def iso(moment):
    """As dimserve prints it, with no idle zeros."""
    return re.sub(r"(\.\d*?)0+$", r"\1", moment.isoformat())


def sized(rng, low, high):
    """The ends of a range, and numbers of every length within it."""
    return rng.choice([low, high, rng.randint(low, high) >> rng.randrange(high.bit_length())])


def moment(rng, step):
    span = (datetime.max - datetime(1000, 1, 1)) // step
    near = EPOCH + rng.randint(-(10**7), 10**7) * step
    return rng.choice([near, datetime(1000, 1, 1) + rng.randint(0, span) * step])


def text(rng):
    return "".join(rng.choices("aZ0 ,'\"\\\n\t%é中😀", k=rng.randrange(12)))


def same(value):
    return value


@dataclass
class Kind:
    """A source column: its declarations, its values, and what each party makes of one."""

    mysql: str
    postgres: str
    schema: dict
    make: Callable
    maxwell: Callable = same
    canal: Callable = str
    debezium: Callable = same
    served: Callable = same


def named(name, base, **parameters):
    return {"type": base, "name": name, "parameters": parameters}


def timestamp(places, name):
    step = timedelta(microseconds=10 ** (6 - places))
    return Kind(
        f"datetime({places})",
        f"timestamp({places})",
        named(f"io.debezium.time.{name}", "int64"),
        lambda rng: moment(rng, step),
        maxwell=str,
        debezium=lambda value: (value - EPOCH) // step,
        served=iso,
    )


KINDS = {
    "signed": Kind(
        "bigint(20)", "bigint", {"type": "int64"}, lambda rng: sized(rng, -(2**63), 2**63 - 1)
    ),
    "natural": Kind(
        "bigint(20) unsigned",
        "numeric(20,0)",
        {"type": "int64", "parameters": {"__debezium.source.column.type": "BIGINT UNSIGNED"}},
        lambda rng: sized(rng, 0, 2**64 - 1),
        debezium=lambda value: value - (value >> 63 << 64),
    ),
    "amount": Kind(
        "decimal(40,6)",
        "numeric(40,6)",
        named(
            "org.apache.kafka.connect.data.Decimal",
            "bytes",
            **{"scale": "6", "connect.decimal.precision": "40"},
        ),
        lambda rng: Decimal(f"{sized(rng, 1 - 10**40, 10**40 - 1)}e-6"),
        canal="{:f}".format,
        debezium=unscaled,
    ),
    "ratio": Kind(
        "double",
        "double precision",
        {"type": "double"},
        lambda rng: rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300),
    ),
    "words": Kind("varchar(20)", "text", {"type": "string"}, text),
    "bytes": Kind(
        "varbinary(20)",
        "bytea",
        {"type": "bytes"},
        lambda rng: rng.randbytes(rng.randrange(20)),
        maxwell=b64,
        canal=lambda value: value.decode("latin-1"),
        debezium=b64,
        served=b64,
    ),
    "day": Kind(
        "date",
        "date",
        named("io.debezium.time.Date", "int32"),
        lambda rng: moment(rng, timedelta(milliseconds=1)).date(),
        maxwell=str,
        debezium=lambda value: (value - EPOCH.date()).days,
        served=date.isoformat,
    ),
    "clock": Kind(
        "time(6)",
        "time(6)",
        named("io.debezium.time.MicroTime", "int64"),
        lambda rng: moment(rng, timedelta(microseconds=1)).time(),
        maxwell=time.isoformat,
        debezium=lambda value: (datetime.combine(EPOCH, value) - EPOCH) // timedelta.resolution,
        served=iso,
    ),
    "millis": timestamp(3, "Timestamp"),
    "micros": timestamp(6, "MicroTimestamp"),
    "document": Kind(
        "json",
        "jsonb",
        named("io.debezium.data.Json", "string"),
        lambda rng: {"k": [text(rng), None, Decimal(f"{rng.getrandbits(90)}e-3")]},
        canal=dumps,
        debezium=dumps,
    ),
    "label": Kind(
        "enum({})".format(",".join("'{}'".format(label.replace("'", "''")) for label in LABELS)),
        "text",
        named("io.debezium.data.Enum", "string"),
        lambda rng: rng.choice(LABELS),
        canal=lambda value: str(LABELS.index(value) + 1),
    ),
}


def make_rows(seed, count=150):
    rng = random.Random(seed)
    return [
        {name: None if rng.random() < 0.1 else kind.make(rng) for name, kind in KINDS.items()}
        for _ in range(count)
    ]


def spell(row, party):
    return {
        name: None if value is None else getattr(KINDS[name], party)(value)
        for name, value in row.items()
    }


def maxwell(table, key, row):
    data = {"id": key} | spell(row, "maxwell")
    return {"database": "shop", "table": table, "type": "bootstrap-insert", "data": data}


def flat(table, key, row):
    heading = {"type": "insert", "phoenix_tbl_name": table, "pk_col": "id", "cols": ",".join(row)}
    return heading | {"ID": key} | spell(row, "maxwell")


def canal(table, key, row):
    return {
        "database": "shop",
        "table": table,
        "type": "INSERT",
        "mysqlType": {"id": "int"} | {name: kind.mysql for name, kind in KINDS.items()},
        "data": [{"id": str(key)} | spell(row, "canal")],
    }


def debezium_bare(table, key, row):
    source = {"connector": "mysql", "db": "shop", "table": table}
    return {"op": "c", "source": source, "after": {"id": key} | spell(row, "debezium")}


def debezium(table, key, row):
    columns = [{"field": "id", "type": "int32"}]
    columns += [{"field": name} | kind.schema for name, kind in KINDS.items()]
    schema = {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": columns}]}
    return {"schema": schema, "payload": debezium_bare(table, key, row)}


def assert_round_trip(service, encode, table, served_as="served"):
    rows = make_rows(table)
    events = [dumps(encode(table, key, row)) for key, row in enumerate(rows)]
    format = encode.__name__.removesuffix("_bare")
    assert service.apply(events, format, key="id") == (len(rows), 0)
    for key, found in enumerate(service.rows(table, range(len(rows)))):
        expected = {"id": key} | spell(rows[key], served_as)
        if expected["ratio"] is not None:
            expected["ratio"], found["ratio"] = float(expected["ratio"]), float(found["ratio"])
        assert found == expected, events[key]


def test_every_format_fills_a_table_that_is_declared_as_its_source(postgres, start_service):
    encoders = [maxwell, flat, canal, debezium, debezium_bare]
    columns = ", ".join(f'"{name}" {kind.postgres}' for name, kind in KINDS.items())
    for encode in encoders:
        postgres.execute(f"CREATE TABLE dim_{encode.__name__} (id int PRIMARY KEY, {columns})")
    service = start_service(database=postgres.url)
    for encode in encoders:
        assert_round_trip(service, encode, f"dim_{encode.__name__}")


@pytest.mark.parametrize("store", ["postgres", "sqlite"])
def test_a_table_that_events_create_holds_all_that_they_carry(store, request, start_service):
    service = start_service(database=request.getfixturevalue(store).url)
    assert_round_trip(service, canal, "dim_canal")
    assert_round_trip(service, debezium, "dim_debezium")
    # With no types to go by, dates and bytes stay the text that they came as.
    assert_round_trip(service, maxwell, "dim_maxwell", served_as="maxwell")


def test_debezium_without_a_schema_is_refused_where_it_would_be_a_guess(postgres, start_service):
    postgres.execute("""
        CREATE TABLE dim_a (
            id int PRIMARY KEY, at timestamp, price numeric, tags text[], body text);
        INSERT INTO dim_a VALUES (1, NULL, 1, '{}', 'long')
    """)
    service = start_service(database=postgres.url)
    source = {"connector": "postgresql", "db": "shop", "schema": "public", "table": "a"}
    afters = [
        {"at": 1679581805123456, "price": {"scale": 2, "value": "AxY="}},
        {"tags": ['a"b', None], "body": UNSENT},
        {"at": 1679581805123},
        {"price": "AxY="},
    ]
    events = [{"op": "u", "source": source, "after": {"id": 1} | after} for after in afters]

    rejected = service.post_changes(events, "debezium").json()["rejected"]

    assert [reject["index"] for reject in rejected] == [2, 3]
    assert all("schemas.enable=true" in reject["reason"] for reject in rejected)
    assert service.lookup("dim_a", id=1).text == (
        '{"id":1,"at":"2023-03-23T14:30:05.123456","price":7.90,'
        '"tags":["a\\"b",null],"body":"long"}'
    )
