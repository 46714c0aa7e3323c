"""Where events go: `routes`, `route_table`, flat events, and tables that were there before."""

import contextlib

import pytest

import servers
from changes import canal, delete, flat, insert, move, rejections, truncate, update

TABLES = """
    CREATE TABLE dim_flat (id int PRIMARY KEY, name text);
    CREATE TABLE dim_watched (id int PRIMARY KEY, name text);
    INSERT INTO dim_watched VALUES (1, 'old'), (2, 'old');
    CREATE TABLE dim_strict (
        id int PRIMARY KEY, name text NOT NULL, n int DEFAULT 5 CHECK (n > 0), code text UNIQUE);
    CREATE TABLE dim_indexed (id int PRIMARY KEY, city text, zone int, note text);
    CREATE INDEX by_place ON dim_indexed (city, zone);
    CREATE TABLE "dim_Cased" ("Id" int PRIMARY KEY, "Name" text);
    CREATE VIEW dim_view AS SELECT count(*) AS id FROM dim_flat;
    CREATE TABLE staff (id int PRIMARY KEY, name text, salary int);
    CREATE TABLE loose (code text, n int);
    CREATE TABLE private (id int PRIMARY KEY, name text);
    CREATE TABLE dimserve_own (id int PRIMARY KEY, name text);
    CREATE TABLE routing (
        tbl_db text, tbl_name text, phoenix_tbl_name text, pk_col text, cols text);
    INSERT INTO routing VALUES
        ('legacy', 'brand', 'dim_trademark', 'code', 'name, size'),
        ('shop', 'user', 'dim_overruled', 'id', 'name');
"""

LISTED = [
    {"name": "dim_staff", "source": "staff", "columns": ["id", "name"]},
    {"name": "dim_loose", "source": "loose", "key": ["code"]},
    {"name": "dim_report", "store": "reports"},
]

ROUTES = [
    {"from": "shop.user", "to": "dim_customer"},
    {"from": "shop.user*", "to": "dim_second"},
    {"from": "crm_*.t_*", "to": "dim_crm_*_now"},
    {"from": "*.everywhere", "to": "dim_merged"},
    {"from": "erp.*"},
    {"from": "shop.narrow", "columns": ["name", "absent"]},
    {"from": "shop.archive", "to": "archive"},
    {"from": "shop.figures", "to": "figures", "store": "reports"},
    {"from": "watched.*", "to": "dim_*", "action": "evict", "truncate": True},
    {"from": "any.*", "to": "*"},
]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """A second store."""
    path = tmp_path_factory.mktemp("routes") / "reports.db"
    with contextlib.closing(servers.SqliteDatabase(path)) as database:
        yield database


