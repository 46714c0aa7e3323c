"""What is particular to Phoenix. The conformance tests share this HBase, in another schema."""

import pytest

from servers.kerberos import KerberosServer
from servers.phoenix_odd import OddQueryServers


@pytest.fixture(scope="package")
def query_server(open_store):
    return open_store("phoenix").database.server


@pytest.fixture
def phoenix(query_server):
    """An empty schema."""
    return query_server.create_database()


@pytest.fixture(scope="package")
def items(query_server):
    """A schema with DIM_ITEM (ID, KIND, NAME): ids 1 to 250, of the kind "stocked", "item 1"."""
    database = query_server.create_database()
    table = database.table("DIM_ITEM")
    database.execute(f"CREATE TABLE {table} (id BIGINT PRIMARY KEY, kind VARCHAR, name VARCHAR)")
    rows = [(n, f"item {n}") for n in range(1, 251)]
    database.execute_many(f"UPSERT INTO {table} VALUES (?, 'stocked', ?)", rows)
    return database


@pytest.fixture(scope="package")
def kerberos():
    with KerberosServer() as server:
        yield server.start()


@pytest.fixture(scope="package")
def odd(query_server, kerberos):
    with OddQueryServers(query_server.hbase, kerberos) as servers:
        yield servers.start()


@pytest.fixture
def start(start_service):
    """start(url, **settings): a dimserve that has reached the store, and is patient with it."""

    def start(url, **settings):
        service = start_service(database=url, deadline="20s", **settings)
        service.wait_for_health("ok")
        return service

    return start
