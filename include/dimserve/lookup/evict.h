/* Evictions. Each clears Redis, then memory and the reads in flight, and only then returns, so no
 * lookup begun afterwards gets what was evicted. They block: call them from a chore.
 *
 * *evicted counts Redis's entries, or memory's where there is no Redis. Where Redis cannot be told
 * they fail, having still cleared memory; this instance then leaves Redis alone until it has made
 * the eviction up. */
#pragma once

#include "dimserve/lookup/service.h"
#include "dimserve/model/key.h"

MUST_CHECK bool evict_all(struct service *service, size_t *evicted, struct error *error);
MUST_CHECK bool evict_table(struct service *service, const struct table *table, size_t *evicted,
                            struct error *error);
/* `typed` are conditions as for lookup_add, and are refused for the same reasons. Conditions other
 * than the key evict that lookup, the row that it led to, and the rows that match now. */
MUST_CHECK bool evict_where(struct service *service, struct table *table,
                            const struct condition *typed, size_t count, size_t *evicted,
                            struct error *error);
