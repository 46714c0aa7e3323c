"""Change events as their producers write them, and what dimserve answers to bad ones."""


def maxwell(kind, table, data, old=None, key=("id",)):
    """`table` is DATABASE.TABLE, or a table of `shop`. A `key` of None is not named."""
    database, _, name = table.rpartition(".")
    event = {"database": database or "shop", "table": name, "type": kind, "ts": 1, "data": data}
    if old:
        event["old"] = old
    if key:
        event["primary_key_columns"] = list(key)
    return event


def insert(table, /, **row):
    return maxwell("insert", table, row)


def update(table, /, **row):
    return maxwell("update", table, row)


def delete(table, /, **row):
    return maxwell("delete", table, row)


def move(table, old_id, /, **row):
    """An update that changes `id`."""
    return maxwell("update", table, row, old={"id": old_id})


def canal(kind, table, rows, types=None):
    """Any number of rows, keyed by `id`. Columns are ints unless `types` says otherwise."""
    database, _, name = table.rpartition(".")
    return {
        "database": database or "shop",
        "table": name,
        "type": kind,
        "isDdl": rows is None,
        "pkNames": rows and ["id"],
        "mysqlType": rows and dict.fromkeys(rows[0], "int") | (types or {}),
        "data": rows and [{c: v if v is None else str(v) for c, v in r.items()} for r in rows],
        "old": None,
    }


def truncate(table):
    """In Canal's format, since Maxwell never sends one."""
    return canal("TRUNCATE", table, None) | {"sql": f"TRUNCATE TABLE {table}"}


def debezium(op, table, before=None, after=None):
    return {"op": op, "source": {"db": "shop", "table": table}, "before": before, "after": after}


def flat(kind, table, /, **row):
    """Keyed by `id`."""
    columns = ",".join(name for name in row if name != "id")
    return {"type": kind, "phoenix_tbl_name": table, "pk_col": "id", "cols": columns} | row


def rejections(response, applied):
    """{index: reason}, once the shape of a 422 and its count of applied rows have been checked."""
    assert response.status == 422, response
    assert response.headers.get_content_type() == "application/json"
    outcome = response.json()
    assert list(outcome) == ["applied", "skipped", "rejected"]
    assert outcome["applied"] == applied, response
    assert all(list(one) == ["index", "reason"] and one["reason"] for one in outcome["rejected"])
    indexes = [one["index"] for one in outcome["rejected"]]
    assert indexes == sorted(set(indexes))
    return {one["index"]: one["reason"] for one in outcome["rejected"]}
