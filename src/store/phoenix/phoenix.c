/* HBase, through a Phoenix Query Server. */
#include "phoenix.h"

#include <ctype.h>
#include <stdlib.h>

#include "../sql.h"

#define DEFAULT_PORT 8765

char *phx_fold(struct identifier identifier)
{
    char *name = xstrdup(identifier.text);
    for (char *at = name; !identifier.quoted && *at; at++)
        *at = (char)toupper((unsigned char)*at);
    return name;
}

char *phx_schema_of(const struct session *session, const struct source *source)
{
    return *source->schema.text ? phx_fold(source->schema) : xstrdup(session->schema);
}

static struct store *create(const char *url, struct error *error)
{
    struct web *web = web_new(url, DEFAULT_PORT, error);
    if (!web)
        return NULL;
    struct session *session = xcalloc(1, sizeof *session);
    session->store = (struct store){&phoenix_driver, xstrdup(web_address(web))};
    session->wire.web = web;
    struct source name = sql_parse_source(web_name(web), false);
    session->schema = phx_fold(name.relation);
    sql_free_source(&name);
    return &session->store;
}

static void destroy(struct store *store)
{
    struct error ignored;
    struct session *session = session_of(store, NEVER, &ignored);
    session_close(session);
    web_free(session->wire.web);
    arena_free(&session->wire.arena);
    free(session->schema);
    free(session);
}

/* A Query Server answers for itself even while HBase is away. */
static bool ping(struct store *store, deadline_t deadline, struct error *error)
{
    struct statement statement = {0};
    struct rows rows;
    buf_add_text(&statement.sql, "SELECT TABLE_NAME FROM SYSTEM.\"CATALOG\" LIMIT 1");
    bool ok = session_query(session_of(store, deadline, error), &statement, 1, &rows);
    statement_free(&statement);
    return ok;
}

/* Phoenix takes one statement at a time. */
static bool execute(struct store *store, const char *sql, deadline_t deadline, struct error *error)
{
    struct statement statement = {0};
    buf_add_text(&statement.sql, sql);
    bool ok = session_change(session_of(store, deadline, error), &statement, NULL);
    statement_free(&statement);
    return ok;
}

const struct driver phoenix_driver = {
    .kind = "phoenix",
    .url_prefixes = {"phoenix://"},
    .create = create,
    .destroy = destroy,
    .ping = ping,
    .list = phx_list,
    .describe = phx_describe,
    .get = phx_get,
    .scan = phx_scan,
    .execute = execute,
    .create_table = phx_create_table,
    .add_columns = phx_add_columns,
    .write = phx_write,
    .create_index = phx_create_index,
    .index_state = phx_index_state,
};
