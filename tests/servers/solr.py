"""One node of Solr, alone or as a SolrCloud. search.py says how they are used."""

import shutil
from pathlib import Path

from .process import free_port
from .search import SearchIndex, SearchServer


class SolrCore(SearchIndex):
    def _update(self, body):
        self.server.call("POST", f"/solr/{self.name}/update?softCommit=true", body)

    def exists(self):
        return self.server.request("GET", f"/solr/{self.name}/select?q=*:*&rows=0")[0] == 200

    def create(self, configset="_default"):
        self.server.call("GET", self.server.creation.format(self.name, configset))

    def drop(self):
        if self.exists():
            self.server.call("GET", self.server.removal.format(self.name))

    def documents(self):
        self._update({})
        reply = self.server.call("GET", f"/solr/{self.name}/select?q=*:*&rows=1000000")
        return {
            document["id"]: {
                field: value for field, value in document.items() if field not in _SOLRS_OWN
            }
            for document in reply["response"]["docs"]
        }

    def put(self, name, fields):
        self._update([{**fields, "id": name}])

    def delete(self, name):
        self._update({"delete": {"id": name}})


_SOLRS_OWN = {"id", "_version_", "_root_"}


class SolrServer(SearchServer):
    name = scheme = "solr"
    index_class = SolrCore
    health = "/solr/admin/info/health"
    creation = "/solr/admin/cores?action=CREATE&name={}&configSet={}"
    removal = "/solr/admin/cores?action=UNLOAD&core={}&deleteInstanceDir=true"

    def __init__(self, **options):
        super().__init__(**options)
        self.home = shutil.copytree(Path(__file__).parent / "jvm/solr/home", self.folder / "home")
        self.arguments = [self.home, self.port]
        self.jvm_options += [
            f"-Dsolr.install.dir={self.folder}",
            f"-Dsolr.default.confdir={self.home}/configsets/_default/conf",
        ]

    def command(self):
        return self.java("OneNode", *self.arguments)


class SolrCloudServer(SolrServer):
    creation = "/solr/admin/collections?action=CREATE&name={}&collection.configName={}&numShards=2"
    removal = "/solr/admin/collections?action=DELETE&name={}"

    def __init__(self, **options):
        super().__init__(**options)
        self.arguments.append(free_port())
        self.jvm_options.append("-Dzookeeper.forceSync=no")
