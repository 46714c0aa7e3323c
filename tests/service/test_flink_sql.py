"""The text of /tables/<table>/flink.sql. tests/flink gives it to Flink."""

from sample import refusal

PATH = "/tables/dim_user/flink.sql"


def test_the_url_is_the_one_that_the_request_came_by(service):
    response = service.get("/tables/DIM_USER/flink.sql")
    assert response.headers["Content-Type"] == "text/plain; charset=utf-8"
    assert f"'url' = '{service.url}/dim/dim_user?_invalid=miss',\n" in response.text
    assert "Authorization" not in response.text
    for host in ("dim-serve.example.com", "[::1]:8080"):
        assert f"'http://{host}/dim/" in service.get(PATH, headers={"Host": host}).text


def test_a_host_that_is_none_is_refused(service):
    for host in ("a', 'format' = 'raw", "a/b", "a b", "user@a", "é", "", None):
        # libmicrohttpd 1.0 refuses some of these itself, with a page of its own.
        assert service.get(PATH, headers={"Host": host}).status == 400, host


def test_an_unknown_table(service):
    assert refusal(service.get("/tables/dim_none/flink.sql")) == (404, "unknown_table")


def test_it_needs_a_token_and_shows_none(start):
    service = start(read_token="read-secret", admin_token="admin-secret")
    assert refusal(service.get(PATH)) == (401, "unauthorized")
    for token in ("read-secret", "admin-secret"):
        text = service.get(PATH, token=token).text
        assert "'Bearer READ_TOKEN'" in text
        assert "secret" not in text


def test_hidden_columns_stay_hidden(start):
    text = start(tables=[{"name": "dim_user", "columns": ["name"]}]).get(PATH).text
    assert text.split("`")[1::2] == ["dim_user", "name"]


def test_a_column_named_like_the_option_keeps_it_out_of_the_url(postgres, start):
    postgres.execute("ALTER TABLE dim_user ADD _invalid text")
    assert "/dim/dim_user',\n" in start().get(PATH).text


def test_sqlites_declarations(sqlite, start_service):
    types = {
        "INTEGER": "BIGINT",
        "UINT64": "DECIMAL(20, 0)",
        "DECIMAL( 7 , 3 )": "DECIMAL(7, 3)",
        "DECIMAL(7)": "DECIMAL(7, 0)",
        "DECIMAL(2,5)": "STRING",
        "DECIMAL_TEXT(65,30)": "STRING",
        "DATETIME(3)": "TIMESTAMP(3)",
        "TIMESTAMP(14)": "TIMESTAMP(6)",
        "": "STRING",
    }
    columns = ", ".join(f"c{n} {declared}" for n, declared in enumerate(types))
    sqlite.execute(f"CREATE TABLE dim_user ({columns})")
    text = start_service(database=sqlite.url).get(PATH).text
    assert ",\n".join(f"  `c{n}` {type_}" for n, type_ in enumerate(types.values())) in text
