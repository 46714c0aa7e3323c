/* The service's parts, for the other files of this folder. Fixed once it has started. */
#pragma once

#include "dimserve/cache/tracker.h"
#include "dimserve/lookup/service.h"

/* Written by its loop alone. */
struct waiting_count {
    _Alignas(CACHE_LINE) _Atomic size_t keys;
};

struct service {
    const struct settings *settings;
    struct catalog *catalog;
    struct pool **pools; /* one for each store */
    struct memory *memory;
    struct evictor *evictor;
    struct tracker *tracker; /* NULL without Redis */
    struct ticker *keeper;   /* NULL without Redis */
    struct chores *chores;
    struct following *following;
    struct waiting_count *waiting; /* one for each loop */
    atomic_uint loops;
};

/* following.c */
struct following *following_new(const struct settings *settings);
void following_free(struct following *following);
/* Takes over what another instance vouches for. Blocks; from one thread only. */
void following_listen(struct service *service);
