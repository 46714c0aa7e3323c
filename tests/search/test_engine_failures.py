"""What an engine reports inside a 200, and indexes that are missing or not dimserve's."""

import pytest

from changes import insert
from search.indexed import listed, page
from servers import wait_until


@pytest.fixture(autouse=True)
def rows(sqlite):
    sqlite.execute("CREATE TABLE dim_t (id INTEGER PRIMARY KEY, v TEXT, w TEXT)")
    sqlite.execute("INSERT INTO dim_t VALUES (1, 'a', 'x'), (2, 'b', 'y')")


def is_update(target):
    return "/_bulk" in target or "/update" in target


def is_search(target):
    return target.endswith(("search", "select"))


def fail_an_item(target, reply):
    if "/_bulk" in target:
        reply["errors"] = True
        reply["items"][-1] = {"index": {"status": 400, "error": {"reason": "not this one"}}}
    elif "/update" in target:
        reply["responseHeader"]["errors"] = [{"type": "ADD", "id": "3", "message": "not this one"}]


def test_a_call_is_repeated_if_asked_but_one_item_fails_a_put(
    engine, sqlite, indexed, start_gateway
):
    gateway = start_gateway()
    table = indexed(sqlite, engine.new_index().url_through(gateway)).succeed("build")
    service = table.serve(v="a")
    busy = {"error": {"reason": "busy", "msg": "busy"}}
    refusals = [(429, busy), (503, busy)]
    if engine.kind != "solr":
        refusals.append((200, {"errors": True, "items": [{"index": {"status": 429, **busy}}]}))
    gateway.answer = lambda target: refusals.pop() if refusals and is_update(target) else None

    service.apply([insert("dim_t", id=3, v="c")])
    assert refusals == []
    assert listed(service, "id", {"v": "c"}) == [3]

    no_shard = {"docs": [{"error": {"type": "no_shard_available_action_exception"}}]}
    refusals += [(503, busy) if engine.kind == "solr" else (200, no_shard)] * 2
    gateway.answer = lambda target: refusals.pop() if refusals and target.endswith("get") else None
    service.apply([insert("dim_t", id=3, v="d")])
    assert refusals == []

    gateway.edit = fail_an_item
    assert service.post_changes([insert("dim_t", id=3, v="e")]).status == 503
    sqlite.execute("INSERT INTO dim_t VALUES (4, 'd', 'z')")
    result = table.run("build")
    assert result.returncode == 1
    assert "not this one" in result.stderr


def lose_a_shard(reply):
    for answer in reply.get("responses", []):
        answer["_shards"]["failed"] = 1
    reply.get("responseHeader", {})["partialResults"] = True


def run_out_of_time(reply):
    for answer in reply.get("responses", []):
        answer["timed_out"] = True
    reply.get("responseHeader", {})["partialResults"] = "omitted"


def fail_one_search(reply):
    reply.get("responses", [None])[0] = {"status": 500, "error": {"reason": "broken"}}
    if "grouped" in reply:
        del reply["grouped"][next(iter(reply["grouped"]))]


def test_a_partial_result_is_no_answer(engine, sqlite, indexed, start_gateway):
    gateway = start_gateway()
    table = indexed(sqlite, engine.new_index().url_through(gateway)).succeed("build")
    service = table.serve(v="a")

    for spoil in lose_a_shard, run_out_of_time, fail_one_search, dict.clear:
        gateway.edit = lambda target, reply: None
        wait_until(lambda: page(service, {"v": "a"}).status == 200, "the index to be used")
        gateway.edit = lambda target, reply, spoil=spoil: is_search(target) and spoil(reply)
        assert page(service, {"v": "a"}).status == 503, spoil


def test_an_index_that_is_dropped_is_neither_empty_nor_made_again(engine, sqlite, indexed):
    index = engine.new_index()
    service = indexed(sqlite, index.url).succeed("build").serve(v="a")
    index.drop()

    assert page(service, {"v": "a"}).status == 503
    service.apply([insert("dim_t", id=3, v="c")])
    assert not index.exists()


def test_an_index_that_is_emptied_gives_no_answer(engine, sqlite, indexed):
    index = engine.new_index()
    service = indexed(sqlite, index.url).succeed("build").serve(v="a")
    for name in index.documents():
        index.delete(name)

    assert page(service, {"v": "a"}).status == 503


@pytest.mark.parametrize(
    "about_collections",
    [(404, "no such route"), (200, {"responseHeader": {"status": 0}})],
    ids=["from_a_gateway", "for_want_of_a_replica"],
)
def test_a_404_alone_is_not_a_missing_index(
    engine, sqlite, indexed, start_gateway, about_collections
):
    gateway = start_gateway()
    table = indexed(sqlite, engine.new_index().url_through(gateway)).succeed("build")
    service = table.serve(v="a")
    gateway.answer = lambda target: about_collections if "/admin/" in target else (404, "none")

    assert service.post_changes([insert("dim_t", id=3, v="c")]).status == 503


def test_anothers_index_of_the_same_name_is_left_alone(engine, sqlite, indexed, start_service):
    index = engine.new_index()
    index.create()
    index.put("1", {"title_s": "theirs"})
    table = indexed(sqlite, index.url)

    result = table.run("build")
    assert result.returncode == 1
    assert "not dimserve's" in result.stderr
    service = start_service(**table.settings)
    service.apply([insert("dim_t", id=1, v="c")])
    assert page(service, {"v": "c"}).status == 503
    assert index.documents() == {"1": {"title_s": "theirs"}}


def test_an_empty_index_is_taken_and_starts_over_for_other_columns(engine, sqlite, indexed):
    index = engine.new_index()
    index.create()
    indexed(sqlite, index.url).succeed("build")
    table = indexed(sqlite, index.url, ["w"])

    assert "not built" in table.run("verify").stderr
    assert listed(table.succeed("build").serve(w="x"), "id", {"w": "y"}) == [2]
    assert not any(index.field("v") in fields for fields in index.entries().values())
