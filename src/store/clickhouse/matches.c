#include "matches.h"

#include <stdlib.h>

static int compare(const void *a, const void *b)
{
    struct str first = ((const struct ch_match *)a)->key;
    struct str second = ((const struct ch_match *)b)->key;
    if (first.len != second.len)
        return first.len < second.len ? -1 : 1;
    return memcmp(first.data, second.data, first.len);
}

void ch_sort_matches(struct ch_match *matches, size_t count)
{
    qsort(matches, count, sizeof *matches, compare);
}

size_t ch_find_match(const struct ch_match *matches, size_t count, struct str key)
{
    const struct ch_match *found =
        bsearch(&(struct ch_match){key}, matches, count, sizeof *matches, compare);
    while (found && found > matches && str_equal(found[-1].key, key))
        found--;
    return found ? (size_t)(found - matches) : count;
}
