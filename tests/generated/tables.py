"""Tables of random shape, with awkward names."""

from dataclasses import dataclass

from .kinds import KINDS

_TABLE_NAMES = ["plain", "Mixed", "a b", 'q"q', "it's", "a.b", "a:b", "a/b", "*[a]?", "50%", "省份"]
_COLUMN_NAMES = [
    *["id", "name", "Mixed", "UPPER", "select", "order", "key", "value", "1st", "_own", "a b"],
    *['q"q', "it's", "back\\slash", "a.b", "a&b=c", "a+b", "50%", "$1", "?", "名称", "größe", "--"],
]


@dataclass(eq=False)
class Column:
    name: str
    kind_name: str
    values: list  # few, so that rows share them

    @property
    def kind(self):
        return KINDS[self.kind_name]

    def __repr__(self):
        return f"{self.name!r} {self.kind_name}"


@dataclass
class Table:
    name: str
    columns: list
    key: list  # in key order, which is not the table's

    @property
    def others(self):
        return [column for column in self.columns if column not in self.key]

    def draw_key(self, rng):
        return {column: rng.choice(column.values) for column in self.key}

    def draw_others(self, rng):
        return {column: rng.choice([*column.values, None]) for column in self.others}


def _draw_table(rng, name, key_kinds, other_kinds):
    kinds = [*key_kinds, *other_kinds]
    columns = []
    for column_name, kind in zip(rng.sample(_COLUMN_NAMES, len(kinds)), kinds, strict=True):
        count = 8 if len(columns) < len(key_kinds) else 3
        columns.append(Column(column_name, kind, [KINDS[kind].draw(rng) for _ in range(count)]))
    key = columns[: len(key_kinds)]
    rng.shuffle(columns)
    return Table(name, columns, key)


def draw_tables(rng, kinds):
    """A table keyed by each kind that can be a key, and some with keys of several columns.

    Each kind is also some table's plain column.
    """
    comparable = [kind for kind in kinds if KINDS[kind].spellings]
    keys = [[kind] for kind in comparable]
    keys += [["text", "text"], *(rng.choices(comparable, k=width) for width in (2, 2, 3, 4))]
    return [
        _draw_table(
            rng,
            f"dim_{number}{rng.choice(_TABLE_NAMES)}",
            key,
            [kinds[number % len(kinds)], rng.choice(comparable), *rng.sample(kinds, 3)],
        )
        for number, key in enumerate(keys)
    ]
