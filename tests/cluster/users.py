"""What the tests do with dim_user."""

from servers import run_dimserve, wait_until

IDS = range(1, 101)
KEY = "dim:dim_user:1"


def rename(postgres, name):
    """Changes every row, and evicts nothing."""
    postgres.execute(f"UPDATE dim_user SET name = '{name}'")


def name_of(service):
    return service.row("dim_user", id=1)["name"]


def names_of(service):
    return {row["name"] for row in service.rows("dim_user", IDS)}


def remember(service):
    """Returns once the row of KEY has come through Redis into memory."""

    def redis_hits():
        return service.metric("dimserve_lookups_total", tier="redis")

    before = redis_hits()
    wait_until(lambda: service.tier("dim_user", id=1) == "memory" and redis_hits() > before)


def wait_for_redis(service, up):
    wait_until(lambda: service.metric("dimserve_redis_up") == up, f"dimserve_redis_up {up}")


def run(command, postgres, url):
    return run_dimserve(
        command, "--listen", "127.0.0.1:0", "--database", postgres.url, "--redis", url
    )
