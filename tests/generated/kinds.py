"""The types of column: awkward and random values of each, their spellings, and their JSON."""

import base64
import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from ipaddress import IPv4Address, ip_address


def _itself(value):
    return value


@dataclass(frozen=True)
class Kind:
    awkward: list
    random: Callable  # of a random.Random
    # The texts by which a request may name a value; None where conditions are not tested.
    spellings: Callable | None
    # What parsing the right JSON for a value gives.
    as_json: Callable = _itself
    # Whether a request's JSON may hold it without quotes.
    bare: bool = False

    def draw(self, rng):
        return rng.choice(self.awkward) if rng.random() < 0.6 else self.random(rng)


def _word_for(number):
    """JSON has no number for these three."""
    return None if Decimal(number).is_finite() else str(Decimal(number))


def _number_json(number):
    return _word_for(number) or number


def _number_spellings(number):
    if word := _word_for(number):
        return [word]
    exact = Decimal(str(number))
    plain = f"{exact:f}"
    sign, digits = ("-", plain[1:]) if plain.startswith("-") else ("", plain)
    return [plain, f"{sign}00{digits}", plain + ("0" if "." in plain else ".0"), f"{exact:e}"]


def _number(awkward, random):
    return Kind(awkward, random, _number_spellings, _number_json, bare=True)


def _integer(bits):
    top = 2 ** (bits - 1)
    awkward = [0, 1, -1, 7, top - 1, -top, min(top - 2, 2**53 + 1)]
    return _number(awkward, lambda rng: rng.randrange(-top, top))


def _decimals(*texts):
    return [Decimal(text) for text in texts]


_TEXTS = [
    *["", " ", "a", "A", "a ", " a", "007", "7", "null", "NULL", "true", ".", ".."],
    *["a_b", "b_c", "c", "_", "%", "%5F", "a%5Fb", "a:b", "*", "[a]", "{a}", "{a,b}"],
    *["a+b", "a b", "a&b=c", "a/b", "a?b#c", "it's", '"', "\\", "\\N", "$1", "'; DROP TABLE t; --"],
    *["line\r\nbreak", "\t\x01\x1f\x7f", "北京", "\U0001f600", "\u00e9", "e\u0301", "\u2028"],
]


def _text(rng, longest=30):
    return "".join(rng.choices("abAB01 _%/\\\"',:é北😀", k=rng.randint(1, longest)))


def _clock(value):
    """As ISO 8601 has it, without idle zeros in the fraction."""
    return value.isoformat(timespec="microseconds").rstrip("0").rstrip(".")


def _date_spellings(day):
    return [day.isoformat(), f"{day:%Y%m%d}", str((day - date(1970, 1, 1)).days)]


def _in_utc(moment):
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _timestamp_spellings(moment):
    utc = _in_utc(moment)
    zones = [timezone(timedelta(minutes=minutes)) for minutes in (480, -210)]
    texts = [_clock(utc), utc.isoformat(" ", "microseconds"), _clock(utc) + "Z"]
    texts += [utc.replace(tzinfo=UTC).astimezone(zone).isoformat() for zone in zones]
    if utc.second == utc.microsecond == 0:
        texts.append(utc.isoformat(timespec="minutes"))
    return texts


_MOMENTS = [
    datetime(1970, 1, 1),
    datetime(1969, 12, 31, 23, 59, 59, 999999),
    datetime(2024, 2, 29, 23, 30),
    datetime(2024, 1, 2, 3, 4, 5, 120000),
    datetime(2038, 1, 19, 3, 14, 8),
    datetime(1900, 1, 1, 0, 0, 10),
]


def _moment(rng):
    return datetime(1800, 1, 1) + timedelta(microseconds=rng.randrange(10**16))


def _base64(data):
    return base64.b64encode(data).decode()


