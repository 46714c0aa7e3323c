"""dimserve index build and verify."""

import contextlib
import os
import pty
import re
import signal

import pytest

from search.building import IndexCommand
from servers import free_port, run_dimserve, wait_until
from servers.search import NOTE_ID
from servers.waiting import PATIENCE

PAGE = 2000
EMAIL = "col_email_s"


@pytest.fixture
def index(engine):
    return engine.new_index()


@pytest.fixture
def proxy(engine, start_proxy):
    return start_proxy(engine.server.port)


@pytest.fixture
def declare(postgres, tmp_path):
    """declare(*engines, rows=): the command for dim_a, with an index on `email` in each."""

    def declare(*engines, rows):
        postgres.execute(f"""
            CREATE TABLE IF NOT EXISTS dim_a (name text, id int PRIMARY KEY, email text);
            INSERT INTO dim_a SELECT 'a', n, 'user' || n || '@x' FROM generate_series(1, {rows}) n
        """)
        indexes = [{"columns": ["email"], "engine": url} for url in engines]
        tables = [{"name": "dim_a", "indexes": indexes}]
        return IndexCommand(tmp_path / "a.conf", database=postgres.url, threads=1, tables=tables)

    return declare


def emails(index):
    return {int(key): fields.get(EMAIL) for key, fields in index.entries().items()}


def stored(postgres):
    return dict(postgres.query("SELECT id, email FROM dim_a"))


def note(index):
    return index.documents()[NOTE_ID]


def ending(process):
    output, errors = process.communicate(timeout=PATIENCE)
    return process.returncode, output + errors


@pytest.mark.parametrize("rows", [0, 1, PAGE])
def test_a_build_gives_each_row_an_entry(postgres, engine, index, declare, rows):
    command = declare(index.url, rows=rows)
    postgres.execute("UPDATE dim_a SET email = NULL WHERE id = 7")
    counted = "1 row" if rows == 1 else f"{rows} rows"
    title = f"dim_a (email) in {engine.kind}"
    assert command.output("build") == f"{title}: built, {counted}\n"
    assert emails(index) == stored(postgres)
    assert command.output("verify") == (
        f"{title}: {counted} compared; 0 missing, 0 outdated, 0 surplus\n"
    )


def test_a_killed_build_resumes_at_its_first_unfinished_page(postgres, index, proxy, declare):
    rows = 2 * PAGE + 10
    command = declare(index.url_through(proxy), rows=rows)
    with proxy.hold_requests(b"user%d@" % (PAGE + 1)), command.running("build") as build:
        wait_until(lambda: index.exists() and str(rows) in index.entries(), "the third page")
        wait_until(lambda: f" {PAGE} {PAGE}" in note(index)["bookmark_t"], "a bookmark")
        build.kill()
        proxy.cut()
    unfinished = command.run("verify")
    assert unfinished.returncode == 1
    assert "its build has not finished" in unfinished.stderr

    postgres.execute(f"DELETE FROM dim_a WHERE id = {rows}")
    with proxy.hold_requests(b"user1@") as first_page:
        output = command.output("build")
    assert not first_page.caught
    assert output.endswith(
        f"built, {rows - 1} rows; resumed after {PAGE}; repaired 0 missing, 0 outdated, 1 surplus\n"
    )
    assert emails(index) == stored(postgres)


def test_a_signal_stops_a_build(postgres, index, proxy, declare):
    command = declare(index.url_through(proxy), rows=3)
    with proxy.hold_requests(b"bookmark_t") as held, command.running("build") as build:
        held.wait_for_one()
        build.send_signal(signal.SIGINT)
        held.release()
        status, said = ending(build)
    assert status == 1
    assert said.endswith(": interrupted\n")
    assert note(index)["state_s"] == "building"
    command.output("build")
    assert emails(index) == stored(postgres)


def test_a_build_leaves_no_entry_that_a_change_overtook(postgres, index, proxy, declare):
    command = declare(index.url_through(proxy), rows=3)
    with proxy.hold_requests(b"user1@") as held, command.running("build") as build:
        held.wait_for_one()
        postgres.execute("UPDATE dim_a SET email = 'new' WHERE id = 1")
        postgres.execute("DELETE FROM dim_a WHERE id = 2")
        held.release()
        assert ending(build)[0] == 0
    assert emails(index) == {1: "new", 3: "user3@x"}


def test_a_build_outlasts_broken_connections(postgres, index, proxy, declare):
    command = declare(index.url_through(proxy), rows=3)
    with proxy.hold_requests(b"user1@") as held, command.running("build") as build:
        for count in (1, 2, 3):
            held.wait_for(count)
            proxy.cut()
        held.release()
        assert ending(build)[0] == 0
    assert emails(index) == stored(postgres)


def test_an_index_that_another_build_began_anew_is_not_called_ready(
    postgres, postgres_proxy, index, declare
):
    command = declare(index.url, rows=3)
    command.arguments += ["--database", postgres.url_through(postgres_proxy)]
    with postgres_proxy.hold_replies(b"user1@") as held, command.running("build") as build:
        held.wait_for_one()
        another_builds = note(index) | {"bookmark_t": "1 0 "}
        index.put(NOTE_ID, another_builds)
        held.release()
        status, said = ending(build)
    assert status == 1
    assert "dropped or begun again" in said
    assert note(index)["state_s"] == "building"


