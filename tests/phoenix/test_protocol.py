"""Avatica's traps: answers in several frames, and a server that no longer knows its client."""

import pytest

from changes import update
from servers import wait_until

LIST = "/dim/dim_item?kind=stocked&_limit=1000"
ITEMS = [{"ID": n, "KIND": "stocked", "NAME": f"item {n}"} for n in range(1, 251)]


def check_answers(service):
    service.evict()
    assert service.row("dim_item", id=7) == ITEMS[6]
    assert service.row("dim_item", id=999) is None
    assert service.row("dim_item", name="item 250") == ITEMS[-1]
    assert service.rows("dim_item", range(251)) == [None, *ITEMS]
    assert service.get(LIST).json() == {"rows": ITEMS, "next": None}


def test_an_answer_may_have_more_than_a_frame_of_100_rows(items, start):
    check_answers(start(items.url))


def test_an_empty_frame_is_not_the_end_of_an_answer(items, odd, start):
    check_answers(start(items.url_at(odd.hesitant_port)))


@pytest.mark.parametrize("what", ["connections", "statements"])
def test_no_client_notices_that_the_server_forgot(what, items, odd, start, start_proxy):
    forget = getattr(odd, f"forget_{what}")
    proxy = start_proxy(odd.port)
    service = start(items.url_at(proxy.port))
    check_answers(service)
    forget()
    check_answers(service)

    def forgetting_before(request, marker, call, *arguments):
        """Makes the call, and has the server forget just as that request is on its way."""
        proxy.cut()
        with proxy.hold_requests(request, only=lambda c: marker in c.sent, limit=1) as held:
            asked = service.in_background(call, *arguments)
            held.wait_for_one()
            forget()
        return asked.join()

    answer = forgetting_before(b"item 9", b"", service.get, "/dim/dim_item?name=item+9&_fresh=true")
    assert answer.json() == ITEMS[8]

    for key, request in enumerate([b"written", b"$CommitRequest"], 1001):
        event = update("item", id=key, name=f"written despite {what}")
        assert forgetting_before(request, b"written", service.apply, event) == (1, 0)
        sql = f"SELECT name FROM {items.table('DIM_ITEM')} WHERE id = ?"
        assert items.value(sql, [key]) == f"written despite {what}"


def test_an_answer_that_is_forgotten_halfway_is_not_cut_short(items, odd, start, start_proxy):
    proxy = start_proxy(odd.hesitant_port)
    service = start(items.url_at(proxy.port))
    proxy.cut()
    with proxy.hold_requests(b"$FetchRequest", only=lambda c: b"stocked" in c.sent) as held:
        asked = service.get_in_background(LIST)
        held.wait_for_one()
        proxy.upstream_port = odd.port  # as a balancer would, to a server that never saw it
        proxy.cut()
    assert asked.join().json() == {"rows": ITEMS, "next": None}


def test_a_restarted_servers_statement_ids_are_not_taken_for_the_old_ones(
    items, odd, start, start_proxy
):
    proxy = start_proxy(odd.port)
    odd.restart()
    service = start(items.url_at(proxy.port))
    assert service.row("dim_item", id=1) == ITEMS[0]

    with proxy.down():
        odd.kill()
        odd.start()
        # The first ids now name another client's query, which has the same shape.
        table = items.table("DIM_ITEM")
        odd.forget_statements(f"SELECT id, kind, 'wrong' FROM {table} WHERE id = ?")

    wait_until(lambda: service.get("/dim/dim_item?id=2").status != 503, "the store to be back")
    assert service.row("dim_item", id=2) == ITEMS[1]
    check_answers(service)
