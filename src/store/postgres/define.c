/* Creating tables and columns. */
#include <ctype.h>
#include <unistd.h>

#include "../sql.h"
#include "postgres.h"
#include "values.h"

#define MAX_PRECISION 1000
/* Lookups queue behind an ALTER TABLE that waits for its lock, so it waits in short spells. */
#define LOCK_SPELL "200ms"
#define LOCK_PAUSE (200 * MSEC)
#define LOCK_TRIES 5

static void add_type(struct buf *sql, struct column_type type)
{
    static const char *const names[TYPE_OTHER + 1] = {
        [TYPE_BOOLEAN] = "boolean",
        [TYPE_INTEGER] = "bigint",
        [TYPE_DECIMAL] = "numeric",
        [TYPE_FLOAT32] = "real",
        [TYPE_FLOAT64] = "double precision",
        [TYPE_UUID] = "uuid",
        [TYPE_DATE] = "date",
        [TYPE_TIME] = "time",
        [TYPE_TIMESTAMP] = "timestamp",
        [TYPE_TIMESTAMP_TZ] = "timestamptz",
        [TYPE_BINARY] = "bytea",
        [TYPE_JSON] = "jsonb",
        [TYPE_ARRAY] = "jsonb",
    };
    if (type.type == TYPE_INTEGER && type.is_unsigned_64)
        buf_add_text(sql, "numeric(20,0)");
    else if (type.type == TYPE_DECIMAL && type.precision > 0 && type.precision <= MAX_PRECISION &&
             type.scale >= 0 && type.scale <= type.precision)
        buf_printf(sql, "numeric(%d,%d)", type.precision, type.scale);
    else
        buf_add_text(sql, names[type.type] ? names[type.type] : "text");
}

/* PostgreSQL would only give notice, and then no event would find the name that it made. */
static bool check_name(const char *name, struct error *error)
{
    return strlen(name) <= PG_NAME_BYTES ||
           fail(error, ERROR_INVALID_VALUE, "PostgreSQL takes names of at most %d bytes, not %s",
                PG_NAME_BYTES, name);
}

static bool check_names(const struct new_column *columns, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (!check_name(columns[i].name, error))
            return false;
    return true;
}

static void add_identifier(struct buf *sql, struct identifier identifier)
{
    size_t start = sql->len;
    sql_add_name(sql, identifier.text);
    for (size_t i = start; !identifier.quoted && i < sql->len; i++)
        sql->data[i] = (char)tolower((unsigned char)sql->data[i]);
}

/* IF NOT EXISTS does not see a table that is being made, so instances take turns. */
bool pg_create_table(struct store *store, const struct new_table *table, deadline_t deadline,
                     struct error *error)
{
    const struct source *name = &table->name;
    if (!check_name(name->schema.text, error) || !check_name(name->relation.text, error) ||
        !check_names(table->columns, table->count, error))
        return false;
    struct buf sql = {0};
    buf_add_text(&sql, "CREATE TABLE IF NOT EXISTS ");
    if (*name->schema.text) {
        add_identifier(&sql, name->schema);
        buf_add_char(&sql, '.');
    }
    add_identifier(&sql, name->relation);
    sql_add_definitions(&sql, table, add_type);
    struct pg_statement statements[] = {{"SELECT pg_advisory_xact_lock(" PG_LOCK_CLASS ", 0)"},
                                        {buf_text(&sql)}};
    struct pg_session *session = pg_session_of(store);
    bool ok = pg_run_writes(session, statements, ARRAY_LEN(statements), deadline, error);
    buf_free(&sql);
    if (!ok && *name->schema.text && pg_failed_with(session, "3F000"))
        error->kind = ERROR_INVALID_VALUE; /* no such schema */
    /* Another program made it meanwhile. */
    return ok || pg_failed_with(session, "42P07") || pg_failed_with(session, "23505");
}

/* The first lock holds up no read or write, so it can be waited for as long as it takes autovacuum
 * to give way, or another instance to add the same columns. */
static bool alter(struct pg_session *session, const char *lock, const char *sql,
                  deadline_t deadline, struct error *error)
{
    struct pg_statement statements[] = {
        {lock}, {"SET LOCAL lock_timeout = '" LOCK_SPELL "'"}, {sql}};
    for (int tries = 1;; tries++) {
        if (pg_run_writes(session, statements, ARRAY_LEN(statements), deadline, error))
            return true;
        if (!pg_failed_with(session, "55P03") || tries == LOCK_TRIES ||
            clock_now() + LOCK_PAUSE >= deadline)
            return false;
        usleep(LOCK_PAUSE);
    }
}

bool pg_add_columns(struct store *store, const struct table *table,
                    const struct new_column *columns, size_t count, deadline_t deadline,
                    struct error *error)
{
    if (!check_names(columns, count, error))
        return false;
    struct buf lock = {0};
    buf_add_text(&lock, "LOCK TABLE ");
    sql_add_relation(&lock, table);
    buf_add_text(&lock, " IN SHARE UPDATE EXCLUSIVE MODE");
    struct buf sql = {0};
    buf_add_text(&sql, "ALTER TABLE ");
    sql_add_relation(&sql, table);
    for (size_t i = 0; i < count; i++) {
        buf_printf(&sql, "%s ADD COLUMN IF NOT EXISTS ", i ? "," : "");
        sql_add_definition(&sql, &columns[i], add_type);
    }
    bool ok = alter(pg_session_of(store), buf_text(&lock), buf_text(&sql), deadline, error);
    buf_free(&lock);
    buf_free(&sql);
    return ok;
}
