"""One node of OpenSearch or Elasticsearch. search.py says how they are used."""

import json
from urllib.parse import quote

from .process import HOST, free_port
from .search import SearchIndex, SearchServer


class OpenSearchIndex(SearchIndex):
    def _call(self, method, path, body=None):
        return self.server.call(method, f"/{self.name}{path}", body)

    def exists(self):
        return self.server.request("GET", f"/{self.name}")[0] == 200

    def create(self):
        self._call("PUT", "")

    def drop(self):
        self._call("DELETE", "?ignore_unavailable=true")

    def documents(self):
        self._call("POST", "/_refresh")
        found = {}
        page = self._call("POST", "/_search?scroll=10s&size=10000&sort=_doc")
        while hits := page["hits"]["hits"]:
            found |= {hit["_id"]: hit["_source"] for hit in hits}
            more = {"scroll": "10s", "scroll_id": page["_scroll_id"]}
            page = self.server.call("POST", "/_search/scroll", more)
        return found

    def put(self, name, fields):
        self._call("PUT", f"/_doc/{quote(name, safe='')}?refresh=true", fields)

    def delete(self, name):
        self._call("DELETE", f"/_doc/{quote(name, safe='')}?refresh=true")


class OpenSearchServer(SearchServer):
    name = scheme = "opensearch"
    index_class = OpenSearchIndex
    health = "/_cluster/health?wait_for_status=yellow&wait_for_no_initializing_shards=true"

    def __init__(self, **options):
        super().__init__(**options)
        settings = {
            "discovery.type": "single-node",
            "network.host": HOST,
            "http.port": self.port,
            "transport.port": free_port(),
            # A nearly full disk would make every index read-only.
            "cluster.routing.allocation.disk.threshold_enabled": False,
        }
        (self.folder / f"{self.name}.yml").write_text(json.dumps(settings))

    def command(self):
        return self.java("OneNode")


class ElasticsearchServer(OpenSearchServer):
    name = scheme = "elasticsearch"
