"""The tables, and the timetable that readers and writers share.

A table's keys come in small groups, and each group has tags of its own that move among its rows.
The clock alone says whose turn it is: that group gets a burst of changes while the readers crowd
it. It then rests for longer than any promise allows, so a wrongly cached row stays to be seen.
"""

import time

from .oracle import Terms

EVICTED = "dim_evicted"  # its writer asks an instance to evict
DELETED = "dim_deleted"  # its writer sends Redis a DEL
FOLLOWED = "dim_followed"  # its writer uses SQL only
AGING = "dim_aging"  # nothing evicts it, and its ttl is short

MISS_TTL = 6
STALE_IF_ERROR = 60
_LONG = Terms(3600, MISS_TTL, STALE_IF_ERROR)
TABLES = {
    EVICTED: _LONG,
    DELETED: _LONG,
    FOLLOWED: _LONG._replace(followed=True),
    AGING: _LONG._replace(ttl=2),
}

TURN = 0.08
GROUPS = 100
_KEYS_IN_GROUP = 4
_TAGS_IN_GROUP = 3


def turn_now():
    return int(time.monotonic() / TURN)


def keys_of(turn):
    first = turn % GROUPS * _KEYS_IN_GROUP
    return list(range(first, first + _KEYS_IN_GROUP))


def tags_of(turn):
    return [f"tag {turn % GROUPS}.{n}" for n in range(_TAGS_IN_GROUP)]


GROUP_VALUES = {"id": keys_of, "tag": tags_of}
ALL_VALUES = {
    column: [value for group in range(GROUPS) for value in values_of(group)]
    for column, values_of in GROUP_VALUES.items()
}
