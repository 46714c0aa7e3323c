/* Tells which of the keys that a query asked for a row of its answer belongs to. */
#pragma once

#include "dimserve/base/util.h"

struct ch_match {
    struct str key;
    size_t position;
};

void ch_sort_matches(struct ch_match *matches, size_t count);
/* The first of the sorted matches with this key, or `count`. Any others follow it. */
size_t ch_find_match(const struct ch_match *matches, size_t count, struct str key);
