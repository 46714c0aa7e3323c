"""Refusals that pass, errors that come late, and logins."""

import http.client
import http.server
import threading

import pytest

from changes import insert
from servers import run_dimserve, wait_until
from servers.clickhouse import ClickHouseServer
from servers.process import HOST


class Streamer(http.server.ThreadingHTTPServer):
    """A gateway that drops `wait_end_of_query`, so that the server sends its status early.

    `answers` has what it passed on. With `after_insert`, an INSERT gets a 200 and that text.
    """

    def __init__(self, database):
        super().__init__((HOST, 0), Relay)
        self.database = database
        self.port = self.server_port
        self.answers = []
        self.after_insert = None

    def ask(self, body):
        if self.after_insert and body.startswith(b"INSERT"):
            return 200, self.after_insert
        options = f"database={self.database.name}&buffer_size=1024&max_block_size=100&max_threads=1"
        connection = http.client.HTTPConnection(HOST, self.database.server.port)
        try:
            connection.request("POST", f"/?{options}", body)
            response = connection.getresponse()
            return response.status, response.read()
        except http.client.IncompleteRead as broken:
            return response.status, broken.partial
        finally:
            connection.close()


class Relay(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        status, body = self.server.ask(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.answers.append((status, body))
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def streamer(clickhouse, cleanup):
    streamer = cleanup.enter_context(Streamer(clickhouse))
    threading.Thread(target=streamer.serve_forever, args=[0.01], daemon=True).start()
    cleanup.callback(streamer.shutdown)
    return streamer


def test_rows_that_an_error_follows_are_no_answer(clickhouse, streamer, serve):
    clickhouse.execute(
        "CREATE TABLE dim_a (id Int64, wide String, trap UInt8 ALIAS throwIf(id = 399)) "
        "ENGINE = ReplacingMergeTree ORDER BY id SETTINGS index_granularity = 100"
    )
    rows = "SELECT toInt64(number), %s FROM numbers(400)"
    clickhouse.execute(f"INSERT INTO dim_a {rows}", ["x" * 20_000])
    service = serve(database=clickhouse.url_through(streamer))

    def fails_late():
        """The server may also meet the error before it has sent anything."""
        response = service.post("/dim/dim_a", list(range(400)))
        assert (response.status, response.error_code) == (503, "unavailable")
        return any(status == 200 and b"Code: 395" in body for status, body in streamer.answers)

    wait_until(fails_late, "an error after a 200")
    for key in (0, 250):
        found = service.lookup("dim_a", id=key)
        assert (found.status, found.tier) == (200, "store")


def test_an_insert_that_an_error_follows_is_not_acknowledged(clickhouse, streamer, serve):
    service = serve(database=clickhouse.url_through(streamer))
    service.apply(insert("car", id=1))
    streamer.after_insert = b"Code: 241. DB::Exception: out of memory"

    response = service.post_changes(insert("car", id=2))

    assert (response.status, response.error_code) == (503, "unavailable")
    streamer.after_insert = None
    assert service.apply(insert("car", id=2)) == (1, 0)


def test_a_gateway_without_its_server_is_named(clickhouse, streamer):
    streamer.ask = lambda _: (502, b"Bad Gateway")

    result = run_dimserve("check", "--database", clickhouse.url_through(streamer))

    assert result.returncode == 1
    assert "a gateway answers HTTP 502" in result.stdout


def test_tls_on_a_plain_port_is_named(clickhouse):
    result = run_dimserve("check", "--database", f"{clickhouse.url}?tls=true")

    assert result.returncode == 1
    assert "does this port speak TLS?" in result.stdout


def test_a_change_waits_while_the_table_has_too_many_parts(clickhouse, serve):
    def refusals():
        sql = "SELECT sum(value) FROM system.events WHERE event = 'RejectedInserts'"
        return clickhouse.value(sql)

    clickhouse.execute(
        "CREATE TABLE dim_car (id Int64, _version UInt64, _deleted UInt8) ENGINE = "
        "ReplacingMergeTree(_version) ORDER BY id "
        "SETTINGS parts_to_delay_insert = 2, parts_to_throw_insert = 2"
    )
    clickhouse.execute(f"SYSTEM STOP MERGES {clickhouse.name}.dim_car")
    service = serve()
    for key in (1, 2):
        service.apply(insert("car", id=key))
    before = refusals()

    change = service.in_background(service.apply, insert("car", id=3))
    wait_until(lambda: refusals() >= before + 2, "a second try")
    clickhouse.execute(f"SYSTEM START MERGES {clickhouse.name}.dim_car")
    clickhouse.execute("OPTIMIZE TABLE dim_car FINAL")

    assert change.join() == (1, 0)
    assert refusals() < before + 20
    assert clickhouse.query("SELECT id FROM dim_car ORDER BY id") == [(1,), (2,), (3,)]


def test_a_password_is_sent_and_never_shown(cleanup):
    server = cleanup.enter_context(ClickHouseServer(password="s3cret@/%")).start()
    url = server.create_database().url

    right = run_dimserve("check", "--database", url)
    wrong = run_dimserve("check", "--database", url.replace("s3cret", "s3cret2"))

    assert (right.returncode, wrong.returncode) == (0, 1)
    assert "s3cret" not in right.stdout + right.stderr + wrong.stdout + wrong.stderr
