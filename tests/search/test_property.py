"""Random changes, applied and followed, while an index is built and then repaired.

No answer may hold a row that does not match, or lack one that never changed. Once the changes have
settled, every answer must be the store's own.
"""

import itertools
import random
import threading

import pytest

import changes
from search.building import IndexCommand
from servers import Background, target, wait_until

TABLE = "dim_item"
ROWS = 2400  # more than one page of a build
CHANGING = range(100, ROWS + 400, 100)  # some have no row at first
CITIES = ["Oslo", "oslo", "", 'a "b" ${c}\\*', "北京" * 200]
GRADES = [-1, 0, 7]
QUESTIONS = [{"city": city, "grade": grade} for city in CITIES for grade in GRADES]
STEADY = {"city": "steady", "grade": 1234}
LEAST_STEPS = 15


class Writer:
    """Its steps depend on the seed alone, not on what the store holds."""

    def __init__(self, seed, service, postgres):
        self.random = random.Random(seed)
        self.service = service
        self.postgres = postgres
        self.sent = []

    def row(self, id=None):
        return {
            "id": id or self.random.choice(CHANGING),
            "city": self.random.choice([*CITIES, None]),
            "grade": self.random.choice([*GRADES, None]),
        }

    def event(self):
        row = self.row()
        other = self.random.choice([id for id in CHANGING if id != row["id"]])
        choices = [
            changes.insert("item", **row),
            changes.update("item", **row),
            changes.update("item", id=row["id"], grade=row["grade"]),
            changes.delete("item", id=row["id"]),
            changes.move("item", other, **row),
        ]
        return self.random.choice(choices)

    def deliver(self, events):
        response = self.service.post_changes(events)
        assert response.status == 200, response

    def send(self, events):
        self.sent.append(events)
        self.deliver(events)

    def apply(self):
        self.send([self.event() for _ in range(self.random.randint(1, 8))])

    def hand_over(self):
        giver, taker = self.random.sample(CHANGING, 2)
        row = self.row(giver)
        self.send([changes.update("item", **row)])
        self.send([changes.update("item", **r) for r in (row | {"id": taker}, self.row(giver))])

    def replay(self):
        start = self.random.randint(0, len(self.sent))
        for events in self.sent[start : start + 2]:
            self.deliver(events)

    def swap_in_sql(self):
        self.postgres.execute(
            """UPDATE dim_item a SET city = b.city, grade = b.grade FROM dim_item b
               WHERE (a.id, b.id) IN ((%(one)s, %(other)s), (%(other)s, %(one)s))""",
            dict(zip(("one", "other"), self.random.sample(CHANGING, 2), strict=True)),
        )

    def replace_in_sql(self):
        self.postgres.execute("DELETE FROM dim_item WHERE id = %(id)s", self.row())
        self.postgres.execute(
            "INSERT INTO dim_item VALUES (%(id)s, %(city)s, %(grade)s) ON CONFLICT DO NOTHING",
            self.row(),
        )

    def step(self):
        steps = [self.apply, self.hand_over, self.replay, self.swap_in_sql, self.replace_in_sql]
        self.random.choice(steps)()


def ask(service, question, **options):
    return service.get(target("dim", TABLE, **question, **options))


def read_until(stop, service, refusal):
    for question in itertools.cycle([STEADY, *QUESTIONS]):
        for options in ({}, {"_limit": 100}):
            response = ask(service, question, **options)
            if response.status == refusal:
                continue
            assert response.status in (200, 204), response
            found = [response.json()] if response.status == 200 else []
            found = found[0]["rows"] if options else found
            assert all(row | question == row for row in found), (question, response)
            assert question is not STEADY or found == [{"id": 1234} | STEADY], response
        if stop.wait(0.01):
            return


def disagreements(service, postgres):
    for question in QUESTIONS:
        ids = postgres.query(
            "SELECT id FROM dim_item WHERE city = %(city)s AND grade = %(grade)s ORDER BY id",
            question,
        )
        rows = [{"id": id} | question for (id,) in ids]
        listed = ask(service, question, _limit=100)
        if listed.status != 200 or listed.json()["rows"] != rows:
            yield question, rows, listed
        elif (first := service.row(TABLE, **question)) != next(iter(rows), None):
            yield question, rows, first


def change_during_a_build(writer, command, refusal):
    """`refusal` is a status that lookups may get: an index is of no use while it is being made."""
    service = writer.service
    stop = threading.Event()
    reader = service.in_background(read_until, stop, service, refusal)
    try:
        build = Background(command.output, "build")
        for step in itertools.count():
            writer.step()
            if build.done and step >= LEAST_STEPS:
                break
        build.join()
    finally:
        stop.set()
    reader.join()


def assert_settles(service, postgres, command):
    try:
        wait_until(lambda: not any(disagreements(service, postgres)), "the store's own answers")
    except AssertionError:
        assert list(disagreements(service, postgres)) == []
        raise
    command.output("verify")


@pytest.mark.parametrize(("where", "seed"), [("engine", 1), ("engine", 2), ("store", 3)])
def test_answers_settle_to_the_stores_own(
    postgres, redis, engine, start_service, tmp_path, where, seed
):
    postgres.execute(f"""
        CREATE TABLE dim_item (id int PRIMARY KEY, city text, grade int);
        INSERT INTO dim_item SELECT n, 'steady', n FROM generate_series(1, {ROWS}) n;
        UPDATE dim_item SET city = 'Oslo', grade = 7 WHERE id % 100 = 0
    """)
    index = engine.new_index()
    declared = {"columns": ["city", "grade"], "engine": index.url if where == "engine" else "store"}
    # With no scans, each answer is the index's.
    tables = [{"name": TABLE, "scans": False, "indexes": [declared]}]
    settings = {"database": postgres.url, "redis": redis.url, "follow": True, "tables": tables}
    service = start_service(**settings, cache={"miss_ttl": "200ms"}, deadline="20s")
    wait_until(lambda: service.get(f"/tables/{TABLE}").json()["followed"], "following")
    command = IndexCommand(tmp_path / "index.conf", **settings)
    writer = Writer(seed, service, postgres)

    change_during_a_build(writer, command, refusal=503)
    assert_settles(service, postgres, command)

    if where == "engine":
        for id in writer.random.sample(CHANGING, 3):
            index.put(str(id), index.entries()["1"])
    change_during_a_build(writer, command, refusal=None)
    assert_settles(service, postgres, command)
