/* The settings in force between two reloads: those of the start, with the reloadable ones as the
 * file last gave them. Immutable, and shared between threads by reference count. */
#pragma once

#include <stdatomic.h>

#include "dimserve/base/settings.h"

struct edition {
    struct settings settings; /* owns nothing */
    atomic_uint refs;
    const struct settings *start;
    struct settings *reloaded; /* NULL in the first edition */
};

/* `start` outlives this edition and all that follow it. */
struct edition *edition_first(const struct settings *start);
/* Reads the file again. `unapplied` gets the names of the changed settings that need a restart.
 * NULL with ERROR_SETTINGS. */
MUST_CHECK struct edition *edition_next(const struct edition *edition, struct name_list *unapplied,
                                        struct error *error);

struct edition *edition_ref(struct edition *edition);
/* Accepts NULL. */
void edition_unref(struct edition *edition);

/* Whether both serve the same of this store, in the same way. */
bool edition_same_tables(const struct edition *a, const struct edition *b, size_t store);
