"""SIGHUP. The certificate is in test_https.py, and an engine's index in tests/search."""

import pytest

import following
from changes import insert, update
from crowd import crowd
from servers import Response, wait_until
from servers.gateway import make_certificate

WITHOUT_EMAIL = [{"name": "dim_user", "columns": ["id", "name"]}]
OK = "dimserve_settings_reload_ok"
RESTART_NEEDED = "dimserve_settings_restart_needed"


def served(service):
    return [table["name"] for table in service.get("/tables").json()["tables"]]


@pytest.mark.parametrize("with_redis", [True, False])
def test_a_hidden_column_is_gone_from_every_tier(start, redis, with_redis):
    service = start(redis=redis.url if with_redis else "")
    service.wait_for_health("ok")
    service.wait_for_tier("memory", "dim_user", id=1)
    service.wait_for_tier("memory", "dim_user", email="user2@example.com")
    service.row("dim_user", id=3)
    service.reload(tables=WITHOUT_EMAIL)
    assert service.metric("dimserve_cache_entries") == 0
    assert redis.client.keys("dim:dim_user*") == []
    assert service.rows("dim_user", [1, 2, 3]) == [
        {"id": n, "name": f"user {n}"} for n in (1, 2, 3)
    ]
    assert service.get("/dim/dim_user?email=user2@example.com").error_code == "unknown_column"


def test_a_read_in_flight_does_not_bring_a_hidden_column_back(start, postgres, postgres_proxy):
    service = start(database=postgres.url_through(postgres_proxy), deadline="60s")
    with postgres_proxy.hold_replies(b"user1@example.com") as held:
        earlier = service.get_in_background("/dim/dim_user?id=1")
        held.wait_for_one()
        service.reload(tables=WITHOUT_EMAIL)
        later = service.get_in_background("/dim/dim_user?id=1")
    assert earlier.join().status == 200
    assert later.join().json() == service.row("dim_user", id=1) == {"id": 1, "name": "user 1"}


def test_a_table_that_leaves_and_returns_has_no_old_rows(service, postgres):
    postgres.execute("CREATE TABLE other (id int PRIMARY KEY)")
    service.wait_for_tier("memory", "dim_user", id=1)
    service.reload(expose=["other"])
    assert served(service) == ["other"]
    assert service.get("/dim/dim_user/1").error_code == "unknown_table"
    service.apply([update("user", id=1, name="new")])
    service.reload(expose=None)
    assert served(service) == ["dim_user"]
    assert service.row("dim_user", id=1)["name"] == "new"


def test_what_did_not_change_stays_cached_and_a_shorter_ttl_holds(service, postgres):
    service.wait_for_tier("memory", "dim_user", id=1)
    service.reload(tables=[{"name": "dim_user", "scans": False}])
    assert service.tier("dim_user", id=1) == "memory"
    assert service.get("/dim/dim_user?name=a").error_code == "scan_refused"
    following.rename(postgres, "new")
    service.reload(cache={"ttl": "1ms"})
    assert service.row("dim_user", id=1)["name"] == "new"


