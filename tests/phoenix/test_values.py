"""Values that Phoenix cannot hold, and types that Avatica carries badly."""

from changes import insert, rejections


def test_a_value_that_does_not_fit_is_rejected_alone_and_is_a_miss(phoenix, start):
    table = phoenix.table("DIM_NARROW")
    phoenix.execute(
        f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, tiny TINYINT, natural UNSIGNED_INT,"
        " price DECIMAL(4, 2), ratio DOUBLE, word VARCHAR(3), code CHAR(2))"
    )
    service = start(phoenix.url)
    unfit = [("tiny", 128), ("natural", -1), ("price", 100), ("ratio", "NaN")]
    unfit += [("ratio", "Infinity"), ("word", "four"), ("code", "abc"), ("code", "北")]

    events = []
    for key, (column, value) in enumerate(unfit):
        events += [insert("narrow", id=key, word="ok"), insert("narrow", id=99, **{column: value})]
    reasons = rejections(service.post_changes(events), applied=len(unfit))
    assert list(reasons) == list(range(1, len(events), 2))
    assert phoenix.query(f"SELECT id FROM {table}") == [(key,) for key in range(len(unfit))]

    for column, value in unfit:
        assert service.row("dim_narrow", **{column: value}) is None, (column, value)
    assert [bool(row) for row in service.rows("dim_narrow", [2**31, 1])] == [False, True]
