"""What is particular to ClickHouse. The conformance tests share these servers."""

import pytest


@pytest.fixture(scope="package", params=["clickhouse", "clickhouse-current"])
def server(request, open_store):
    return open_store(request.param).database.server


@pytest.fixture
def clickhouse(server):
    """An empty database."""
    return server.create_database()


@pytest.fixture
def serve(clickhouse, start_service):
    """serve(**settings): a dimserve that has reached `clickhouse`, and is patient with it."""

    def serve(**settings):
        service = start_service(**{"database": clickhouse.url, "deadline": "20s"} | settings)
        service.wait_for_health("ok")
        return service

    return serve