@pytest.fixture(scope="module", params=["postgres", "sqlite"])
def database(request, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        if request.param == "sqlite":
            database = servers.SqliteDatabase(tmp_path_factory.mktemp("routes") / "routes.db")
            stack.callback(database.close)
        else:
            server = request.getfixturevalue("postgres_server")
            database = server.create_database()
            stack.callback(server.drop_database, database)
        database.execute(TABLES)
        yield database


@pytest.fixture(scope="module")
def service(database, reports):
    reports.execute("DROP TABLE IF EXISTS figures; DROP TABLE IF EXISTS dim_report")
    with servers.RedisServer() as redis:
        service = servers.Dimserve(
            database=database.url,
            redis=redis.start().url,
            expose=["dim*"],
            stores=[{"name": "reports", "url": reports.url}],
            tables=LISTED,
            routes=ROUTES,
            route_table="routing",
            cache={"miss_ttl": "1h"},
        )
        with service:
            yield service.start()


def is_served(service, table):
    return service.get(servers.target("tables", table)).status == 200


def test_an_event_takes_the_first_route_that_matches(service):
    targets = {
        "shop.user": "dim_customer",
        "SHOP.User": "dim_customer",
        "shop.users": "dim_second",
        "crm_eu.t_lead": "dim_crm_lead_now",
        "crm_us.t_lead": "dim_crm_lead_now",
        "erp.everywhere": "dim_merged",
        "erp.part": "dim_part",
        "erp.dim_part": "dim_part",
        "unrouted.user": "dim_user",
    }
    service.apply([insert(source, id=n) for n, source in enumerate(targets)])
    for table in set(targets.values()):
        expected = [{"id": n} if to == table else None for n, to in enumerate(targets.values())]
        assert service.rows(table, range(len(targets))) == expected, table
    assert not is_served(service, "dim_overruled")


def test_a_routes_columns_and_the_key_are_all_that_is_written(service, database):
    service.apply([insert("narrow", id=1, NAME="a", secret="s"), move("narrow", 1, id=2, secret=1)])
    assert database.query("SELECT * FROM dim_narrow") == [(2, "a")]


def test_a_target_is_written_but_served_only_if_exposed_or_listed(service, database, reports):
    assert service.apply([insert(name, id=1) for name in ("archive", "figures", "report")]) == (
        3,
        0,
    )
    assert database.query("SELECT * FROM archive") == [(1,)]
    assert reports.query("SELECT * FROM figures") == [(1,)]
    assert reports.query("SELECT * FROM dim_report") == [(1,)]
    assert not is_served(service, "archive")
    assert not is_served(service, "figures")
    assert service.row("dim_report", id=1) == {"id": 1}


def test_a_listed_table_is_written_at_its_source_and_evicted_under_either_name(service, database):
    assert service.row("dim_staff", id=1) is None
    service.apply(insert("staff", id=1, name="a", salary=100))
    assert database.query("SELECT * FROM staff") == [(1, "a", 100)]
    assert service.row("dim_staff", id=1) == {"id": 1, "name": "a"}
    service.apply(update("any.staff", id=1, name="b"))
    assert service.row("dim_staff", id=1) == {"id": 1, "name": "b"}


def test_a_listed_key_serves_a_table_without_a_primary_key(service, database):
    service.apply([insert("loose", code="a", n=1), insert("loose", code="b", n=1)])
    assert service.row("dim_loose", code="a")["n"] == 1
    service.apply([update("loose", code="a", n=2), delete("loose", code="b")])
    assert database.query("SELECT * FROM loose") == [("a", 2)]
    assert service.row("dim_loose", code="a")["n"] == 2


def test_an_evicting_route_evicts_and_writes_nothing(service, database):
    for key in (1, 2, 3):
        service.wait_for_tier("memory", "dim_watched", id=key)
    database.execute(
        "UPDATE dim_watched SET name = 'new'; UPDATE dim_watched SET id = 3 WHERE id = 2"
    )
    events = [
        update("watched.watched", id=1, name="event", extra=1),
        delete("watched.watched", id=1),
    ]
    service.apply([*events, move("watched.watched", 2, id=3), insert("watched.missing", id=1)])
    expected = [{"id": 1, "name": "new"}, None, {"id": 3, "name": "new"}]
    assert service.rows("dim_watched", [1, 2, 3]) == expected

    database.execute("UPDATE dim_watched SET name = 'newer'")
    service.apply(truncate("watched.watched"), "canal")
    assert service.row("dim_watched", id=1)["name"] == "newer"
    assert database.query("SELECT * FROM dim_watched ORDER BY id") == [(1, "newer"), (3, "newer")]
    assert not is_served(service, "dim_missing")


def test_the_route_table_needs_no_key(service):
    brand = {"id": 1, "code": "c", "name": "n", "size": 2, "secret": "s"}
    service.apply(insert("legacy.brand", **brand))
    assert service.get("/dim/dim_trademark/c").json() == {"code": "c", "name": "n", "size": 2}


def test_a_flat_event_reaches_only_a_served_table(service, database):
    refused = ["private", "staff", "routing", "dimserve_own", "dimserve_rejects", "not_exposed"]
    events = [flat("insert", table, id=9, name="x") for table in [*refused, "Dim_Flat"]]
    reasons = rejections(service.post_changes(events, "flat"), applied=1)
    assert list(reasons) == list(range(len(refused)))
    assert service.row("dim_flat", id=9) == {"id": 9, "name": "x"}
    for table in ("private", "staff", "dimserve_own"):
        assert database.query(f"SELECT * FROM {table} WHERE id = 9") == []


def test_no_route_leads_into_dimserves_own_tables(service, database):
    events = [insert(f"any.{name}", id=1) for name in ("dimserve_own", "DIMSERVE_rejects")]
    assert list(rejections(service.post_changes(events), applied=0)) == [0, 1]
    assert database.query("SELECT * FROM dimserve_own") == []


def test_names_match_whatever_their_letter_case(service, database):
    service.apply([insert("cased", id=1, name="a"), update("CASED", ID=1, NAME="b")])
    assert database.query('SELECT * FROM "dim_Cased"') == [(1, "b")]


def test_a_lookup_by_an_index_does_not_lag_behind_a_change(service):
    def found():
        places = [{"city": "a"}, {"city": "b"}, {"city": "b", "zone": 1}]
        return [row and row["id"] for row in service.rows("dim_indexed", places)]

    assert found() == [None, None, None]
    for event, expected in [
        (insert("indexed", id=5, city="a", zone=1), [5, None, None]),
        (update("indexed", id=5, city="b"), [None, 5, 5]),
        (insert("indexed", id=3, city="b", zone=2), [None, 3, 5]),
        (move("indexed", 5, id=1), [None, 1, 1]),
        (delete("indexed", id=1), [None, 3, None]),
    ]:
        service.apply(event)
        assert found() == expected, event


def test_a_table_that_is_altered_meanwhile_is_taken_as_it_is(service, database):
    service.apply(insert("shifting", id=1, a=1, b=1))
    database.execute("ALTER TABLE dim_shifting DROP COLUMN a")
    service.apply(insert("shifting", id=2, a=2, b=2))
    assert service.row("dim_shifting", id=2) == {"id": 2, "a": 2, "b": 2}


def test_a_view_that_cannot_be_written_rejects_its_events(service):
    events = [insert("view", id=1), insert("view", id=1, more=1), delete("view", id=1)]
    response = service.post_changes([*events, insert("beside", id=1)])
    assert list(rejections(response, applied=1)) == [0, 1, 2]


def test_a_dot_in_an_events_table_names_no_schema(service, database):
    for name in ("public.private", "main.private"):
        service.apply(insert("any.x", id=1) | {"table": name})
        assert database.query(f'SELECT * FROM "{name}"') == [(1,)]
    assert database.query("SELECT * FROM private") == []


def test_what_the_store_refuses_costs_only_its_event(service, database):
    good = [insert("strict", id=n, name="good", code=str(n)) for n in range(1, 6)]
    bad = [
        insert("strict", id=11, name=None),
        insert("strict", id=12, n=1),
        update("strict", id=1, name="bad", n=-1),
        insert("strict", id=14, name="bad", code="1"),
        move("strict", 2, id=15, name="bad", n=0),
    ]
    events = [event for two in zip(good, bad, strict=True) for event in two]
    assert list(rejections(service.post_changes(events), applied=5)) == [1, 3, 5, 7, 9]
    everything = "SELECT id, name, n FROM dim_strict ORDER BY id"
    assert database.query(everything) == [(n, "good", 5) for n in range(1, 6)]

    # A NOT NULL column that is not sent keeps its value like any other.
    rows = [{"id": 1, "n": 7}, {"id": 2, "n": 0}, {"id": 3, "n": 7}]
    events = [canal("UPDATE", "strict", rows), canal("UPDATE", "strict", [{"id": 5, "n": 9}])]
    assert list(rejections(service.post_changes(events, "canal"), applied=1)) == [0]
    assert database.query(everything) == [*((n, "good", 5) for n in range(1, 5)), (5, "good", 9)]