def _document(rng, depth=3):
    if depth and rng.random() < 0.7:
        items = [_document(rng, depth - 1) for _ in range(rng.randrange(4))]
        return items if rng.random() < 0.5 else {rng.choice(_TEXTS): item for item in items}
    return rng.choice([None, True, 2**70, -1, rng.choice(_TEXTS)])


def _array(element, awkward):
    def random(rng):
        return [element.draw(rng) if rng.random() < 0.8 else None for _ in range(rng.randrange(5))]

    return Kind([[], [None], *awkward], random, None)


_TEXT = Kind(_TEXTS, _text, lambda text: [text])

KINDS = {
    "boolean": Kind([True, False], lambda rng: True, lambda v: [str(v).lower()], bare=True),
    "int16": _integer(16),
    "int32": _integer(32),
    "int64": _integer(64),
    "money": _number(
        _decimals("0.00", "19.90", "19.99", "-0.01", "100.00", "9999999999.99"),
        lambda rng: Decimal(rng.randrange(-(10**8), 10**8)).scaleb(-2),
    ),
    "decimal": _number(
        _decimals("0", "1.500", "1e-20", "NaN", "-Infinity", "123456789012345678901234567890.5"),
        lambda rng: Decimal(f"{rng.getrandbits(100)}e{rng.randint(-35, 3)}"),
    ),
    "float32": _number(
        [0.0, 0.1, -1.5, 16777216.0, 3.4e38, 1e-30, math.inf, math.nan],
        lambda rng: float(f"{rng.uniform(-1000, 1000):.6g}"),
    ),
    "float64": _number(
        [0.0, 0.1, 0.1 + 0.2, -2.0, 1e21, 1.7976931348623157e308, 1e-300, math.inf, -math.inf],
        lambda rng: rng.uniform(-1, 1) * 10 ** rng.randint(-20, 20),
    ),
    "text": _TEXT,
    "varchar": _TEXT,
    "char": Kind(
        ["a", " a", "a b", "北京", "123456"],
        lambda rng: _text(rng, 6),
        lambda text: [text, text.rstrip(" "), text + "  "],
    ),
    "uuid": Kind(
        [uuid.UUID(int=0), uuid.UUID(int=2**128 - 1)],
        lambda rng: uuid.UUID(int=rng.getrandbits(128)),
        lambda value: [str(value), str(value).upper()],
        str,
    ),
    "date": Kind(
        [date(9999, 12, 31), *(moment.date() for moment in _MOMENTS)],
        lambda rng: _moment(rng).date(),
        _date_spellings,
        date.isoformat,
        bare=True,
    ),
    "time": Kind(
        [time(12), *(moment.time() for moment in _MOMENTS)],
        lambda rng: _moment(rng).time(),
        lambda value: [_clock(value), value.isoformat("microseconds")],
        _clock,
    ),
    "timestamp": Kind(_MOMENTS, _moment, _timestamp_spellings, _clock),
    "timestamp_tz": Kind(
        [moment.replace(tzinfo=UTC) for moment in _MOMENTS],
        lambda rng: _moment(rng).replace(tzinfo=UTC),
        _timestamp_spellings,
        lambda moment: _clock(_in_utc(moment)) + "Z",
    ),
    "binary": Kind(
        [b"", b"\0", b"\0\xff\x10", b"\xfb\xff\xfe", b"text"],
        lambda rng: rng.randbytes(rng.randint(1, 70)),
        lambda data: [_base64(data)],
        _base64,
    ),
    "json": Kind([{}, [], {"a": [1, {"b": None}]}], lambda rng: [_document(rng)], None),
    "integers": _array(_integer(64), [[[1, 2], [3, None]]]),
    "texts": _array(_TEXT, [["NULL", None, "", "a,b", '"', "\\", "{}"]]),
    "address": Kind(
        [ip_address("192.0.2.1"), ip_address("2001:db8::1")],
        lambda rng: IPv4Address(rng.getrandbits(32)),
        lambda address: [str(address), address.exploded],
        str,
    ),
}
