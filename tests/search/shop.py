"""The table that the tests of lookups and upkeep share, with an engine's index on (city, tier)."""

from servers import run_dimserve, target, wait_until, write_settings

TABLE = "dim_shop"


class Shop:
    """Row n has city "c<n % 10>", tier n % 3 and name "shop <n>". The engine is behind `proxy`."""

    def __init__(self, postgres, index, proxy, start_service, folder):
        self.postgres = postgres
        self.index = index
        self.proxy = proxy
        self._start_service = start_service
        self._folder = folder
        postgres.execute(
            f"CREATE TABLE {TABLE} (id int PRIMARY KEY, city text, tier int, name text)"
        )
        self.fill(1, 60)

    def fill(self, first, last, city="'c' || n % 10"):
        self.postgres.execute(
            f"INSERT INTO {TABLE} SELECT n, {city}, n % 3, 'shop ' || n"
            f" FROM generate_series({first}, {last}) n"
        )

    def settings(self, *, table=None, more_indexes=(), **settings):
        declared = {"columns": ["city", "tier"], "engine": self.index.url_through(self.proxy)}
        listed = {"name": TABLE, "scans": False, "indexes": [declared, *more_indexes]}
        return {
            "database": self.postgres.url,
            "deadline": "20s",
            "cache": {"miss_ttl": "1h"},
            "tables": [listed | (table or {})],
        } | settings

    def run(self, *arguments, input="", **settings):
        path = write_settings(self._folder / "shop.conf", self.settings(**settings))
        return run_dimserve(*arguments, "-c", path, input=input)

    def build(self):
        result = self.run("index", "build", TABLE)
        assert result.returncode == 0, result.stderr

    def start(self, state="ready", **settings):
        service = self._start_service(**self.settings(**settings))
        wait_for_state(service, state)
        return service

    def indexed(self):
        """{id: (city, tier)}, as the engine has it."""
        city, tier = self.index.field("city"), self.index.field("tier")
        return {int(key): (e.get(city), e.get(tier)) for key, e in self.index.entries().items()}

    def stored(self):
        rows = self.postgres.query(f"SELECT id, city, tier::text FROM {TABLE}")
        return {key: (city, tier) for key, city, tier in rows}


def indexes(service):
    return service.get(target("tables", TABLE)).json()["indexes"]


def wait_for_state(service, state):
    def reached():
        return [index["state"] for index in indexes(service) if index["engine"] != "store"]

    wait_until(lambda: reached() == [state], f"the index to be {state}")


def ask(service, **conditions):
    return service.get(target("dim", TABLE, **conditions))


def first(service, **conditions):
    """The id of the answer, or None."""
    row = service.row(TABLE, **conditions)
    return row and row["id"]


def listed(service, limit=1000, **conditions):
    """The ids on all pages."""
    ids, cursor = [], {}
    while True:
        page = service.row(TABLE, **conditions, _limit=limit, **cursor)
        ids += [row["id"] for row in page["rows"]]
        if not page["next"]:
            return ids
        cursor = {"_after": page["next"]}


def scans(service):
    return service.metric("dimserve_scans_total", table=TABLE)


def searches(service):
    return service.metric("dimserve_engine_searches_total", table=TABLE)
