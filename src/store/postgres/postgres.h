/* The parts of the PostgreSQL driver. */
#pragma once

#include "../driver.h"
#include "dimserve/store/postgres/session.h"

/* The first half of our advisory locks' keys: "dims" in ASCII. */
#define PG_LOCK_CLASS "1684630899"

struct pg_store {
    struct store store;
    struct pg_session session;
};

static inline struct pg_session *pg_session_of(struct store *store)
{
    return &CONTAINER_OF(store, struct pg_store, store)->session;
}

static inline bool pg_failed_with(const struct pg_session *session, const char *sqlstate)
{
    return strcmp(session->sqlstate, sqlstate) == 0;
}

bool pg_list(struct store *store, struct name_list *names, deadline_t deadline,
             struct error *error);
bool pg_describe(struct store *store, const struct source *sources, size_t count,
                 struct table **tables, deadline_t deadline, struct error *error);
bool pg_get(struct store *store, const struct conditions *wanted, size_t count,
            struct harvest *harvest, deadline_t deadline, struct error *error);
bool pg_scan(struct store *store, const struct scan *scan, struct harvest *harvest,
             deadline_t deadline, struct error *error);
bool pg_create_table(struct store *store, const struct new_table *table, deadline_t deadline,
                     struct error *error);
bool pg_add_columns(struct store *store, const struct table *table,
                    const struct new_column *columns, size_t count, deadline_t deadline,
                    struct error *error);
bool pg_write(struct store *store, const struct table *table, const struct write *writes,
              size_t count, deadline_t deadline, struct error *error);
bool pg_create_index(struct store *store, const struct table *table,
                     const struct column_list *columns, deadline_t deadline, struct error *error);
bool pg_index_state(struct store *store, const struct table *table,
                    const struct column_list *columns, enum index_state *state, deadline_t deadline,
                    struct error *error);
