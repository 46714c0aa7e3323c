"""The options of a lookup: _fields, _limit and _after, _fresh, _miss and _invalid."""

import pytest

import sample
from sample import BEIJING, BRAGA, FORMS, ask, refusal
from servers import target

CLASHING = """
    CREATE TABLE dim_clash (id int PRIMARY KEY, _limit int, _fields text, _fresh text);
    INSERT INTO dim_clash VALUES (1, 5, 'id', 'no'), (2, 9999, 'other', 'true');
"""


@pytest.fixture(scope="module")
def shared(postgres_server):
    with sample.serve(postgres_server, sample.TABLES + CLASHING, tables=[sample.STAFF]) as service:
        yield service


def pages(service, table, **query):
    """The rows of each page, following `next` to the end."""
    while True:
        response = service.get(target("dim", table, **query))
        assert response.status == 200, response
        page = response.json()
        yield page["rows"]
        if page["next"] is None:
            return
        query["_after"] = page["next"]


def ids(rows):
    return [row["id"] for row in rows]


class TestFields:
    @pytest.mark.parametrize("form", FORMS)
    def test_only_those_columns_come_named_and_ordered_as_in_the_store(self, shared, form):
        assert (
            ask(shared, form, "dim_city", 7, _fields="ZONE,name").text
            == '{"name":"Braga","zone":0}'
        )

    def test_they_apply_to_each_row_of_a_batch(self, shared):
        response = shared.post("/dim/dim_city?_fields=zone", [1, 404, {"name": "Horta"}])
        assert response.json() == [{"zone": 8}, None, {"zone": -1}]

    def test_a_condition_need_not_be_among_them(self, shared):
        assert shared.row("dim_city", id=1, country="CN", _fields="zone") == {"zone": 8}

    def test_the_cache_keeps_the_whole_row(self, shared):
        shared.evict("dim_city")
        shared.wait_for_tier("memory", "dim_city", id=1, _fields="name")
        response = shared.lookup("dim_city", id=1)
        assert (response.json(), response.tier) == (BEIJING, "memory")

    @pytest.mark.parametrize("fields", ["nope", "id,nope", "salary"])
    def test_an_unknown_or_hidden_one_is_refused(self, shared, fields):
        assert refusal(shared.get(f"/dim/dim_staff/1?_fields={fields}")) == (400, "unknown_column")


class TestPages:
    def test_a_page_holds_all_matches_in_key_order(self, shared):
        page = shared.get("/dim/dim_city?country=PT&_limit=10").json()
        assert list(page) == ["rows", "next"]
        assert (ids(page["rows"]), page["rows"][0], page["next"]) == ([7, 9, 10], BRAGA, None)

    @pytest.mark.parametrize("form", FORMS)
    def test_every_form_can_ask_for_one(self, shared, form):
        assert ask(shared, form, "dim_city", 7, _limit=5).json() == {"rows": [BRAGA], "next": None}

    @pytest.mark.parametrize("form", FORMS)
    @pytest.mark.parametrize("key", [404, "1.5", "invalid"])
    def test_an_empty_one_is_still_a_200(self, shared, form, key):
        response = ask(shared, form, "dim_city", key, _limit=5, _miss=404, _invalid="miss")
        assert (response.status, response.json()) == (200, {"rows": [], "next": None})

    @pytest.mark.parametrize(
        ("limit", "expected"), [(1, [[7], [9], [10]]), (2, [[7, 9], [10]]), (3, [[7, 9, 10]])]
    )
    def test_cursors_visit_each_row_once_and_stop_at_the_last(self, shared, limit, expected):
        assert [ids(p) for p in pages(shared, "dim_city", country="PT", _limit=limit)] == expected

    def test_cursors_follow_a_key_of_several_columns_that_the_fields_leave_out(self, shared):
        found = pages(shared, "dim_stock", shop=1, _limit=1, _fields="amount")
        assert [row["amount"] for [row] in found] == [8, 7, 6, 5]
        found = pages(shared, "dim_stock", amount=5, _limit=1)
        assert [(row["shop"], row["sku"]) for [row] in found] == [(1, "z"), (2, "a"), (2, "b")]

    def test_a_page_may_have_a_thousand_rows(self, shared):
        first, second = pages(shared, "dim_many", kind="same", _limit=1000)
        assert (ids(first), ids(second)) == (list(range(1, 1001)), list(range(1001, 1201)))

    def test_a_cursor_alone_gives_a_hundred_rows(self, shared):
        cursor = shared.row("dim_many", kind="same", _limit=1)["next"]
        assert ids(shared.row("dim_many", kind="same", _after=cursor)["rows"]) == [*range(2, 102)]

    def test_a_cursor_outlives_its_row_and_earlier_inserts(self, service, postgres):
        postgres.execute("UPDATE dim_user SET name = 'same' WHERE id <= 4")
        reading = pages(service, "dim_user", name="same", _limit=2)
        assert ids(next(reading)) == [1, 2]
        postgres.execute(
            "DELETE FROM dim_user WHERE id <= 2; INSERT INTO dim_user VALUES (0, 'same')"
        )
        assert [ids(page) for page in reading] == [[3, 4]]

    def test_a_page_needs_a_condition(self, shared):
        assert refusal(shared.get("/dim/dim_city?_limit=5")) == (400, "bad_request")

    def test_a_page_is_no_way_around_scans_being_off(self, shared):
        assert refusal(shared.get("/dim/dim_staff?name=first&_limit=5")) == (400, "scan_refused")

    @pytest.mark.parametrize("option", ["_limit", "_after"])
    def test_a_batch_has_no_pages(self, shared, option):
        value = {"_limit": 1, "_after": shared.row("dim_city", country="PT", _limit=1)["next"]}
        response = shared.post(target("dim", "dim_city", **{option: value[option]}), [1])
        assert refusal(response) == (400, "bad_request")

    def test_the_cursor_of_another_key_is_refused(self, shared):
        cursor = shared.row("dim_stock", shop=1, _limit=1)["next"]
        response = shared.get(target("dim", "dim_city", country="PT", _after=cursor))
        assert refusal(response) == (400, "bad_request")


