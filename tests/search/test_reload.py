"""A reload adds, moves and removes an engine's index."""

from changes import insert
from search.shop import TABLE, first, indexes, searches, wait_for_state
from servers import wait_until


def test_an_index_is_used_and_kept_from_the_reload_that_declares_it(shop, start_service):
    shop.build()
    declared = shop.settings()["tables"]
    service = start_service(**shop.settings(tables=None))
    service.reload(tables=declared)
    assert first(service, city="c3") == 3
    assert searches(service) > 0
    service.apply([insert("shop", id=100, city="new", tier=1)])
    assert shop.indexed() == shop.stored()

    service.reload(tables=[{"name": TABLE}])
    assert indexes(service) == []
    with shop.proxy.down():
        service.apply([insert("shop", id=101, city="newer", tier=1)])
        assert first(service, city="newer") == 101
        assert service.get("/health").json()["status"] == "ok"


def test_changes_that_wait_for_an_engine_reach_it_at_its_new_url(shop):
    shop.build()
    service = shop.start()
    moved = {"columns": ["city", "tier"], "engine": shop.index.url}
    with shop.proxy.hold_requests(b"unlucky") as held:
        event = insert("shop", id=100, city="unlucky", tier=1)
        writer = service.in_background(service.post_changes, event)
        held.wait_for_one()
        with shop.proxy.down():
            assert writer.join().status == 503
            service.reload(tables=shop.settings(table={"indexes": [moved]})["tables"])
            wait_for_state(service, "ready")
            wait_until(lambda: first(service, city="unlucky") == 100, "the row to be indexed")
    assert shop.indexed() == shop.stored()
