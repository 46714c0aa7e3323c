"""Shorthands for the tests that change dim_user behind a service's back."""

import time

KEY = "dim:dim_user:1"


def rename(postgres, name="new", where="id = 1"):
    postgres.execute(f"UPDATE dim_user SET name = %s WHERE {where}", [name])


def name_of(service, key=1):
    return service.row("dim_user", id=key)["name"]


def queries(service):
    return service.metric("dimserve_store_queries_total", table="dim_user")


def keep_asking(service, seconds, key=1):
    """Looks a row up until a promised time has passed, giving an old row every chance to stay."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        service.get(f"/dim/dim_user?id={key}")
