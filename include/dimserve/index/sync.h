/* Brings an engine's entries in line with the store's rows. */
#pragma once

#include "dimserve/index/engine.h"
#include "dimserve/store/store.h"

/* Reads the rows with these keys, as key_write spells them, and gives the entry of each, in the
 * arena. */
MUST_CHECK bool index_read_entries(struct store *store, const struct table *table,
                                   const struct declared_index *index, const struct str *keys,
                                   size_t count, struct index_entry *entries, struct arena *arena,
                                   deadline_t deadline, struct error *error);

/* Puts the entries, reads their rows again, and goes on with those that differ by then. So writers
 * and builders need no versions and no locks: whoever puts a row's entry last has seen afterwards
 * that it is right, and any later change is followed by a put of its own. The entries were read
 * from the store, at any earlier time. `patience` is for each call to the store or the engine. */
MUST_CHECK bool index_sync(struct engine *engine, struct store *store, const struct table *table,
                           const struct declared_index *index, const struct index_entry *entries,
                           size_t count, bool visible, usec_t patience, struct error *error);