def test_lasting_damage_is_named_and_then_repaired(postgres, engine, index, declare):
    command = declare(index.url, rows=PAGE + 200)
    command.output("build")
    index.delete("5")
    postgres.execute(f"""
        UPDATE dim_a SET email = 'other' WHERE id = 6;
        UPDATE dim_a SET email = NULL WHERE id = 7;
        UPDATE dim_a SET name = 'not indexed' WHERE id = 8;
        DELETE FROM dim_a WHERE id > {PAGE - 1}
    """)
    before = emails(index)
    result = command.run("verify")
    counts = "1 missing, 2 outdated, 201 surplus"
    lines = result.stdout.splitlines()
    assert result.returncode == 1
    assert lines[0] == f"dim_a (email) in {engine.kind}: {PAGE - 1} rows compared; {counts}"
    assert lines[1:4] == ['  missing: "5"', '  outdated: "6"', '  outdated: "7"']
    assert all(re.fullmatch(r'  surplus: "2\d\d\d"', line) for line in lines[4:101])
    assert lines[101:] == ["  and 104 more"]
    assert "204 lasting differences; to repair: dimserve index build dim_a" in result.stderr
    assert emails(index) == before

    assert command.output("build").endswith(f"already, {PAGE - 1} rows; repaired {counts}\n")
    assert emails(index) == stored(postgres)


def test_a_difference_that_passes_is_no_failure(postgres, postgres_proxy, index, declare):
    command = declare(index.url, rows=3)
    command.output("build")
    command.arguments += ["--database", postgres.url_through(postgres_proxy)]
    postgres.execute("UPDATE dim_a SET email = 'for a moment' WHERE id = 1")
    with postgres_proxy.hold_replies(b"for a moment") as held, command.running("verify") as verify:
        held.wait_for_one()
        postgres.execute("UPDATE dim_a SET email = 'user1@x' WHERE id = 1")
        held.release()
        status, said = ending(verify)
    assert status == 0
    assert said.endswith("0 surplus\n  differences that passed: 1\n")


def test_keys_of_several_columns_page_whatever_they_hold(postgres, index, tmp_path):
    postgres.execute(f"""
        CREATE TABLE dim_b (n int, word text, day date, PRIMARY KEY (word, n));
        INSERT INTO dim_b SELECT n, word, DATE '2024-01-01' + n
        FROM generate_series(-200, {PAGE // 4 - 190}) n,
             unnest('{{"", "a_%", "a b", 北}}'::text[]) word
    """)
    tables = [{"name": "dim_b", "indexes": [{"columns": ["day", "n"], "engine": index.url}]}]
    command = IndexCommand(tmp_path / "b.conf", database=postgres.url, tables=tables)
    command.output("build")
    assert len(index.entries()) == postgres.value("SELECT count(*) FROM dim_b") > PAGE
    postgres.execute("DELETE FROM dim_b WHERE n IN (-200, 305)")
    assert command.output("build").endswith("repaired 0 missing, 0 outdated, 8 surplus\n")


def test_an_engine_that_is_away_does_not_stop_the_other_indexes(postgres, index, declare):
    away = index.url_at(free_port()).replace("://", "://me:hunter2@")
    command = declare(away, "store", index.url, rows=3)
    unbuilt = command.run("verify")
    assert unbuilt.returncode == 1
    assert unbuilt.stderr.count("not built; run: dimserve index build dim_a") == 2
    assert not index.exists()

    result = command.run("build")
    assert result.returncode == 1
    assert "hunter2" not in result.stderr
    assert result.stdout.startswith("dim_a (email) in the store: built\n")
    assert emails(index) == stored(postgres)
    assert "in the store: ready" in command.run("verify").stdout


def test_a_terminal_gets_a_progress_bar(index, proxy, declare):
    command = declare(index.url_through(proxy), rows=PAGE + PAGE // 4)
    ours, theirs = pty.openpty()
    shown = b""
    with (
        proxy.hold_requests(b"user%d@" % (PAGE + 1)) as held,
        command.running("build", stderr=theirs) as build,
    ):
        os.close(theirs)
        # A terminal whose other end has closed gives an error, not an empty read.
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while more := terminal.read(4096):
                shown += more
                if re.search(rb"\rIndexing  80% \[#{24}-{6}\]", shown):
                    held.release()
        assert build.wait(PATIENCE) == 0
    assert b" 80% " in shown
    assert shown.endswith(b"\r\x1b[K")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["build"], "index needs build|verify TABLE"),
        (["dim_a", "build"], "index needs build or verify"),
        (["build", "dim_b"], 'did you mean "dim_a"'),
        (["verify", "dim_a"], "dim_a declares no index"),
    ],
)
def test_wrong_usage_is_explained(sqlite, words, message):
    sqlite.execute("CREATE TABLE dim_a (id integer PRIMARY KEY)")
    result = run_dimserve("index", *words, "--database", sqlite.url)
    assert result.returncode == 2
    assert message in result.stderr
