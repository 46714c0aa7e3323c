/* ClickHouse over HTTP. Reads send no settings, so that a read-only user can make them. */
#pragma once

#include "../driver.h"
#include "dimserve/store/web.h"

/* The two columns that make a table one that dimserve can write. No description has them. */
#define CH_VERSION "_version"
#define CH_DELETED "_deleted"
/* Begins the comment of a column whose type stands in for another, and of a CH_VERSION of ours. */
#define CH_MARK "dimserve:"
#define CH_VIEW_SUFFIX "_current"
/* Under the default of max_query_size, with room for a query's fixed part. */
#define CH_QUERY_BYTES (128 * KIB)

enum ch_code {
    CH_UNKNOWN_TABLE = 60,
    CH_UNKNOWN_DATABASE = 81,
    CH_TABLE_IS_DROPPED = 218,
    CH_TOO_MANY_PARTS = 252,
    CH_ACCESS_DENIED = 497,
};

struct ch_store {
    struct store store;
    struct web *web;
    long code;    /* of the server's exception in the last request, or 0 */
    bool current; /* as of the last ch_note_release: has Bool, Date32 and DateTime64 */
    struct ch_history *histories;
};

static inline struct ch_store *ch_store_of(struct store *store)
{
    return CONTAINER_OF(store, struct ch_store, store);
}

/* One call of the driver. */
struct ch_call {
    struct ch_store *self;
    deadline_t deadline;
    struct error *error;
    struct buf sql;     /* the next statement; sending it empties this */
    struct arena arena; /* lasts until ch_end */
};

/* request.c */

struct ch_call ch_begin(struct store *store, deadline_t deadline, struct error *error);
/* Returns `ok`. */
bool ch_end(struct ch_call *call, bool ok);
/* Appends text to the statement. */
void ch_add(struct ch_call *call, const char *text);
/* `name` */
void ch_add_name(struct buf *sql, const char *name);
/* 'text' */
void ch_add_string(struct buf *sql, struct str text);
/* `database`.`relation` */
void ch_add_relation(struct buf *sql, const struct table *table);

/* Sends the statement. The answer is valid until the next request. */
MUST_CHECK bool ch_query(struct ch_call *call, struct str *answer);
/* Asks the fence, and sends a statement that has no answer. */
MUST_CHECK bool ch_change(struct ch_call *call);
/* The same for an INSERT with its rows, which waits while the table has too many parts. */
MUST_CHECK bool ch_insert(struct ch_call *call, struct str statement);
/* Takes what version() gave. */
void ch_note_release(struct ch_store *self, const char *release);

/* answer.c */

enum ch_token {
    CH_NULL,
    CH_TEXT,
    CH_OPEN,
    CH_CLOSE,
    CH_END_OF_ROW
};
/* Takes each value of each row in turn; an array's come between CH_OPEN and CH_CLOSE. It fails by
 * setting the call's error. */
typedef bool ch_take_fn(void *context, enum ch_token token, struct str text);
/* Sends a SELECT of `width` columns. Rows may have been taken before it fails. */
MUST_CHECK bool ch_select(struct ch_call *call, size_t width, ch_take_fn *take, void *context);

struct ch_texts {
    const char **cells; /* row after row, in the call's arena */
    size_t rows;
};

/* For a SELECT that has no NULL and no array. */
MUST_CHECK bool ch_select_texts(struct ch_call *call, size_t width, struct ch_texts *texts);

/* describe.c */

bool ch_list(struct store *store, struct name_list *names, deadline_t deadline,
             struct error *error);
bool ch_describe(struct store *store, const struct source *sources, size_t count,
                 struct table **tables, deadline_t deadline, struct error *error);
/* The table's columns as they are now, with no key, for the caller to release. Fails where it has
 * gone, and with ERROR_INVALID_VALUE where dimserve does not write such a table. */
MUST_CHECK struct table *ch_describe_for_writing(struct ch_call *call, const struct table *table);
/* The leading terms of a sorting key that are plain columns. True where they are all of it. */
bool ch_read_key(const char *at, struct name_list *names);
/* Whether dimserve created it. */
bool ch_is_ours(const struct table *table);

/* read.c */

bool ch_get(struct store *store, const struct conditions *wanted, size_t count,
            struct harvest *harvest, deadline_t deadline, struct error *error);
bool ch_scan(struct store *store, const struct scan *scan, struct harvest *harvest,
             deadline_t deadline, struct error *error);

/* define.c */

bool ch_create_table(struct store *store, const struct new_table *table, deadline_t deadline,
                     struct error *error);
bool ch_add_columns(struct store *store, const struct table *table,
                    const struct new_column *columns, size_t count, deadline_t deadline,
                    struct error *error);
/* Gives a table that dimserve created a view with all of its columns, unless it has one. */
MUST_CHECK bool ch_keep_view(struct ch_call *call, const struct table *table);

/* history.c: what this connection remembers of each table that it writes. */

struct ch_history {
    struct ch_history *next;
    char *name;
    char *identity;
    uint64_t version; /* the highest seen or used */
    struct buf parts; /* 'a', 'b': those that hold none higher */
    struct buf shape; /* the columns' names and types when the view was last checked */
};

/* The table's history, with a `version` that is past the clock and every row now in the table. */
MUST_CHECK struct ch_history *ch_catch_up(struct ch_call *call, const struct table *table);
void ch_free_histories(struct ch_store *self);

/* write.c */

bool ch_write(struct store *store, const struct table *table, const struct write *writes,
              size_t count, deadline_t deadline, struct error *error);

/* index.c */

/* Adds the skipping indexes that lookups can use to each table that is not NULL. */
MUST_CHECK bool ch_add_indexes(struct ch_call *call, struct table *const *tables, size_t count);
bool ch_create_index(struct store *store, const struct table *table,
                     const struct column_list *columns, deadline_t deadline, struct error *error);
bool ch_index_state(struct store *store, const struct table *table,
                    const struct column_list *columns, enum index_state *state, deadline_t deadline,
                    struct error *error);
