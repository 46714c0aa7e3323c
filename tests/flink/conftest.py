import pytest

from servers.flink import FlinkServer


@pytest.fixture(scope="session")
def flink_server():
    with FlinkServer() as server:
        yield server.start()


@pytest.fixture
def flink(flink_server):
    """The one cluster. A test's jobs end with it."""
    yield flink_server
    flink_server.cancel_jobs()


@pytest.fixture(params=["sql", "batching"])
def start_join(request, flink):
    """start_join(service, table, **key): either kind of job, given the key's types in Flink.

    A record has the key's columns, and its result is the row, or None for a miss.
    """

    def start(service, table, /, **key):
        if request.param == "batching":
            url = f"{service.url}/dim/{table}?_invalid=miss"
            return flink.start_batching(url, service.read_token)
        definition = service.get(f"/tables/{table}/flink.sql", token=service.read_token).text
        job = flink.start_lookup_join(
            definition.replace("Bearer READ_TOKEN", f"Bearer {service.read_token}"),
            ", ".join(f"`{name}` {type_}" for name, type_ in key.items()),
            f"SELECT d.* FROM s LEFT JOIN {table} FOR SYSTEM_TIME AS OF s.seen AS d ON "
            + " AND ".join(f"d.`{name}` = s.`{name}`" for name in key),
        )
        job.read = lambda row: row if any(v is not None for v in row.values()) else None
        return job

    return start
