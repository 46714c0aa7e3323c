/* An Avatica connection and its prepared statements. Each call is made again on a new connection if
 * the server turns out to have forgotten either, so what it runs must be safe to repeat. */
#pragma once

#include "../driver.h"
#include "wire.h"

#define KEPT_STATEMENTS 32

struct prepared {
    char *sql; /* NULL: a free place */
    uint32_t id;
    uint64_t used_at; /* on the scale of session.uses */
};

struct session {
    struct store store;
    struct wire wire;
    char *schema;        /* the URL's; "" for none */
    char connection[48]; /* its id; "" before the first */
    bool usable;         /* else it is closed and replaced by the next call */
    struct prepared prepared[KEPT_STATEMENTS];
    uint64_t uses;
};

/* SQL, and the values for its question marks. A zeroed struct is an empty one. */
struct statement {
    struct buf sql;
    struct buf values; /* of Avatica__Value *, in the arena */
    struct arena arena;
};

/* Leaves it empty and usable. */
void statement_free(struct statement *statement);

/* Valid until the session's next call. */
struct rows {
    Avatica__Row **at;
    size_t count;
};

/* The store's session, whose calls from now on have this deadline and set this error. */
struct session *session_of(struct store *store, deadline_t deadline, struct error *error);
/* Tells the server, if that takes only a moment. */
void session_close(struct session *session);

/* All the rows of a SELECT, each with at least `width` cells. */
MUST_CHECK bool session_query(struct session *session, struct statement *statement, size_t width,
                              struct rows *rows);
/* The same for JDBC's getColumns, whose names are LIKE patterns. */
MUST_CHECK bool session_columns(struct session *session, const char *schema, const char *table,
                                size_t width, struct rows *rows);
/* Runs any other statement and commits it, if the fence allows. `changed` may be NULL. */
MUST_CHECK bool session_change(struct session *session, struct statement *statement,
                               uint64_t *changed);
/* The same for a statement that holds its values `times` times over, with one commit. */
MUST_CHECK bool session_change_many(struct session *session, struct statement *statement,
                                    size_t times);