def test_pages_and_fresh_lookups_read_the_store_whatever_is_cached(service, postgres):
    service.wait_for_tier("memory", "dim_user", id=1)
    postgres.execute("UPDATE dim_user SET name = 'new' WHERE id = 1")
    assert service.row("dim_user", id=1, _fresh="false")["name"] == "user 1"
    responses = [ask(service, form, "dim_user", 1, _fresh="true") for form in FORMS]
    responses.append(service.post("/dim/dim_user?_fresh=true", [1]))
    responses.append(service.get("/dim/dim_user?id=1&_limit=1"))
    for response in responses:
        assert response.tier == "store"
        assert '"name":"new"' in response.text


@pytest.mark.parametrize("conditions", [{"id": 101}, {"name": "late"}], ids=str)
def test_a_fresh_lookup_looks_past_a_cached_miss(service, postgres, conditions):
    service.wait_for_tier("memory", "dim_user", **conditions)
    postgres.execute("INSERT INTO dim_user VALUES (101, 'late')")
    assert service.row("dim_user", **conditions, _fresh="true")["id"] == 101


class TestMiss:
    @pytest.mark.parametrize("form", FORMS)
    def test_a_miss_becomes_a_404_that_names_its_tier(self, shared, form):
        response = ask(shared, form, "dim_city", 404, _miss=404)
        assert refusal(response) == (404, "row_not_found")
        assert response.tier in ("memory", "redis", "store")

    def test_a_row_and_a_batch_are_as_without_it(self, shared):
        assert shared.row("dim_city", id=1, _miss=404) == BEIJING
        response = shared.post("/dim/dim_city?_miss=404", [404])
        assert (response.status, response.json()) == (200, [None])


class TestInvalid:
    @pytest.mark.parametrize(("form", "status"), [("query", 204), ("path", 404), ("post", 204)])
    def test_an_invalid_value_becomes_a_miss(self, shared, form, status):
        response = ask(shared, form, "dim_city", "one", _invalid="miss")
        assert response.status == status
        assert response.tier

    def test_the_rest_of_a_batch_is_answered_and_the_invalid_are_counted(self, shared):
        before = shared.metric("dimserve_invalid_values_total", table="dim_city")
        response = shared.post("/dim/dim_city?_invalid=miss", [1, "one", {"zone": "x"}, 404, 7])
        assert response.json() == [BEIJING, None, None, None, BRAGA]
        assert shared.metric("dimserve_invalid_values_total", table="dim_city") == before + 2

    def test_other_mistakes_are_still_errors(self, shared):
        assert refusal(shared.get("/dim/dim_city?nope=1&_invalid=miss")) == (400, "unknown_column")
        assert refusal(shared.get("/dim/dim_city?id=x&id=y&_invalid=miss")) == (400, "bad_request")


def test_a_column_with_an_options_name_wins(shared):
    assert shared.row("dim_clash", _limit=9999)["id"] == 2
    assert shared.row("dim_clash", _fresh="true")["id"] == 2
    assert list(shared.row("dim_clash", _fields="id")) == ["id", "_limit", "_fields", "_fresh"]
    assert shared.get("/dim/dim_clash?_limit=1&_miss=404").status == 404


def test_an_option_may_be_given_its_default(shared):
    assert shared.get("/dim/dim_city?id=404&_fresh=false&_miss=204&_invalid=error").status == 204


@pytest.mark.parametrize(
    "option",
    [
        "_limit=0",
        "_limit=-1",
        "_limit=1001",
        "_limit=18446744073709551617",
        "_limit=2x",
        "_limit=",
        "_limit=1&_limit=2",
        "_after=%21%21",
        "_fields=",
        "_fresh=perhaps",
        "_miss=500",
        "_invalid=ignore",
    ],
)
def test_a_bad_option_is_refused_by_name(shared, option):
    response = shared.get(f"/dim/dim_city?country=PT&{option}")
    assert refusal(response) == (400, "bad_request")
    assert option.partition("=")[0] in response.error_message


def test_a_misspelt_option_is_not_ignored(shared):
    assert refusal(shared.get("/dim/dim_city?id=1&_frseh=true"))[0] == 400