def test_tokens_change_on_an_open_connection(start):
    service = start(admin_token="admin-1", read_token="read-1")

    def status(sock, request, token):
        headers = f"Host: {service.address}\r\nAuthorization: Bearer {token}"
        sock.sendall(f"{request} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        return Response.read(sock).status

    with service.connect() as sock:
        assert status(sock, "GET /dim/dim_user/1", "read-1") == 200
        service.reload(admin_token="admin-2", read_token="read-2")
        assert [status(sock, "GET /dim/dim_user/1", f"read-{n}") for n in (1, 2)] == [401, 200]
        assert [status(sock, "DELETE /admin/cache", f"admin-{n}") for n in (1, 2)] == [401, 200]
        assert "read_token is no longer set" in service.reload(read_token=None)
        assert status(sock, "GET /dim/dim_user/1", "none") == 200
    assert "admin-2" not in service.log


def test_the_next_event_takes_the_new_route(start):
    service = start(routes=[{"from": "shop.thing", "to": "dim_old"}])
    service.apply([insert("thing", id=1)])
    service.reload(routes=[{"from": "shop.thing", "to": "dim_new"}])
    service.apply([insert("thing", id=2)])
    assert service.rows("dim_old", [1, 2]) == [{"id": 1}, None]
    assert service.rows("dim_new", [1, 2]) == [None, {"id": 2}]


def test_following_takes_up_a_new_table_and_a_new_shape(start, postgres):
    postgres.execute("CREATE TABLE city (id int PRIMARY KEY, name text)")
    postgres.execute("INSERT INTO city VALUES (1, 'old')")
    service = start(follow=True)
    following.assert_follows(service, postgres)
    service.reload(tables=[*WITHOUT_EMAIL, {"name": "city"}])
    wait_until(lambda: ("city",) in postgres.query(following.PUBLISHED), "city to be published")
    following.name_once_caught_up(service)
    following.assert_follows(service, postgres, "followed again")
    assert following.cache(service, "city", id=1)["name"] == "old"
    postgres.execute("UPDATE city SET name = 'new'")
    following.wait_for_name(service, "new", "city")


def test_bad_settings_leave_all_the_old_ones(service):
    index = {"columns": ["name"], "engine": "nosuch://127.0.0.1/a"}
    refusals = [
        ({"tabels": []}, 'unknown setting "tabels"; did you mean "tables"?'),
        ({"tables": [{"name": "dim_user", "columns": ["id", "nmae"]}]}, 'did you mean "name"?'),
        ({"tables": [{"name": "dim_user", "indexes": [index]}]}, "an index of dim_user: "),
        (
            {
                "stores": [{"name": "crm", "url": "sqlite:crm.db"}],
                "tables": [{"name": "dim_crm", "store": "crm"}],
            },
            'the store "crm" is new, and using it needs a restart',
        ),
    ]
    assert service.metric(OK) == 1
    for wrong, message in refusals:
        assert message in service.refuse_reload(read_token="new", expose=[], **wrong)
        assert service.row("dim_user", id=1)["email"] == "user1@example.com"
    for unfinished in ("", "# The settings of\n"):
        service.settings_file.write_text(unfinished)
        assert "is empty" in service.hang_up()
    service.settings_file.unlink()
    assert "No such file" in service.hang_up()
    assert service.metric(OK) == 0
    assert service.metric("dimserve_reloads_total", result="refused") == len(refusals) + 3
    service.reload()
    assert service.metric(OK) == 1
    assert "answers again" not in service.log


def test_a_store_that_is_away_stops_only_changes_to_its_tables(start, postgres, postgres_proxy):
    service = start(database=postgres.url_through(postgres_proxy))
    with postgres_proxy.down():
        said = service.refuse_reload(tables=WITHOUT_EMAIL)
        assert 'cannot read the tables of store "default"' in said
        service.reload(read_token="new")
        assert service.get("/tables").status == 401


def test_a_change_that_needs_a_restart_is_named_and_not_applied(start, redis, sqlite, tmp_path):
    sqlite.execute("CREATE TABLE dim_b (id int PRIMARY KEY); INSERT INTO dim_b VALUES (1)")
    stores = [{"name": "a", "url": "sqlite:a.db"}, {"name": "b", "url": sqlite.url}]
    service = start(stores=stores, arguments=["--threads", "1"])
    first = dict(service.settings)
    certificate, key = make_certificate(tmp_path, "unused")
    said = service.reload(
        listen="127.0.0.1:1",
        threads=3,
        deadline="3s",
        cache={"prefix": "other:"},
        stores=stores[::-1],
        tls={"certificate": certificate, "key": key},
        tables=[{"name": "dim_b", "store": "b"}],
    )
    named = sorted(said.split("`")[1::2])
    assert named == ["cache.prefix", "listen", "stores", "tls"]
    assert service.metric(RESTART_NEEDED) == 4
    service.disconnect()
    service.wait_for_tier("memory", "dim_b", id=1)
    assert redis.client.keys("*dim_b*") == [b"dim:dim_b:1"]

    service.settings = first
    assert "restart" not in service.reload()
    assert service.metric(RESTART_NEEDED) == 0


def test_reloads_under_load_fail_no_request_and_hide_at_once(start, tmp_path):
    tls = dict(zip(["certificate", "key"], make_certificate(tmp_path, "own"), strict=True))
    service = start(tls=tls, deadline="20s", admin_token="admin")
    hidden_in = [None]  # the reload that hides the column, from its end until the next begins

    def by_key(n):
        began_in = hidden_in[0]
        rows = service.rows("dim_user", range(1, 2 + n % 20))
        assert rows[0]["id"] == 1
        if began_in is not None and hidden_in[0] == began_in:
            assert not any("email" in row for row in rows)

    def by_name(n):
        assert service.row("dim_user", name=f"user {n % 20 + 1}")["id"] == n % 20 + 1
        service.disconnect()

    def write(n):
        service.apply([update("user", id=50, name=f"name {n}")])
        assert service.row("dim_user", id=50)["name"] == f"name {n}"

    def watch(n):
        for path in ("/tables", "/health", "/metrics", "/tables/dim_user"):
            assert service.get(path).status == 200
        assert service.get("/dim/absent/1").status == 404

    with crowd(service, by_key, by_key, by_name, write, watch):
        for turn in range(6):
            indexes = [{"columns": ["name", "id"][: 1 + turn % 2]}]
            service.reload(tables=[WITHOUT_EMAIL[0] | {"indexes": indexes}], routes=None)
            hidden_in[0] = turn
            for n in range(10):
                by_key(n)
            hidden_in[0] = None
            service.reload(tables=None, routes=[{"from": "shop.user", "to": "dim_user"}])
            assert "email" in service.row("dim_user", id=1)
