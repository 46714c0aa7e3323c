"""A seeded stream of Maxwell events for one table, and the table that a plain replay leaves."""

import json
import random

TABLE = "dim_item"
ROUTE = {"from": "shop.item", "to": TABLE, "key": ["id"]}
PARTITIONS = 6
KEYS = range(12_000)


def _event(kind, data, **more):
    return {"database": "shop", "table": "item", "type": kind, "data": data, **more}


def replay(rows, event):
    data = event["data"]
    before = rows.pop(event.get("old", {}).get("id", data["id"]), {})
    if event["type"] != "delete":
        rows[data["id"]] = before | data


class Stream:
    """Yields (partition, message). `rows` and `bad` are the outcome of all that it has yielded."""

    def __init__(self, seed):
        self.rows = {}
        self.bad = []
        self._random = random.Random(seed)
        self._count = 0
        # No value comes twice, so a lost or misplaced event cannot go unseen.
        self._values = {
            "name": lambda: f"it's 第{self._count}号",
            "stock": lambda: 2**53 + self._count,
            "shelf": lambda: self._random.choice((None, self._count)),
        }

    def add_column(self):
        self._values["note"] = lambda: f"note {self._count}"

    def events(self, count, bad=0):
        spoiled = set(self._random.sample(range(count), bad))
        for position in range(count):
            self._count += 1
            key = self._random.choice(KEYS)
            if position in spoiled:
                message = self._bad_message()
                self.bad.append(message)
            else:
                event = self._change(key)
                replay(self.rows, event)
                message = json.dumps(event, ensure_ascii=False)
            yield key % PARTITIONS, message

    def _data(self, key, columns):
        return {"id": key} | {column: self._values[column]() for column in columns}

    def _change(self, key):
        if key not in self.rows:
            return _event("insert", self._data(key, self._values))
        chance = self._random.random()
        if chance < 0.15:
            return _event("delete", self.rows[key])
        other = self._random.choice(KEYS[key % PARTITIONS :: PARTITIONS])
        if chance < 0.45 and other not in self.rows:
            # With the whole row: once the old one is gone, a replay has no other source for it.
            row = dict.fromkeys(self._values) | self.rows[key] | {"id": other}
            return _event("update", row, old={"id": key})
        sent = self._random.sample(list(self._values), self._random.randint(1, len(self._values)))
        return _event("update", self._data(key, sent))

    def _bad_message(self):
        """For a key that no other event has, so that no retry finds its row changed."""
        row = self._data(KEYS.stop + self._count, self._values)
        kinds = [
            json.dumps(_event("insert", row))[:-9],
            json.dumps(_event("insert", row | {"stock": "plenty"})),
            json.dumps(_event("insert", row | {"id": None})),
            # Only the store can tell, in the middle of a batch: see the table's constraint.
            json.dumps(_event("insert", row | {"stock": -1})),
        ]
        return kinds[len(self.bad) % len(kinds)]
