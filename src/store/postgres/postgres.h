/* The parts of the PostgreSQL driver. */
#pragma once

#include "../driver.h"
#include "dimserve/store/postgres/session.h"

struct pg_store {
    struct store store;
    struct pg_session session;
};

static inline struct pg_session *pg_session_of(struct store *store)
{
    return &CONTAINER_OF(store, struct pg_store, store)->session;
}

bool pg_list(struct store *store, struct name_list *names, deadline_t deadline,
             struct error *error);
bool pg_describe(struct store *store, const struct source *sources, size_t count,
                 struct table **tables, deadline_t deadline, struct error *error);
bool pg_get(struct store *store, const struct conditions *wanted, size_t count,
            struct harvest *harvest, deadline_t deadline, struct error *error);
bool pg_scan(struct store *store, const struct scan *scan, struct harvest *harvest,
             deadline_t deadline, struct error *error);
