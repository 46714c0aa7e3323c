/* What a kind of store provides. store.h and write.h state what each function promises. */
#pragma once

#include "dimserve/store/index.h"
#include "dimserve/store/write.h"

/* The first member of each driver's own state. */
struct store {
    const struct driver *driver;
    char *address; /* from malloc; store_free frees it */
    bool (*may_write)(void *context, struct error *error);
    void *fence_context;
};

/* Asks the fence, if one is set: see store_set_fence for when. */
MUST_CHECK bool store_may_write(struct store *store, struct error *error);

/* One part of a relation's name. */
struct identifier {
    char *text;
    bool quoted; /* its letter case counts */
};

struct source {
    struct identifier schema; /* "" where none was given */
    struct identifier relation;
};

/* Where a driver puts the rows that it reads. If the driver fails, its caller releases them. */
struct harvest {
    const struct table *table;
    struct row_builder *builder;
    struct row **rows; /* all NULL at first */
    size_t count;      /* how many were kept */
    size_t bytes;
};

/* False with ERROR_TOO_LARGE unless that many more bytes fit in an answer. */
MUST_CHECK bool harvest_has_room(const struct harvest *harvest, size_t bytes, struct error *error);
/* Finishes the builder's row as rows[position]. */
MUST_CHECK bool harvest_keep(struct harvest *harvest, size_t position, struct error *error);

/* A table to create. */
struct new_table {
    struct source name;
    const struct new_column *columns;
    size_t count;
    const struct column_list *key;
};

struct driver {
    const char *kind;
    const char *url_prefixes[2];
    struct store *(*create)(const char *url, struct error *error);
    void (*destroy)(struct store *store);
    bool (*ping)(struct store *store, deadline_t deadline, struct error *error);
    bool (*list)(struct store *store, struct name_list *names, deadline_t deadline,
                 struct error *error);
    /* `tables` is all NULL at first, and is released by the caller on failure. */
    bool (*describe)(struct store *store, const struct source *sources, size_t count,
                     struct table **tables, deadline_t deadline, struct error *error);
    /* `count` is at least 1. */
    bool (*get)(struct store *store, const struct conditions *wanted, size_t count,
                struct harvest *harvest, deadline_t deadline, struct error *error);
    bool (*scan)(struct store *store, const struct scan *scan, struct harvest *harvest,
                 deadline_t deadline, struct error *error);
    /* NULL where the store cannot tell. */
    bool (*poll_writes)(struct store *store, bool *written, deadline_t deadline,
                        struct error *error);
    bool (*execute)(struct store *store, const char *sql, deadline_t deadline, struct error *error);
    /* Does nothing where the name is taken. */
    bool (*create_table)(struct store *store, const struct new_table *table, deadline_t deadline,
                         struct error *error);
    /* For both, `count` is at least 1. */
    bool (*add_columns)(struct store *store, const struct table *table,
                        const struct new_column *columns, size_t count, deadline_t deadline,
                        struct error *error);
    bool (*write)(struct store *store, const struct table *table, const struct write *writes,
                  size_t count, deadline_t deadline, struct error *error);
    /* For both, the table shows no such index. This one gets it with no column hidden. */
    bool (*create_index)(struct store *store, const struct table *table,
                         const struct column_list *columns, deadline_t deadline,
                         struct error *error);
    /* *state is INDEX_ABSENT at first. NULL where none is ever half built. */
    bool (*index_state)(struct store *store, const struct table *table,
                        const struct column_list *columns, enum index_state *state,
                        deadline_t deadline, struct error *error);
};

extern const struct driver clickhouse_driver;
extern const struct driver phoenix_driver;
extern const struct driver postgres_driver;
extern const struct driver sqlite_driver;
