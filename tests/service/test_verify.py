"""dimserve verify: what it counts as a lasting difference, and what it does not."""

import re

import pytest

from servers import Background, free_port, run_dimserve, write_settings


@pytest.fixture
def verify(postgres, redis, tmp_path):
    """verify(*operands, **settings): runs the command over `postgres` and `redis`."""

    def run(*operands, **settings):
        settings = {"database": postgres.url, "redis": redis.url} | settings
        return run_dimserve("verify", *operands, "-c", write_settings(tmp_path / "conf", settings))

    return run


def cache(service, redis, ids, table="dim_user"):
    """Returns once Redis holds a row or a miss for each."""
    assert service.post(f"/dim/{table}", list(ids)).status == 200
    keys = [f"dim:{table}:{n}" for n in ids]
    service.wait_while_running(
        lambda: all(value and not value.startswith(b"ds1l") for value in redis.client.mget(keys)),
        "the fills",
    )


def evictions(result):
    return sorted(re.findall(r"to evict it: DELETE (\S+)\n", result.stdout))


def test_a_true_cache_passes_with_only_the_right_to_read(service, redis, verify):
    cache(service, redis, range(1, 2501))
    service.row("dim_user", email="user1@example.com")
    reader = redis.add_user("reader", "secret", "~* +ping +info +scan +mget")
    result = verify(redis=reader)
    assert result.returncode == 0, result.stderr
    assert result.stdout == (
        "dim_user: 100 rows and 2400 misses compared, 0 lasting differences\n"
        "No lasting difference.\n"
    )
    assert redis.client.acl_log() == []


def test_each_lasting_difference_is_named_with_its_eviction(start, postgres, redis, verify):
    settings = {"cache": {"miss_ttl": "1h"}}
    service = start(**settings)
    cache(service, redis, [1, 2, 3, 101, 102])
    postgres.execute("""
        UPDATE dim_user SET name = 'new' WHERE id = 1;
        DELETE FROM dim_user WHERE id = 2;
        INSERT INTO dim_user VALUES (101)
    """)
    result = verify(**settings)
    assert (result.returncode, result.stderr) == (1, "dimserve: 3 lasting differences\n")
    assert '"dim:dim_user:1" differs from the store\'s row' in result.stdout
    assert '"dim:dim_user:2" is a row that the store no longer has' in result.stdout
    assert '"dim:dim_user:101" is a miss, but the store has the row' in result.stdout
    assert "3 rows and 2 misses compared, 3 lasting differences" in result.stdout
    for target in evictions(result):
        assert service.delete(target).json() == {"evicted": 1}
    assert verify(**settings).returncode == 0


def test_differences_are_found_in_every_batch_and_table(start, postgres, redis, verify):
    postgres.execute("CREATE TABLE dim_many AS SELECT generate_series(1, 1500) id, 0 n")
    postgres.execute("ALTER TABLE dim_many ADD PRIMARY KEY (id)")
    service = start()
    cache(service, redis, range(1, 1501), "dim_many")
    cache(service, redis, [1])
    postgres.execute("UPDATE dim_many SET n = 1 WHERE id % 2 = 0")
    assert verify("DIM_USER").returncode == 0
    postgres.execute("DELETE FROM dim_user")
    expected = [f"/admin/cache/dim_many?id={n}" for n in range(2, 1501, 2)]
    assert evictions(verify()) == sorted([*expected, "/admin/cache/dim_user?id=1"])


def test_an_odd_key_keeps_to_its_line_and_can_be_evicted(start, postgres, verify):
    postgres.execute(r"""
        CREATE TABLE dim_pair (a text, "b c" int, n int, PRIMARY KEY ("b c", a));
        INSERT INTO dim_pair VALUES (E'x_%&+ \n\x1b', 7, 0)
    """)
    service = start()
    service.wait_for_tier("memory", "dim_pair", **{"a": "x_%&+ \n\x1b", "b c": 7})
    postgres.execute("UPDATE dim_pair SET n = 1")
    result = verify("dim_pair")
    assert result.stdout.startswith(r'"dim:dim_pair:7_x%5F%25&+ \n\u001B" differs')
    (target,) = evictions(result)
    assert service.delete(target).json() == {"evicted": 1}


