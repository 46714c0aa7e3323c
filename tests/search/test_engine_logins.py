"""Logins, TLS and URLs. A gateway before the real engine asks for the first two."""

import pytest

from search.indexed import listed
from servers.gateway import make_certificate


@pytest.fixture(autouse=True)
def rows(sqlite):
    sqlite.execute(
        "CREATE TABLE dim_t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO dim_t VALUES (1, 'a')"
    )


def test_a_password_is_sent_and_never_shown(engine, sqlite, indexed, start_gateway):
    url = engine.new_index().url_through(start_gateway(login="ann:s3cret/@"))

    refused = indexed(sqlite, url.replace("://", "://ann:s3cret@")).run("build")
    assert refused.returncode != 0
    assert "check the user and password" in refused.stderr
    table = indexed(sqlite, url.replace("://", "://ann:s3cret%2F%40@")).succeed("build")
    service = table.serve(v="a")
    assert listed(service, "id", {"v": "a"}) == [1]
    shown = [service.get(path).text for path in ["/tables", "/tables/dim_t", "/health", "/metrics"]]
    assert "s3cret" not in "".join([*shown, service.log, refused.stdout, refused.stderr])


def test_both_sides_check_certificates(engine, sqlite, indexed, start_gateway, tmp_path):
    server, client = (make_certificate(tmp_path, name) for name in ["server", "client"])
    index = engine.new_index()
    url = index.url_through(start_gateway(identity=server, client=client[0])) + "?tls=true"
    trust, identity = f"&ca={server[0]}", "&cert={}&key={}".format(*client)

    assert "certificate" in indexed(sqlite, url + identity).run("build").stderr
    assert indexed(sqlite, url + trust).run("build").returncode != 0
    assert not index.exists()
    service = indexed(sqlite, url + trust + identity).succeed("build").serve(v="a")
    assert listed(service, "id", {"v": "a"}) == [1]


@pytest.mark.parametrize("name", ["", "_all", "a,b", "a*", "..", "a%2Fb"])
def test_a_name_must_mean_one_index(engine, sqlite, indexed, name):
    url = engine.new_index().url.rpartition("/")[0]

    result = indexed(sqlite, f"{url}/{name}").run("build")
    assert result.returncode == 2
    assert "/NAME" in result.stderr
