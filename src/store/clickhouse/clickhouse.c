#include "clickhouse.h"

#include <stdlib.h>

#define DEFAULT_PORT 8123

static struct store *create(const char *url, struct error *error)
{
    struct web *web = web_new(url, DEFAULT_PORT, error);
    if (!web)
        return NULL;
    struct ch_store *self = xcalloc(1, sizeof *self);
    self->store = (struct store){&clickhouse_driver, xstrdup(web_address(web))};
    self->web = web;
    return &self->store;
}

static void destroy(struct store *store)
{
    struct ch_store *self = ch_store_of(store);
    ch_free_histories(self);
    web_free(self->web);
    free(self);
}

static bool ping(struct store *store, deadline_t deadline, struct error *error)
{
    struct ch_call call = ch_begin(store, deadline, error);
    ch_add(&call, "SELECT 1");
    return ch_end(&call, ch_select_texts(&call, 1, &(struct ch_texts){0}));
}

/* ClickHouse takes one statement at a time. */
static bool execute(struct store *store, const char *sql, deadline_t deadline, struct error *error)
{
    struct ch_call call = ch_begin(store, deadline, error);
    ch_add(&call, sql);
    return ch_end(&call, ch_change(&call));
}

const struct driver clickhouse_driver = {
    .kind = "clickhouse",
    .url_prefixes = {"clickhouse://"},
    .create = create,
    .destroy = destroy,
    .ping = ping,
    .list = ch_list,
    .describe = ch_describe,
    .get = ch_get,
    .scan = ch_scan,
    .execute = execute,
    .create_table = ch_create_table,
    .add_columns = ch_add_columns,
    .write = ch_write,
    .create_index = ch_create_index,
    .index_state = ch_index_state,
};
