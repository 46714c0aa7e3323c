"""The names of created tables and columns, and which of them a store can take."""

from changes import insert, maxwell, move, rejections, update

LONG = "n" * 63  # cut to PostgreSQL's 63 bytes, two that begin with this would be one
HOSTILE = [
    'x"; drop table dim_common; --',
    "it's",
    "select",
    "a b,c",
    "%s %n $1 ?",
    "名前",
    "`[*]\\",
]


def apply_possible(service, events, possible):
    """Posts the events, of which exactly those that are not possible must be rejected."""
    response = service.post_changes(events)
    rejected = [one["index"] for one in response.json()["rejected"]]
    assert rejected == [index for index, can in enumerate(possible) if not can], response


def test_names_match_whatever_their_letter_case_and_keep_the_stores_spelling(service, store):
    service.apply([insert("Fresh", id=1, Mixed=1), update("fRESH", ID=1, mIXED=2, Added=3)])
    answer = service.lookup("DIM_fresh", iD=1).json()
    assert answer == {store.created_name(n): v for n, v in [("id", 1), ("Mixed", 2), ("Added", 3)]}


def test_a_tables_name_is_kept_whole_or_rejected(service, store, common):
    names = [*HOSTILE, LONG + "a", LONG + "b"]
    possible = [store.can_name_table(f"dim_{name}") for name in names]
    apply_possible(service, [insert(name, id=1, n=n) for n, name in enumerate(names)], possible)
    apply_possible(service, [move(name, 1, id=2) for name in names], possible)
    for n, name in enumerate(names):
        if possible[n]:
            assert service.rows(f"dim_{name}", [1, 2]) == [None, {"id": 2, "n": n}], name
    assert store.count("dim_common") == 0


def test_a_columns_name_is_kept_whole_or_rejected_and_values_stay_text(service, store, common):
    names = [*HOSTILE, LONG + "a", LONG + "b"]
    possible = [store.can_name_column(name) for name in names]
    apply_possible(service, [maxwell("update", "odd", {"id": 1, n: n}) for n in names], possible)
    service.apply(
        [move("odd", 1, id=2), *(insert("common", id=n, a=a) for n, a in enumerate(names))]
    )
    row = {"id": 2} | {name: name for name, can in zip(names, possible, strict=True) if can}
    assert service.rows("dim_odd", [1, 2]) == [None, row]
    assert service.rows("dim_odd", [{name: row[name]} for name in row]) == [row] * len(row)
    assert service.values("dim_common", "a", [{"a": a} for a in names]) == dict(enumerate(names))


def test_a_name_that_no_store_can_keep_is_rejected(service, common):
    events = [insert("common\0name", id=1), insert("common", id=1, **{"a\0b": 1})]
    events += [insert("common", id=1, **{"": 1}), insert("common", id=2, n=2)]
    assert list(rejections(service.post_changes(events), applied=1)) == [0, 1, 2]
    assert service.values("dim_common", "n", [1, 2]) == {2: 2}