def test_rows_too_large_for_one_query_are_compared(service, postgres, redis, verify):
    cache(service, redis, range(1, 71))
    postgres.execute("UPDATE dim_user SET name = repeat('x', 1 << 20) WHERE id <= 70")
    assert len(evictions(verify())) == 70


def test_writes_in_progress_are_no_difference(service, postgres, redis, start_proxy, verify):
    cache(service, redis, [1, 2])
    postgres.execute("UPDATE dim_user SET name = 'second'")
    proxy = start_proxy(redis.port)
    with proxy.hold_replies(to=b"MGET") as first_look:
        running = Background(verify, redis=redis.url_through(proxy))
        first_look.wait_for_one()
        service.evict("dim_user")
        # Row 2 differs at both looks, each time for another write.
        cache(service, redis, [2])
        postgres.execute("UPDATE dim_user SET name = 'third'")
    result = running.join()
    assert result.returncode == 0, result.stdout
    assert "differences that passed: 2\n" in result.stdout


def test_a_short_lived_miss_of_a_new_row_is_allowed(start, postgres, redis, verify):
    settings = {"cache": {"miss_ttl": "1m"}}
    cache(start(**settings), redis, [101])
    postgres.execute("INSERT INTO dim_user VALUES (101)")
    result = verify(**settings)
    assert result.returncode == 0
    assert "misses of new rows that miss_ttl is about to end: 1\n" in result.stdout


def test_a_followed_table_has_no_such_allowance(private_postgres, redis, start_service, verify):
    private_postgres.execute("CREATE TABLE dim_a (id int PRIMARY KEY)")
    settings = {"database": private_postgres.url, "follow": True, "cache": {"miss_ttl": "1m"}}
    service = start_service(redis=redis.url, **settings)

    def miss_is_cached():
        service.lookup("dim_a", id=1)
        return (redis.client.get("dim:dim_a:1") or b"").startswith(b"ds1m")

    service.wait_while_running(miss_is_cached, "the miss in Redis")
    service.stop()
    private_postgres.execute("INSERT INTO dim_a VALUES (1)")
    assert evictions(verify(**settings)) == ["/admin/cache/dim_a?id=1"]


def test_entries_that_read_as_absent_are_counted_and_left(service, postgres, redis, verify):
    cache(service, redis, [1])
    redis.client.set("dim:dim_user:2", '{"id": 2}')
    redis.client.set("dim:dim_user:3", "ds1l" + "0" * 32)
    redis.client.set("dim:dim_user:4", redis.client.get("dim:dim_user:1"))
    redis.client.rpush("dim:dim_user:no number", "x")
    result = verify()
    assert result.returncode == 0
    assert "1 row and 0 misses compared" in result.stdout
    assert "entries that read as absent: 4\n" in result.stdout

    postgres.execute("UPDATE dim_user SET name = 'new'")
    for settings in (
        {"cache": {"ttl": "1ms"}},
        {"tables": [{"name": "dim_user", "columns": ["id"]}]},
    ):
        result = verify(**settings)
        assert result.returncode == 0
        assert "entries that read as absent: 5\n  note: nothing was compared" in result.stdout
    assert len(redis.client.keys("dim:dim_user:*")) == 5


@pytest.mark.usefixtures("dim_user")
@pytest.mark.parametrize(
    ("operands", "settings", "message"),
    [
        (["dim_usr"], {}, 'did you mean "dim_user"?'),
        ([], {"redis": ""}, "no Redis"),
        (["dim_user", "dim_user"], {}, "verify takes only [TABLE] and options"),
        (["redis://:secret@127.0.0.1"], {}, "a URL after"),
    ],
)
def test_wrong_usage_exits_with_2(verify, operands, settings, message):
    result = verify(*operands, **settings)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "secret" not in result.stderr


@pytest.mark.usefixtures("dim_user")
@pytest.mark.parametrize("operands", [[], ["dim_user"]])
@pytest.mark.parametrize(("setting", "scheme"), [("redis", "redis"), ("database", "postgresql")])
def test_a_server_that_is_away_is_no_pass(verify, operands, setting, scheme):
    port = free_port()
    result = verify(*operands, **{setting: f"{scheme}://127.0.0.1:{port}"})
    assert (result.returncode, result.stdout) == (1, "")
    assert str(port) in result.stderr


def test_help_shows_the_operand():
    assert run_dimserve("verify", "--help").stdout.startswith("Usage: dimserve verify [TABLE] [")
