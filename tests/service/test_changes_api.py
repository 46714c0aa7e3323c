"""/admin/changes and /admin/rejects as requests: bodies, parameters, limits and outages."""

import itertools
import json

import pytest

import sample
from changes import insert, rejections, update
from servers import wait_until

TOKEN = "admin-secret"
PATH = "/admin/changes?format=maxwell"
_ids = itertools.count(1)


@pytest.fixture(scope="module")
def shared(postgres_server):
    sql = "CREATE TABLE dim_note (id int PRIMARY KEY, note text)"
    with sample.serve(postgres_server, sql, admin_token=TOKEN) as service:
        yield service


def notes(count):
    """Rows that no other test has, and events that insert them."""
    rows = [{"id": next(_ids), "note": '}\n{"], \\'} for _ in range(count)]
    return rows, [insert("note", **row) for row in rows]


def stored(service, rows):
    return service.rows("dim_note", [row["id"] for row in rows])


LAYOUTS = {
    "lines": lambda events: "\n".join(map(json.dumps, events)),
    "windows": lambda events: "\ufeff\r\n" + "".join(f"{json.dumps(e)}\r\n \r\n" for e in events),
    "array": json.dumps,
    "pretty array": lambda events: "\ufeff " + json.dumps(events, indent=2) + "\n",
    "pretty events": lambda events: "\n".join(json.dumps(e, indent=2) for e in events),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_events_and_indexes(shared, layout):
    rows, events = notes(4)
    assert shared.apply(LAYOUTS[layout](events[:1])) == (1, 0)
    body = LAYOUTS[layout]([None, events[1], 7, "text", events[2], [], True, events[3], 1.5, None])
    response = shared.post_changes(body)
    assert list(rejections(response, applied=3)) == [2, 3, 5, 6, 8]
    assert response.json()["skipped"] == 2
    assert stored(shared, rows) == rows


def test_a_broken_line_costs_only_itself(shared):
    broken_lines = [b"{", b'{"data":', b'{"a": "open', b"not json", b"}", b"[1]", b"\xff\x00"]
    for broken in [*broken_lines, b'{"a":' * 100_000]:
        rows, events = notes(2)
        first, second = (json.dumps(event).encode() for event in events)
        body = b"\r\n\r\n".join([broken, first, b"null", broken, second, broken])
        assert list(rejections(shared.post_changes(body), applied=2)) == [0, 3, 5], broken[:20]
        assert stored(shared, rows) == rows


def test_bad_utf8_in_an_array_costs_only_its_event(shared):
    rows, events = notes(1)
    body = json.dumps([insert("note", id=0, note="BAD"), *events]).encode().replace(b"BAD", b"\xff")
    assert list(rejections(shared.post_changes(body), applied=1)) == [0]
    assert stored(shared, rows) == rows


def test_a_broken_document_is_refused_whole(shared):
    rows, events = notes(2)
    one_a_line = "[\n" + ",\n".join(map(json.dumps, events)) + "\n"
    pretty = LAYOUTS["pretty events"](events)
    for body in ["", " \n", "text", json.dumps(events)[:-1], one_a_line, pretty[:-1], pretty + '"']:
        assert sample.refusal(shared.post_changes(body)) == (400, "bad_request"), body
    assert stored(shared, rows) == [None, None]
    assert shared.apply("[]") == shared.apply("[\n]\n") == (0, 0)


def test_wrong_parameters_and_tokens_apply_nothing(shared):
    rows, [event] = notes(1)
    many = ",".join(f"c{n}" for n in range(17))
    wrong = ["", "format=avro", "format=flat&format=maxwell", "format=maxwell&keys=id"]
    wrong += [f"format=maxwell&key={key}" for key in ("", "id,", "id,ID", "i%00d", "%ff", many)]
    for query in wrong:
        response = shared.post(f"/admin/changes?{query}", event, token=TOKEN)
        assert sample.refusal(response) == (400, "bad_request"), query
    assert sample.refusal(shared.post(PATH, event)) == (401, "unauthorized")
    assert shared.get(PATH, token=TOKEN).headers["Allow"] == "POST"
    assert stored(shared, rows) == [None]


def test_too_many_events_are_refused_before_any_is_applied(shared):
    rows, [event] = notes(1)
    response = shared.post_changes(json.dumps(event) + "\n0" * 500_000 + "\n")
    assert sample.refusal(response) == (413, "too_large")
    assert stored(shared, rows) == [None]


def test_indexes_count_on_through_a_long_request(shared):
    rows, events = notes(2)
    response = shared.post_changes([events[0], *[None] * 9000, "{", events[1]])
    assert list(rejections(response, applied=2)) == [9001]
    assert stored(shared, rows) == rows


def test_a_rejected_request_leaves_no_reject(shared):
    rejections(shared.post_changes(insert("note", id="one")), applied=0)
    assert shared.get("/admin/rejects", token=TOKEN).json() == {"rejects": [], "next": None}
    retried = shared.post("/admin/rejects/retry", token=TOKEN)
    assert retried.json() == {"applied": 0, "skipped": 0, "rejected": 0}
    for name in ("1", "%00%ff'"):
        response = shared.delete(f"/admin/rejects/{name}", token=TOKEN)
        assert sample.refusal(response) == (404, "not_found")
    for query in ("_limit=0", "_limit=1001", "limit=1", "_after=%00"):
        response = shared.get(f"/admin/rejects?{query}", token=TOKEN)
        assert sample.refusal(response) == (400, "bad_request")
    assert shared.post("/admin/rejects/retry?id=1", token=TOKEN).status == 400
    assert shared.delete("/admin/rejects/retry", token=TOKEN).headers["Allow"] == "POST"
    assert shared.get("/admin/rejects").status == 401


def test_redis_away_is_a_503_and_the_same_request_then_succeeds(service, redis_proxy):
    service.wait_for_tier("memory", "dim_user", id=1)
    events = [update("user", id=1, name="new"), insert("other", id=1)]
    with redis_proxy.down():
        response = service.post_changes(events)
        assert sample.refusal(response) == (503, "unavailable")
        assert response.headers["Retry-After"]
    wait_until(lambda: service.post_changes(events).status == 200, "the outage to end")
    assert service.row("dim_user", id=1)["name"] == "new"
    assert service.row("dim_other", id=1) == {"id": 1}


def test_requests_that_wait_for_the_store_hold_up_no_eviction(postgres, start):
    service = start(deadline="30s")
    waiting = "SELECT count(DISTINCT pid) FROM pg_locks WHERE NOT granted AND pid IN "
    waiting += "(SELECT pid FROM pg_stat_activity WHERE datname = current_database())"
    with postgres.connect(autocommit=False) as holder:
        holder.execute("SELECT FROM dim_user FOR UPDATE")
        calls = [
            service.in_background(service.apply, update("user", id=n, name="new"))
            for n in range(1, 21)
        ]
        wait_until(lambda: service.metric("dimserve_connections") > len(calls), "all to arrive")
        wait_until(lambda: postgres.value(waiting) >= 2, "two to reach the store")
        assert service.row("dim_user", id=50)["name"] == "user 50"
        assert service.evict("dim_user", id=50) == 1
        assert postgres.value(waiting) == 2
        assert not any(call.done for call in calls)
    assert [call.join() for call in calls] == [(1, 0)] * len(calls)
    assert postgres.value("SELECT count(*) FROM dim_user WHERE name = 'new'") == len(calls)
