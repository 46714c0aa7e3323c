"""What the tests of the engines' own traps share."""

from search.building import IndexCommand
from servers import wait_until
from servers.client import target


class Indexed(IndexCommand):
    """The table dim_t with one index. Scans are off, so every answer is the engine's."""

    def __init__(self, folder, start_service, database, url, columns=("v",), **table):
        index = {"columns": list(columns), "engine": url}
        self.settings = {
            "database": database.url,
            "tables": [{"name": "dim_t", "scans": False, "indexes": [index], **table}],
        }
        super().__init__(folder / "indexed.conf", **self.settings)
        self._start_service = start_service

    def succeed(self, action):
        self.output(action)
        return self

    def serve(self, **conditions):
        """A service that has begun to answer these conditions."""
        service = self._start_service(**self.settings)
        wait_until(lambda: page(service, conditions).status == 200, "the index to be used")
        return service


def page(service, conditions, limit=1000, **more):
    """The Response of the list form, which is never cached."""
    return service.get(target("dim", "dim_t", **conditions, _limit=limit, **more))


def listed(service, column, conditions, limit=1000):
    """That column of every matching row, from as many pages as it takes."""
    values, more = [], {}
    while True:
        response = page(service, conditions, limit, _fields=column, **more)
        assert response.status == 200, response
        values += [row[column] for row in response.json()["rows"]]
        if not response.json()["next"]:
            return values
        more = {"_after": response.json()["next"]}
