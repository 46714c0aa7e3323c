/* A global index of the columns alone. read.c's hint has Phoenix fetch the rest of each row from
 * the table, so the index takes little room and serves whatever columns the table gains.
 *
 * A build that died looks like one under way. Each therefore makes an index of its own, with a
 * random end to its name, and drops the unfinished others: none can declare another's complete. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "../sql.h"
#include "phoenix.h"
#include "values.h"

#define LONGEST_CACHING_MS 600000

static void add_catalog_query(struct statement *statement, const char *field,
                              const struct table *table, const char *name_field)
{
    const struct column text = {.type = TYPE_TEXT};
    buf_printf(&statement->sql,
               "SELECT %s FROM SYSTEM.\"CATALOG\" WHERE TENANT_ID IS NULL AND COLUMN_NAME IS NULL"
               " AND COLUMN_FAMILY IS NULL AND TABLE_SCHEM %s",
               field, table->schema ? "= " : "IS NULL");
    if (table->schema)
        phx_add_value(statement, &text, str_of(table->schema));
    buf_printf(&statement->sql, " AND %s = ", name_field);
    phx_add_value(statement, &text, str_of(table->relation));
}

/* Those of ours on these columns that are not active. */
static bool find_unfinished(struct session *session, const struct table *table,
                            const struct column_list *columns, struct name_list *names)
{
    struct statement statement = {0};
    add_catalog_query(&statement, "TABLE_NAME", table, "DATA_TABLE_NAME");
    buf_add_text(&statement.sql, " AND INDEX_STATE <> 'a'");
    char *stem = sql_index_name(table->relation, NULL, table, columns);
    struct rows rows;
    bool ok = session_query(session, &statement, 1, &rows);
    for (size_t i = 0; ok && i < rows.count; i++) {
        const Avatica__Value *value = rows.at[i]->cells[0]->scalar;
        struct str name = value ? (struct str){(char *)value->text.data, value->text.len} : STR("");
        if (str_starts_with(name, str_of(stem)))
            name_list_add(names, arena_text(&statement.arena, name));
    }
    free(stem);
    statement_free(&statement);
    return ok;
}

bool phx_index_state(struct store *store, const struct table *table,
                     const struct column_list *columns, enum index_state *state,
                     deadline_t deadline, struct error *error)
{
    struct name_list names = {0};
    bool ok = find_unfinished(session_of(store, deadline, error), table, columns, &names);
    *state = names.count ? INDEX_BUILDING : INDEX_ABSENT;
    name_list_free(&names);
    return ok;
}

/* VERB "name" ON table REST */
static bool change_index(struct session *session, const char *verb, const char *name,
                         const struct table *table, const char *rest)
{
    struct statement statement = {0};
    buf_add_text(&statement.sql, verb);
    sql_add_name(&statement.sql, name);
    buf_add_text(&statement.sql, " ON ");
    sql_add_relation(&statement.sql, table);
    buf_add_text(&statement.sql, rest);
    return phx_define(session, &statement);
}

static bool drop_unfinished(struct session *session, const struct table *table,
                            const struct column_list *columns)
{
    struct name_list names = {0};
    bool ok = find_unfinished(session, table, columns, &names);
    for (size_t i = 0; ok && i < names.count; i++)
        ok = change_index(session, "DROP INDEX IF EXISTS ", names.names[i], table, "");
    name_list_free(&names);
    return ok;
}

/* For how long a client may go on writing the table as it last saw it: without the new index. */
static bool read_caching(struct session *session, const struct table *table, usec_t *caching)
{
    struct statement statement = {0};
    add_catalog_query(&statement, "UPDATE_CACHE_FREQUENCY", table, "TABLE_NAME");
    struct rows rows;
    bool ok = session_query(session, &statement, 1, &rows);
    statement_free(&statement);
    const Avatica__Value *value = ok && rows.count ? rows.at[0]->cells[0]->scalar : NULL;
    int64_t ms = value && !value->is_null ? value->number : 0;
    if (ms > LONGEST_CACHING_MS)
        return fail(session->wire.error, ERROR_INVALID_VALUE,
                    "writers of %s would not notice a new index for too long; set its "
                    "UPDATE_CACHE_FREQUENCY to at most %d, and restart them",
                    table->relation, LONGEST_CACHING_MS);
    *caching = ms * MSEC;
    return ok;
}

static bool check_comparable(const struct table *table, const struct column_list *columns,
                             struct error *error)
{
    for (size_t i = 0; i < columns->count; i++) {
        const struct column *column = &table->columns[columns->at[i]];
        if (column->type == TYPE_ARRAY || column->type == TYPE_OTHER ||
            strcmp(column->store_type, "VARBINARY") == 0)
            return fail(error, ERROR_INVALID_VALUE, "Phoenix cannot index %s of %s, which is %s",
                        column->name, table->relation, column->store_type);
    }
    return true;
}

/* ASYNC only declares the index. It is filled once every writer knows of it. */
static bool fill_after(struct session *session, const char *name, const struct table *table,
                       usec_t caching)
{
    deadline_t known_at = clock_now() + caching;
    if (known_at >= session->wire.deadline)
        return fail(session->wire.error, ERROR_TIMEOUT,
                    "no time was left to wait out the UPDATE_CACHE_FREQUENCY of %s",
                    table->relation);
    while (clock_now() < known_at)
        usleep(100 * MSEC);
    return change_index(session, "ALTER INDEX ", name, table, " REBUILD");
}

bool phx_create_index(struct store *store, const struct table *table,
                      const struct column_list *columns, deadline_t deadline, struct error *error)
{
    struct session *session = session_of(store, deadline, error);
    usec_t caching = 0;
    if (!check_comparable(table, columns, error) || !read_caching(session, table, &caching) ||
        !drop_unfinished(session, table, columns))
        return false;
    char *stem = sql_index_name(table->relation, NULL, table, columns);
    char *name = xasprintf("%s_%04" PRIx16, stem, (uint16_t)random_u64());
    struct buf rest = {0};
    for (size_t i = 0; i < columns->count; i++)
        buf_printf(&rest, "%s%s", i ? ", " : " (", table->columns[columns->at[i]].store_hint);
    buf_add_text(&rest, caching ? ") ASYNC" : ")");
    bool ok = change_index(session, "CREATE INDEX ", name, table, buf_text(&rest)) &&
              (!caching || fill_after(session, name, table, caching));
    buf_free(&rest);
    free(name);
    free(stem);
    return ok;
}
