import pytest

from cluster.users import IDS, KEY, name_of, remember, rename, run, wait_for_redis
from servers import wait_until
from servers.gateway import make_certificate
from servers.redis_groups import RedisCluster, WatchedRedis


class Identity:
    """A self-signed certificate that servers and clients both show, and both trust."""

    def __init__(self, *arguments):
        self.certificate, self.key = make_certificate(*arguments)
        self.query = f"?ca={self.certificate}&cert={self.certificate}&key={self.key}"


@pytest.fixture
def tls(tmp_path):
    return Identity(tmp_path, "trusted")


def caches_and_evicts(postgres, serve, url):
    service, other = serve(url), serve(url)
    remember(service)
    rename(postgres, "new")
    assert other.evict("dim_user", id=1) == 1
    wait_until(lambda: name_of(service) == "new")
    assert service.post("/admin/warm/dim_user").json() == {"loaded": 100}
    assert run("verify", postgres, url).returncode == 0
    checked = run("check", postgres, url)
    assert (checked.returncode, "over TLS" in checked.stdout) == (0, True), checked.stdout
    assert other.evict() == 100
    assert service.metric("dimserve_redis_errors_total") == 0
    return service


def test_one_server_through_a_restart(tls, start_redis, postgres, serve):
    redis = start_redis(tls=tls, password="secret")
    service = caches_and_evicts(postgres, serve, redis.url)
    redis.kill()
    wait_for_redis(service, False)
    redis.start()
    wait_for_redis(service, True)
    remember(service)
    assert redis.client.exists(KEY)


def test_a_cluster(tls, cleanup, postgres, serve):
    caches_and_evicts(postgres, serve, cleanup.enter_context(RedisCluster(tls=tls)).start().url)


def test_sentinels(tls, cleanup, postgres, serve):
    caches_and_evicts(postgres, serve, cleanup.enter_context(WatchedRedis(tls=tls)).start().url)


def test_more_than_a_socket_holds_goes_both_ways(tls, start_redis, postgres, serve):
    postgres.execute("UPDATE dim_user SET name = repeat(md5(id::text), 5000)")
    service = serve(start_redis(tls=tls).url, cache={"memory": "0"}, deadline="20s")
    stored = service.rows("dim_user", IDS)
    cached = service.post("/dim/dim_user", list(IDS))
    assert (cached.tier, cached.json() == stored) == ("redis", True)


def test_a_server_that_hangs_is_bypassed(tls, start_redis, serve):
    redis = start_redis(tls=tls)
    service = serve(redis.url)
    with redis.paused():
        assert name_of(service) == "user 1"
        wait_for_redis(service, False)
        assert service.delete("/admin/cache").status == 503
    wait_for_redis(service, True)


def test_a_certificate_must_be_for_the_host_in_the_url(tmp_path, start_redis, postgres, serve):
    redis = start_redis(tls=Identity(tmp_path, "named", "DNS:localhost"))
    refused = run("serve", postgres, redis.url)
    assert (refused.returncode != 0, "IP address mismatch" in refused.stderr) == (True, True)
    remember(serve(redis.url.replace("127.0.0.1", "localhost")))

    redis = start_redis(tls=Identity(tmp_path, "other", "DNS:cache.example.com"))
    refused = run("serve", postgres, redis.url.replace("127.0.0.1", "localhost"))
    assert (refused.returncode != 0, "hostname mismatch" in refused.stderr) == (True, True)


def test_the_system_s_authorities_count_where_none_is_named(tls, start_redis, postgres, serve):
    url = start_redis("--tls-auth-clients", "no", tls=tls).url.removesuffix(tls.query)
    assert "is refused (self-signed certificate)" in run("serve", postgres, url).stderr
    remember(serve(url, env={"SSL_CERT_FILE": str(tls.certificate)}))


def test_what_cannot_work_is_explained(tls, tmp_path, start_redis, redis, postgres):
    other = Identity(tmp_path, "other")
    url = start_redis(tls=tls).url.removesuffix(tls.query)
    for wrong, advice in [
        (url + other.query, "is refused"),
        (f"{url}?ca={tmp_path}/absent", "absent in the `redis` setting: No such file"),
        (f"{url}?cert={tls.certificate}&key={other.key}", "cannot use key="),
        (f"{url}?key={tls.key}", "key= without cert="),
        (f"{url}?ca={tls.certificate}", "Redis at 127.0.0.1"),
        (redis.url.replace("redis:", "rediss:"), "no TLS handshake"),
    ]:
        checked = run("check", postgres, wrong)
        assert checked.returncode != 0, wrong
        assert advice in checked.stdout + checked.stderr
