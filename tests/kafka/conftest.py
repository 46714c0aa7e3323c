"""Fixtures for the tests that need a Kafka broker. servers.kafka describes what they return.

def test_an_event_arrives(topic, postgres, start_service):
    service = start_service(database=postgres.url, feeds=[topic.feed("maxwell")], routes=[...])
    topic.send({"database": "shop", "table": "user", "type": "insert", "data": {"id": 1}})
    topic.wait_until_consumed()
"""

import pytest

import servers


@pytest.fixture(scope="session")
def kafka_server():
    with servers.KafkaServer() as server:
        yield server


@pytest.fixture
def kafka(kafka_server):
    """The broker of one worker's tests, since one takes seconds to start.

    A test may stop, kill, restart and pause it: the next finds it running.
    """
    if kafka_server.running:
        kafka_server.resume()
        return kafka_server
    return kafka_server.start()


@pytest.fixture
def topic(kafka):
    """An empty topic of one partition. kafka.create_topic(partitions) gives others."""
    return kafka.create_topic()
