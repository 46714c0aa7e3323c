/* Picks the driver for a URL, and does around its calls what every driver would have to. */
#include <stdlib.h>

#include "driver.h"
#include "sql.h"

/* A driver that was left out of the build has only its name and its URLs. */
#ifndef WITH_CLICKHOUSE
const struct driver clickhouse_driver = {.kind = "clickhouse", .url_prefixes = {"clickhouse://"}};
#endif
#ifndef WITH_PHOENIX
const struct driver phoenix_driver = {.kind = "phoenix", .url_prefixes = {"phoenix://"}};
#endif

static const struct driver *const drivers[] = {
    &postgres_driver,
    &sqlite_driver,
    &phoenix_driver,
    &clickhouse_driver,
};

static bool takes(const struct driver *driver, const char *url)
{
    for (size_t i = 0; i < ARRAY_LEN(driver->url_prefixes) && driver->url_prefixes[i]; i++)
        if (str_starts_with(str_of(url), str_of(driver->url_prefixes[i])))
            return true;
    return false;
}

/* Does not repeat the URL, which may hold a password anywhere. */
static void explain_unknown_url(struct error *error)
{
    struct buf known = {0};
    for (size_t i = 0; i < ARRAY_LEN(drivers); i++)
        buf_printf(&known, "%s%s", i ? " or " : "", drivers[i]->url_prefixes[0]);
    error_set(error, ERROR_SETTINGS, "a database URL must begin with %s", buf_text(&known));
    buf_free(&known);
}

struct store *store_new(const char *url, struct error *error)
{
    for (size_t i = 0; i < ARRAY_LEN(drivers); i++) {
        if (!takes(drivers[i], url))
            continue;
        if (drivers[i]->create)
            return drivers[i]->create(url, error);
        error_set(error, ERROR_SETTINGS, "this dimserve was built without %s (-D%s=enabled)",
                  drivers[i]->kind, drivers[i]->kind);
        return NULL;
    }
    explain_unknown_url(error);
    return NULL;
}

void store_free(struct store *store)
{
    if (!store)
        return;
    free(store->address);
    store->driver->destroy(store);
}

const char *store_kind(const struct store *store)
{
    return store->driver->kind;
}

const char *store_address(const struct store *store)
{
    return store->address;
}

bool store_ping(struct store *store, deadline_t deadline, struct error *error)
{
    return store->driver->ping(store, deadline, error);
}

bool store_list(struct store *store, struct name_list *names, deadline_t deadline,
                struct error *error)
{
    *names = (struct name_list){0};
    if (store->driver->list(store, names, deadline, error))
        return true;
    name_list_free(names);
    return false;
}

bool store_describe(struct store *store, const char *const *names, const bool *literal,
                    size_t count, struct table **tables, deadline_t deadline, struct error *error)
{
    if (count == 0)
        return true;
    struct source *sources = xcalloc(count, sizeof *sources);
    for (size_t i = 0; i < count; i++) {
        sources[i] = sql_parse_source(names[i], literal[i]);
        tables[i] = NULL;
    }
    bool ok = store->driver->describe(store, sources, count, tables, deadline, error);
    for (size_t i = 0; i < count; i++) {
        sql_free_source(&sources[i]);
        if (!ok && tables[i]) {
            table_unref(tables[i]);
            tables[i] = NULL;
        }
    }
    free(sources);
    return ok;
}

bool harvest_has_room(const struct harvest *harvest, size_t bytes, struct error *error)
{
    if (harvest->bytes + bytes <= MAX_ANSWER_BYTES)
        return true;
    return fail(error, ERROR_TOO_LARGE, "the rows of %s come to more than %zu MiB; ask for fewer",
                harvest->table->name, MAX_ANSWER_BYTES / MIB);
}

bool harvest_keep(struct harvest *harvest, size_t position, struct error *error)
{
    struct row *row = row_builder_finish(harvest->builder);
    harvest->rows[position] = row;
    harvest->count++;
    harvest->bytes += row->len;
    return harvest_has_room(harvest, 0, error);
}

static struct harvest harvest_begin(const struct table *table, struct row **rows, size_t room)
{
    for (size_t i = 0; i < room; i++)
        rows[i] = NULL;
    return (struct harvest){.table = table, .builder = row_builder_new(table), .rows = rows};
}

static void harvest_end(struct harvest *harvest, size_t room, bool keep)
{
    row_builder_free(harvest->builder);
    if (keep)
        return;
    for (size_t i = 0; i < room; i++) {
        row_unref(harvest->rows[i]);
        harvest->rows[i] = NULL;
    }
    harvest->count = 0;
}

bool store_get(struct store *store, const struct table *table, const struct conditions *wanted,
               size_t count, struct row **rows, deadline_t deadline, struct error *error)
{
    struct harvest harvest = harvest_begin(table, rows, count);
    bool ok = count == 0 || store->driver->get(store, wanted, count, &harvest, deadline, error);
    harvest_end(&harvest, count, ok);
    return ok;
}

bool store_scan(struct store *store, const struct table *table, const struct scan *scan,
                struct row **rows, size_t *count, deadline_t deadline, struct error *error)
{
    struct harvest harvest = harvest_begin(table, rows, scan->limit);
    bool ok = store->driver->scan(store, scan, &harvest, deadline, error);
    harvest_end(&harvest, scan->limit, ok);
    *count = harvest.count;
    return ok;
}

bool store_notices_writes(const struct store *store)
{
    return store->driver->poll_writes != NULL;
}

bool store_poll_writes(struct store *store, bool *written, deadline_t deadline, struct error *error)
{
    return store->driver->poll_writes(store, written, deadline, error);
}

bool store_execute(struct store *store, const char *sql, deadline_t deadline, struct error *error)
{
    return store->driver->execute(store, sql, deadline, error);
}

bool store_create_table(struct store *store, const char *name, const struct new_column *columns,
                        size_t count, const struct column_list *key, deadline_t deadline,
                        struct error *error)
{
    struct new_table wanted = {sql_parse_source(name, false), columns, count, key};
    bool ok = store->driver->create_table(store, &wanted, deadline, error);
    sql_free_source(&wanted.name);
    return ok;
}

bool store_add_columns(struct store *store, const struct table *table,
                       const struct new_column *columns, size_t count, deadline_t deadline,
                       struct error *error)
{
    return count == 0 || store->driver->add_columns(store, table, columns, count, deadline, error);
}

void store_set_fence(struct store *store, bool (*may_write)(void *context, struct error *error),
                     void *context)
{
    store->may_write = may_write;
    store->fence_context = context;
}

bool store_may_write(struct store *store, struct error *error)
{
    return !store->may_write || store->may_write(store->fence_context, error);
}

bool store_write(struct store *store, const struct table *table, const struct write *writes,
                 size_t count, deadline_t deadline, struct error *error)
{
    return count == 0 || store->driver->write(store, table, writes, count, deadline, error);
}
