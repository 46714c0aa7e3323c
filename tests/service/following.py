"""What the tests of following share."""

import time

from servers import wait_until
from servers.waiting import PATIENCE

LAG = "dimserve_follow_lag_seconds"
SWEEPS = "dimserve_follow_sweeps_total"
PUBLISHED = "SELECT tablename FROM pg_publication_tables ORDER BY 1"


def follow_health(service):
    return service.get("/health").json()["checks"]["follow"]


def cache(service, table, **conditions):
    """The row, once memory holds it on the stream's word.

    Memory also keeps for a moment what nothing vouches for, which would prove nothing.
    """
    service.wait_for_table(table)
    service.wait_for_health("ok")
    service.wait_for_tier("memory", table, **conditions)
    return service.row(table, **conditions)


def name_once_caught_up(service):
    """User 1's cached name, once the stream vouches for all that has been committed so far."""
    began = time.monotonic()
    wait_until(lambda: time.monotonic() - began > service.metric(LAG), "the stream to catch up")
    return cache(service, "dim_user", id=1)["name"]


def wait_for_row(service, table, row, **conditions):
    wait_until(lambda: service.row(table, **conditions) == row, f"{row} in {table}")


def wait_for_name(service, name, table="dim_user", key=1):
    wait_until(lambda: service.row(table, id=key)["name"] == name, f"the name {name}")


def rename(database, name):
    database.execute("UPDATE dim_user SET name = %s WHERE id = 1", [name])


def assert_follows(service, database, name="followed"):
    cache(service, "dim_user", id=1)
    rename(database, name)
    wait_for_name(service, name)


def wait_until_confirmed(database, timeout=PATIENCE):
    """Returns once every slot has let go of all that was written so far."""
    end = database.value("SELECT pg_current_wal_flush_lsn()")
    passed = """SELECT bool_and(confirmed_flush_lsn >= %s::pg_lsn) FROM pg_replication_slots
                WHERE database = current_database()"""
    wait_until(lambda: database.value(passed, [end]), "the slot to advance", timeout=timeout)


def create_users(database):
    database.execute("""
        CREATE TABLE dim_user (id int PRIMARY KEY, name text);
        INSERT INTO dim_user VALUES (1, 'one'), (2, 'two')
    """)
    return database
