#include "trust.h"

struct trust trust_now(const struct service *service, const struct table *table, usec_t now)
{
    /* Without Redis, every eviction that this instance must honour is made in its own memory. */
    struct trust trust = {.now = now,
                          .fingerprint = (uint32_t)table->fingerprint,
                          .watch = {0, NEVER},
                          .stale_if_error = service->settings->cache.stale_if_error};
    if (service->tracker) {
        trust.watch = tracker_watch(service->tracker);
        trust.redis = tracker_alive(service->tracker, now) && !evictor_owes(service->evictor);
    }
    return trust;
}
