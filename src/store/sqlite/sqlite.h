/* The parts of the SQLite driver. */
#pragma once

#include <sqlite3.h>
#include <sys/stat.h>

#include "../driver.h"

#define LITE_STATEMENTS 64

struct lite_store {
    struct store store;
    char *path;
    sqlite3 *db;      /* NULL until needed */
    struct stat file; /* as it was when opened */
    deadline_t deadline;
    bool writing;                              /* so a lasting refusal is ERROR_INVALID_VALUE */
    sqlite3_stmt *statements[LITE_STATEMENTS]; /* the last used first */
    bool polled;                               /* since the file was opened */
    int64_t data_version;
};

/* Starts a call and its transaction, in which all reads see one state. NULL on failure. */
MUST_CHECK struct lite_store *lite_begin(struct store *store, deadline_t deadline,
                                         struct error *error);
/* Ends them, and returns `ok`. */
bool lite_end(struct lite_store *self, bool ok);
/* The same for a call that writes. Ending it commits if `ok`, and says whether all was well. */
MUST_CHECK struct lite_store *lite_begin_writing(struct store *store, deadline_t deadline,
                                                 struct error *error);
MUST_CHECK bool lite_end_writing(struct lite_store *self, bool ok, struct error *error);
/* Statements without values. */
MUST_CHECK bool lite_run_script(struct lite_store *self, const char *sql, struct error *error);
/* A statement that stays the store's. NULL on failure. */
MUST_CHECK sqlite3_stmt *lite_prepare(struct lite_store *self, const char *sql,
                                      struct error *error);
/* Resets a statement whose last step gave this status, and says whether all was well. */
MUST_CHECK bool lite_finish(struct lite_store *self, sqlite3_stmt *statement, int status,
                            struct error *error);

/* Appends a condition that the column equals a parameter bound with lite_bind, however it was
 * spelt when stored. `owner` is what the statement calls the table. `usual_only` is quicker, but
 * blind to rare spellings. */
void lite_add_equality(struct buf *sql, const char *owner, const struct column *column,
                       size_t parameter, bool usual_only);
/* Appends a condition that holds at least for the rare spellings of timestamps from ?1 to ?2. */
void lite_add_rare_timestamp(struct buf *sql, const char *owner, const struct column *column);

bool lite_list(struct store *store, struct name_list *names, deadline_t deadline,
               struct error *error);
bool lite_describe(struct store *store, const struct source *sources, size_t count,
                   struct table **tables, deadline_t deadline, struct error *error);
bool lite_get(struct store *store, const struct conditions *wanted, size_t count,
              struct harvest *harvest, deadline_t deadline, struct error *error);
bool lite_scan(struct store *store, const struct scan *scan, struct harvest *harvest,
               deadline_t deadline, struct error *error);
bool lite_create_table(struct store *store, const struct new_table *table, deadline_t deadline,
                       struct error *error);
bool lite_add_columns(struct store *store, const struct table *table,
                      const struct new_column *columns, size_t count, deadline_t deadline,
                      struct error *error);
bool lite_write(struct store *store, const struct table *table, const struct write *writes,
                size_t count, deadline_t deadline, struct error *error);
bool lite_create_index(struct store *store, const struct table *table,
                       const struct column_list *columns, deadline_t deadline, struct error *error);
