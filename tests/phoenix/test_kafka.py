"""The whole way: Kafka, Phoenix, Redis and a lookup."""

from changes import flat


def test_flat_events_create_a_table_and_then_change_a_cached_row(phoenix, redis, topic, start):
    service = start(phoenix.url, redis=redis.url, feeds=[topic.feed("flat")])
    table, key = "DIM_MEMBER_INFO", "dim:dim_member_info:7"

    topic.send(flat("insert", table, id="7", name="北京", level="1"))
    topic.wait_until_consumed()
    assert phoenix.query(f"SELECT * FROM {phoenix.name}.{table}") == [("7", "北京", "1")]
    assert service.row(table, id=7) == {"id": "7", "name": "北京", "level": "1"}
    service.wait_for_tier("memory", table, id=7)
    assert b'"level":"1"' in redis.client.get(key)

    topic.send(flat("update", table, id="7", level="2"))
    topic.wait_until_consumed()
    assert redis.client.get(key) is None
    assert service.row(table, id=7) == {"id": "7", "name": "北京", "level": "2"}

    topic.send(flat("delete", table, id="7"))
    topic.wait_until_consumed()
    assert service.row(table, id=7) is None
    assert phoenix.value(f"SELECT count(*) FROM {phoenix.name}.{table}") == 0
