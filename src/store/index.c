/* What is the same for every store about an index of its own: its name, and when one is needed. */
#include "dimserve/store/index.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "sql.h"

/* With the rest of the name, within PostgreSQL's 63. */
#define RELATION_BYTES 32

const char *index_state_name(enum index_state state)
{
    static const char *const names[] = {
        [INDEX_ABSENT] = "absent", [INDEX_BUILDING] = "building", [INDEX_READY] = "ready"};
    return names[state];
}

const struct table_index *store_index_on(const struct table *table,
                                         const struct column_list *columns)
{
    for (size_t i = 0; i < table->index_count; i++) {
        const struct column_list *has = &table->indexes[i].columns;
        size_t leading = 0;
        while (leading < has->count && column_list_has(columns, has->at[leading]))
            leading++;
        if (leading >= columns->count)
            return &table->indexes[i];
    }
    return NULL;
}

/* A renamed table keeps its indexes' names, so the identity tells them from its successor's. */
char *sql_index_name(const char *relation, const char *identity, const struct table *table,
                     const struct column_list *columns)
{
    uint64_t hash = XXH3_64bits(relation, strlen(relation));
    if (identity)
        hash = XXH3_64bits_withSeed(identity, strlen(identity), hash);
    for (size_t i = 0; i < columns->count; i++) {
        const char *column = table->columns[columns->at[i]].name;
        hash = XXH3_64bits_withSeed(column, strlen(column), hash);
    }
    char *plain = xstrndup(relation, size_min(strlen(relation), RELATION_BYTES));
    for (char *at = plain; *at; at++)
        *at = isascii(*at) && isalnum(*at) ? (char)tolower(*at) : '_';
    char *name = xasprintf("dimserve_%s_%08" PRIx32, plain, (uint32_t)hash);
    free(plain);
    return name;
}

bool store_index_state(struct store *store, const struct table *table,
                       const struct column_list *columns, enum index_state *state,
                       deadline_t deadline, struct error *error)
{
    *state = store_index_on(table, columns) ? INDEX_READY : INDEX_ABSENT;
    if (*state == INDEX_READY || !store->driver->index_state)
        return true;
    return store->driver->index_state(store, table, columns, state, deadline, error);
}

/* The relation as it is now, with no column hidden, and where the columns are in it. */
static struct table *describe_again(struct store *store, const struct table *table,
                                    struct column_list *columns, deadline_t deadline,
                                    struct error *error)
{
    struct buf name = {0};
    store_spell_name(&name, table);
    struct table *now = NULL;
    bool ok = store_describe(store, &(const char *){buf_text(&name)}, &(bool){false}, 1, &now,
                             deadline, error) &&
              (now || fail(error, ERROR_FAILED, "%s has just been dropped", table->relation));
    buf_free(&name);
    for (size_t i = 0; ok && i < columns->count; i++) {
        const char *column = table->columns[columns->at[i]].name;
        int at = table_find_column(now, str_of(column));
        ok = at >= 0 ||
             fail(error, ERROR_FAILED, "%s has just lost its column %s", table->relation, column);
        columns->at[i] = (uint16_t)at;
    }
    if (ok)
        return now;
    table_unref(now);
    return NULL;
}

bool store_ensure_index(struct store *store, const struct table *table,
                        const struct column_list *columns, deadline_t deadline, struct error *error)
{
    struct column_list moved = *columns;
    struct table *now = describe_again(store, table, &moved, deadline, error);
    bool ok = now && (store_index_on(now, &moved) ||
                      store->driver->create_index(store, now, &moved, deadline, error));
    table_unref(now);
    return ok;
}
