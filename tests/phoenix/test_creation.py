"""Phoenix ruins a table that two clients create at once, so dimserve takes a lock."""

from changes import insert


def locks(phoenix):
    sql = 'SELECT sequence_name FROM SYSTEM."SEQUENCE" WHERE sequence_schema = ?'
    return [name for (name,) in phoenix.query(sql, [phoenix.name])]


def test_the_second_creator_waits_for_the_first(phoenix, start, start_proxy):
    proxies = [start_proxy(phoenix.server.port) for _ in range(2)]
    first, second = (start(phoenix.url_at(proxy.port)) for proxy in proxies)
    with proxies[0].hold_requests(b"CREATE TABLE") as creating:
        calls = [first.in_background(first.apply, insert("raced", id=1, a=1))]
        creating.wait_for_one()
        assert locks(phoenix) == ["DIMSERVE_CREATING_DIM_RACED"]
        with proxies[1].hold_replies(b"ERROR 1200") as refused:
            calls.append(second.in_background(second.apply, insert("raced", id=2, b=2)))
            refused.wait_for_one()
    assert [call.join() for call in calls] == [(1, 0), (1, 0)]
    assert phoenix.query(f"SELECT * FROM {phoenix.name}.dim_raced") == [(1, 1, None), (2, None, 2)]
    assert locks(phoenix) == []


def test_the_lock_of_a_creator_that_died_is_taken_over(phoenix, start):
    phoenix.execute(f"CREATE SEQUENCE {phoenix.name}.dimserve_creating_dim_late")
    service = start(phoenix.url)
    assert service.apply(insert("late", id=1)) == (1, 0)
    assert service.row("dim_late", id=1) == {"id": 1}
    assert locks(phoenix) == []
