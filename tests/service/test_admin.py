"""Evictions, and who may ask for what."""

import pytest

import sample
from sample import refusal

ADMIN_TOKEN = "admin-secret"
READ_TOKEN = "read-secret"

EVICTIONS = ["/admin/cache", "/admin/cache/dim_city", "/admin/cache/dim_city?id=1"]
READS = ["/dim/dim_city?id=1", "/dim/dim_city/1", "/tables", "/tables/dim_city"]


@pytest.fixture(scope="module")
def unguarded(postgres_server):
    with sample.serve(postgres_server, tables=[sample.STAFF]) as service:
        yield service


@pytest.fixture(scope="module")
def guarded(postgres_server):
    with sample.serve(postgres_server, admin_token=ADMIN_TOKEN, read_token=READ_TOKEN) as service:
        yield service


@pytest.fixture(params=["with redis", "memory only"])
def warm(request, postgres, start_service):
    """A service that has cached cities 1, 7 and 9 and one row of dim_stock, all changed since."""
    postgres.execute(sample.TABLES)
    redis = request.getfixturevalue("redis").url if request.param == "with redis" else None
    service = start_service(database=postgres.url, redis=redis)
    service.wait_for_health("ok")
    for key in (1, 7, 9):
        service.wait_for_tier("memory", "dim_city", id=key)
    service.wait_for_tier("memory", "dim_stock", shop=2, sku="a")
    postgres.execute("UPDATE dim_city SET name = 'new'; UPDATE dim_stock SET amount = 0")
    return service


def renewed(service):
    """Which of the rows that `warm` cached now show their change."""
    cities = [key for key in (1, 7, 9) if service.row("dim_city", id=key)["name"] == "new"]
    return cities + ["stock"] * (service.row("dim_stock", shop=2, sku="a")["amount"] == 0)


class TestEvictions:
    def test_a_key_evicts_its_row_alone_however_it_is_spelled(self, warm):
        assert renewed(warm) == []
        response = warm.delete("/admin/cache/DIM_CITY?ID=007")
        assert (response.status, response.json()) == (200, {"evicted": 1})
        assert renewed(warm) == [7]
        assert warm.evict("dim_stock", sku="a", shop=2) == 1
        assert renewed(warm) == [7, "stock"]

    def test_a_table_is_evicted_alone(self, warm):
        assert warm.evict("dim_city") == 3
        assert renewed(warm) == [1, 7, 9]

    def test_everything_is_evicted(self, warm):
        assert warm.evict() == 4
        assert warm.evict() == 0
        assert renewed(warm) == [1, 7, 9, "stock"]

    def test_other_conditions_evict_every_row_that_matches(self, warm):
        assert warm.evict("dim_city", country="PT") == 2
        assert renewed(warm) == [7, 9]

    def test_other_conditions_evict_their_own_lookup(self, warm, postgres):
        warm.wait_for_tier("memory", "dim_city", country="PT")
        warm.wait_for_tier("memory", "dim_city", country="ES")
        postgres.execute("INSERT INTO dim_city VALUES (4, 'Faro', 'PT'), (5, 'Vigo', 'ES')")
        for country, key in [("PT", 4), ("ES", 5)]:
            warm.evict("dim_city", country=country)
            assert warm.row("dim_city", country=country)["id"] == key

    def test_a_cached_miss_is_evicted(self, warm, postgres):
        warm.wait_for_tier("memory", "dim_city", id=4)
        postgres.execute("INSERT INTO dim_city VALUES (4, 'Faro')")
        assert warm.row("dim_city", id=4) is None
        assert warm.evict("dim_city", id=4) == 1
        assert warm.row("dim_city", id=4)["name"] == "Faro"

    @pytest.mark.parametrize(
        "path", ["dim_city?id=404", "dim_city?id=1.5", "dim_keyless", "dim_keyless?word=one"]
    )
    def test_evicting_what_is_not_cached_counts_nothing(self, unguarded, path):
        assert unguarded.delete(f"/admin/cache/{path}").json() == {"evicted": 0}

    @pytest.mark.parametrize(
        ("path", "expected"),
        [
            ("/dim_nothing", (404, "unknown_table")),
            ("/unlisted", (404, "unknown_table")),
            ("/dim_city?nope=1", (400, "unknown_column")),
            ("/dim_city?id=one", (400, "invalid_value")),
            ("/dim_city?id=1&id=2", (400, "bad_request")),
            ("/dim_staff?name=first", (400, "scan_refused")),
            ("/dim_city/1", (404, "not_found")),
            ("?id=1", (400, "bad_request")),
        ],
    )
    def test_a_mistaken_eviction_evicts_nothing(self, unguarded, path, expected):
        unguarded.wait_for_tier("memory", "dim_city", id=1)
        assert refusal(unguarded.delete(f"/admin/cache{path}")) == expected
        assert unguarded.tier("dim_city", id=1) == "memory"

    def test_an_eviction_that_redis_missed_is_a_503(self, service, redis):
        redis.stop()
        for path in ("/admin/cache/dim_user?id=1", "/admin/cache/dim_user", "/admin/cache"):
            response = service.delete(path)
            assert refusal(response) == (503, "unavailable")
            assert response.headers["Retry-After"]


