/* Creating tables and columns. */
#include <stdlib.h>
#include <unistd.h>

#include "../sql.h"
#include "phoenix.h"
#include "values.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
#define MAX_NAME_BYTES 200 /* with the schema; HBase makes a directory of it */
#define MAX_COLUMN_NAME_BYTES 1024
#define COLUMN_EXISTS 514
#define NO_SUCH_SCHEMA 722
#define VARBINARY_INSIDE_KEY 1005
#define TABLE_EXISTS 1013
#define SEQUENCE_EXISTS 1200
#define LONGEST_CREATION (30 * SECOND)
#define LOCK_POLL (200 * MSEC)

static bool check_table_name(const char *schema, const char *name, struct error *error)
{
    char *whole = xasprintf("%s%s", schema, name);
    size_t len = strlen(whole);
    bool ok = *name && *whole != '-' && *name != '-' && len <= MAX_NAME_BYTES &&
              strspn(whole, NAME_CHARACTERS) == len;
    free(whole);
    return ok ||
           fail(error, ERROR_INVALID_VALUE,
                "HBase takes table names of at most %d ASCII letters, digits, _ and -, not %s",
                MAX_NAME_BYTES, name);
}

static bool check_column_names(const struct new_column *columns, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (strchr(columns[i].name, '"') || strlen(columns[i].name) > MAX_COLUMN_NAME_BYTES)
            return fail(error, ERROR_INVALID_VALUE,
                        "Phoenix takes column names of at most %d bytes and without a double "
                        "quote, not %s",
                        MAX_COLUMN_NAME_BYTES, columns[i].name);
    return true;
}

bool phx_define(struct session *session, struct statement *statement)
{
    struct wire *wire = &session->wire;
    bool ok;
    for (unsigned failures = 0;
         !(ok = session_change(session, statement, NULL)) && wire->code == CONCURRENT_CHANGE;)
        usleep((useconds_t)clock_backoff(&failures));
    statement_free(statement);
    if (!ok && (wire->code == NO_SUCH_SCHEMA || wire->code == VARBINARY_INSIDE_KEY ||
                (str_starts_with(str_of(wire->state), STR("42")) && wire->state[2] != 'M')))
        wire->error->kind = ERROR_INVALID_VALUE;
    return ok || wire->code == TABLE_EXISTS;
}

/* The key's columns must be declared in key order, so they trade places among themselves. */
static void add_definitions(struct buf *sql, const struct new_table *table)
{
    for (size_t i = 0, keyed = 0; i < table->count; i++) {
        bool in_key = column_list_has(table->key, i);
        buf_add_text(sql, i ? ", " : " (");
        sql_add_definition(sql, &table->columns[in_key ? table->key->at[keyed++] : i],
                           phx_add_type);
        buf_add_text(sql, in_key ? " NOT NULL" : "");
    }
    for (size_t i = 0; i < table->key->count; i++) {
        buf_add_text(sql, i ? ", " : " CONSTRAINT PK PRIMARY KEY (");
        sql_add_name(sql, table->columns[table->key->at[i]].name);
    }
    buf_add_text(sql, "))");
}

static bool change_lock(struct session *session, const char *verb, const char *schema,
                        const char *table)
{
    struct statement statement = {0};
    char *name = xasprintf("DIMSERVE_CREATING_%s", table);
    buf_add_text(&statement.sql, verb);
    sql_add_relation(&statement.sql,
                     &(struct table){.schema = *schema ? (char *)schema : NULL, .relation = name});
    free(name);
    return phx_define(session, &statement);
}

/* Phoenix looks for a table before it locks its name, so two that are created at once merge into
 * one that can never be read. Creating a sequence is atomic, so one serves as the lock. A holder
 * that takes too long is taken for dead. */
static bool lock(struct session *session, const char *schema, const char *table)
{
    struct wire *wire = &session->wire;
    struct error before = *wire->error;
    deadline_t now = clock_now();
    deadline_t stale_at = now + usec_min(LONGEST_CREATION, (wire->deadline - now) / 2);
    while (!change_lock(session, "CREATE SEQUENCE ", schema, table)) {
        if (wire->code != SEQUENCE_EXISTS)
            return false;
        *wire->error = before;
        if (clock_now() >= stale_at)
            break;
        usleep(LOCK_POLL);
    }
    return true;
}

static void unlock(struct session *session, const char *schema, const char *table)
{
    struct error before = *session->wire.error;
    change_lock(session, "DROP SEQUENCE IF EXISTS ", schema, table);
    *session->wire.error = before;
}

bool phx_create_table(struct store *store, const struct new_table *table, deadline_t deadline,
                      struct error *error)
{
    if (table->key->count == 0)
        return fail(error, ERROR_INVALID_VALUE, "a Phoenix table needs a key");
    struct session *session = session_of(store, deadline, error);
    char *schema = phx_schema_of(session, &table->name);
    char *name = phx_fold(table->name.relation);
    bool ok = check_table_name(schema, name, error) &&
              check_column_names(table->columns, table->count, error) &&
              lock(session, schema, name);
    if (ok) {
        struct statement statement = {0};
        buf_add_text(&statement.sql, "CREATE TABLE IF NOT EXISTS ");
        sql_add_relation(&statement.sql,
                         &(struct table){.schema = *schema ? schema : NULL, .relation = name});
        add_definitions(&statement.sql, table);
        ok = phx_define(session, &statement);
        unlock(session, schema, name);
    }
    free(schema);
    free(name);
    return ok;
}

/* That of the last column to have one, with its dot. Another would be a new family in HBase. */
static struct str last_family(const struct table *table)
{
    for (size_t i = table->column_count; i-- > 0;) {
        const char *spelt = table->columns[i].store_hint;
        const char *end = strchr(spelt + 1, '"');
        if (end && end[1] == '.')
            return (struct str){spelt, (size_t)(end + 2 - spelt)};
    }
    return STR("");
}

static bool add_together(struct session *session, const struct table *table,
                         const struct new_column *columns, size_t count)
{
    struct statement statement = {0};
    buf_add_text(&statement.sql, "ALTER TABLE ");
    sql_add_relation(&statement.sql, table);
    for (size_t i = 0; i < count; i++) {
        buf_add_text(&statement.sql, i ? ", " : " ADD ");
        buf_add_str(&statement.sql, last_family(table));
        sql_add_definition(&statement.sql, &columns[i], phx_add_type);
    }
    return phx_define(session, &statement);
}

/* An ALTER TABLE takes seconds, and adds none of its columns if any is there. IF NOT EXISTS would
 * only hide that. */
bool phx_add_columns(struct store *store, const struct table *table,
                     const struct new_column *columns, size_t count, deadline_t deadline,
                     struct error *error)
{
    struct session *session = session_of(store, deadline, error);
    if (!check_column_names(columns, count, error))
        return false;
    if (add_together(session, table, columns, count))
        return true;
    if (session->wire.code != COLUMN_EXISTS)
        return false;
    for (size_t i = 0; count > 1 && i < count; i++)
        if (!add_together(session, table, &columns[i], 1) && session->wire.code != COLUMN_EXISTS)
            return false;
    return true;
}
