"""A rolling restart behind a load balancer that watches /health/ready."""

from crowd import crowd
from servers import free_port, wait_until
from servers.haproxy import Haproxy


def test_a_rolling_restart_of_three_instances_fails_no_request(start, cleanup):
    instances = [
        start(listen=f"127.0.0.1:{free_port()}", drain="1.5s", deadline="20s", threads=1)
        for _ in range(3)
    ]
    balancer = cleanup.enter_context(Haproxy([each.address for each in instances])).start()

    def by_key(n):
        assert balancer.row("dim_user", id=n % 100 + 1)["id"] == n % 100 + 1

    def from_the_store(n):
        assert balancer.row("dim_user", id=1, _fresh="true")["id"] == 1

    def in_a_batch(n):
        assert [row and row["id"] for row in balancer.rows("dim_user", [1, 0, 2])] == [1, None, 2]

    def on_a_new_connection(n):
        by_key(n)
        balancer.disconnect()

    def wait_until_in_use(instance):
        wait_until(lambda: instance.metric("dimserve_lookups_total") >= 20, "its share of the load")

    with crowd(balancer, by_key, by_key, from_the_store, in_a_batch, on_a_new_connection):
        for instance in instances:
            wait_until_in_use(instance)
            instance.restart()
            wait_until_in_use(instance)

    for figures in balancer.server_figures():
        assert int(figures["chkdown"]) >= 1
        assert [figures[count] for count in ("econ", "eresp", "wretr", "hrsp_5xx")] == ["0"] * 4
    for instance in instances:
        instance.reload(drain="0")
        assert instance.stop() == 0
        assert "draining for 0s" in instance.log
