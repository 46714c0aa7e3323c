"""A reload adds and removes an engine's index."""

from changes import insert
from search.shop import TABLE, first, indexes, searches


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