class TestTokens:
    @pytest.mark.parametrize("path", EVICTIONS)
    def test_the_admin_token_evicts(self, guarded, path):
        assert guarded.delete(path, token=ADMIN_TOKEN).status == 200

    @pytest.mark.parametrize(
        "authorization",
        [
            None,
            "Bearer",
            ADMIN_TOKEN,
            f"Basic {ADMIN_TOKEN}",
            f"Bearer {READ_TOKEN}",
            f"Bearer {ADMIN_TOKEN[:-1]}",
            f"Bearer {ADMIN_TOKEN}x",
            f"Bearer {ADMIN_TOKEN.upper()}",
        ],
    )
    def test_nothing_else_does(self, guarded, authorization):
        guarded.wait_for_tier("memory", "dim_city", id=1)
        for path in EVICTIONS:
            response = guarded.delete(path, headers={"Authorization": authorization})
            assert refusal(response) == (401, "unauthorized")
            assert response.headers["WWW-Authenticate"].startswith("Bearer")
        assert guarded.tier("dim_city", id=1) == "memory"

    def test_the_scheme_may_be_in_any_case(self, guarded):
        headers = {"authorization": f"bearer {ADMIN_TOKEN}"}
        assert guarded.delete("/admin/cache", headers=headers).status == 200

    @pytest.mark.parametrize("path", READS)
    def test_reading_takes_either_token(self, guarded, path):
        assert guarded.get(path, token=READ_TOKEN).status == 200
        assert guarded.get(path, token=ADMIN_TOKEN).status == 200
        assert refusal(guarded.get(path, token="wrong")) == (401, "unauthorized")
        assert refusal(guarded.get(path)) == (401, "unauthorized")
        assert guarded.head(path).status == 401

    def test_a_post_needs_the_token_too(self, guarded):
        assert refusal(guarded.post("/dim/dim_city", [1])) == (401, "unauthorized")
        assert guarded.post("/dim/dim_city", [1], token=READ_TOKEN).json() == [sample.BEIJING]

    def test_no_name_is_confirmed_without_a_token(self, guarded):
        for path in ("/dim/dim_nothing/1", "/dim/dim_city?nope=1", "/tables/dim_nothing"):
            assert guarded.get(path).status == 401
        assert guarded.delete("/admin/cache/dim_nothing").status == 401

    @pytest.mark.parametrize(
        "path", ["/health", "/health/live", "/health/ready", "/metrics", "/openapi.yaml"]
    )
    def test_monitoring_needs_no_token(self, guarded, path):
        response = guarded.get(path)
        assert response.status == 200
        assert "-secret" not in response.text

    def test_no_token_is_repeated_or_logged(self, guarded):
        assert "-secret" not in guarded.delete("/admin/cache", token=READ_TOKEN).text
        assert "-secret" not in guarded.log

    def test_an_admin_token_leaves_reading_open(self, sqlite, start_service):
        service = start_service(database=sqlite.url, admin_token=ADMIN_TOKEN)
        assert service.get("/tables").status == 200
        assert service.delete("/admin/cache").status == 401

    def test_with_the_token_any_origin_and_host_will_do(self, guarded):
        headers = {"Origin": "https://ops.example", "Host": "dim.example"}
        assert guarded.delete("/admin/cache", token=ADMIN_TOKEN, headers=headers).status == 200


class TestWithoutAnAdminToken:
    @pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "[::1]"])
    def test_a_local_request_may_evict(self, unguarded, name):
        host = f"{name}:{unguarded.port}"
        for headers in ({"Host": host}, {"Host": host, "Origin": f"http://{host}"}):
            assert unguarded.delete("/admin/cache", headers=headers).status == 200

    @pytest.mark.parametrize(
        ("header", "value"),
        [
            ("Origin", "https://site.example"),
            ("Origin", "http://localhost.site.example"),
            ("Origin", "null"),
            ("Host", "site.example"),
            ("Host", "localhost.site.example:8080"),
            ("Host", "127.0.0.1.site.example"),
        ],
    )
    def test_a_foreign_origin_or_host_may_read_but_not_evict(self, unguarded, header, value):
        unguarded.wait_for_tier("memory", "dim_city", id=1)
        for path in EVICTIONS:
            assert refusal(unguarded.delete(path, headers={header: value})) == (403, "forbidden")
        assert unguarded.get("/dim/dim_city/1", headers={header: value}).tier == "memory"

    def test_admin_is_closed_unless_listening_on_loopback(self, sqlite, start_service):
        service = start_service(database=sqlite.url, listen="0.0.0.0:0", read_token=READ_TOKEN)
        for token in (None, READ_TOKEN):
            response = service.delete("/admin/cache", token=token)
            assert refusal(response) == (403, "forbidden")
            assert "admin_token" in response.error_message
