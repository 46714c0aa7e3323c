import pytest

from servers.redis_groups import RedisCluster, WatchedRedis


@pytest.fixture
def cluster(cleanup):
    return cleanup.enter_context(RedisCluster(password="cluster-secret")).start()


@pytest.fixture
def watched(cleanup):
    return cleanup.enter_context(WatchedRedis()).start()


@pytest.fixture
def serve(postgres, dim_user, start_service):
    """serve(url, **settings): a healthy dimserve over dim_user and that Redis."""

    def start(url, **settings):
        service = start_service(**{"database": postgres.url, "redis": url} | settings)
        service.wait_for_health("ok")
        return service

    return start
