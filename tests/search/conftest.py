"""The search engine of a run. DIMSERVE_TEST_ENGINE chooses it, and the suites set that.

def test_something(engine, start_service):
    index = engine.new_index()      # servers/search.py says what an index offers
    start_service(tables=[{"name": "t", "indexes": [{"columns": ["a"], "engine": index.url}]}])
"""

import functools
import os

import pytest

from search.indexed import Indexed
from search.shop import Shop
from servers.gateway import Gateway
from servers.opensearch import ElasticsearchServer, OpenSearchServer
from servers.solr import SolrCloudServer, SolrServer

_SERVERS = {
    "opensearch": OpenSearchServer,
    "elasticsearch": ElasticsearchServer,
    "solr": SolrServer,
    "solrcloud": SolrCloudServer,
}


class Engine:
    def __init__(self, server):
        self.server = server
        self.kind = server.scheme

    def new_index(self):
        """A name that nothing has used. Nothing is created."""
        return self.server.new_index()


@pytest.fixture(scope="session")
def engine_server():
    with _SERVERS[os.environ.get("DIMSERVE_TEST_ENGINE", "opensearch")]() as server:
        yield server


@pytest.fixture
def engine(engine_server):
    """A test may pause or stop `.server`, but a start takes seconds: prefer `start_proxy`."""
    if not engine_server.running:
        engine_server.start()
    return Engine(engine_server)


@pytest.fixture
def shop(postgres, engine, start_proxy, start_service, tmp_path):
    proxy = start_proxy(engine.server.port)
    return Shop(postgres, engine.new_index(), proxy, start_service, tmp_path)


@pytest.fixture
def indexed(tmp_path, start_service):
    """indexed(database, url, columns=["v"]): see indexed.py."""
    return functools.partial(Indexed, tmp_path, start_service)


@pytest.fixture
def start_gateway(engine, cleanup):
    """start_gateway(**options): a servers.gateway.Gateway before the engine."""
    return lambda **options: cleanup.enter_context(Gateway(engine.server.port, **options))
