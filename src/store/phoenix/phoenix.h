/* The functions of the Phoenix driver, as driver.h has them. */
#pragma once

#include "session.h"

/* Phoenix's error number for a table that another client was altering. */
#define CONCURRENT_CHANGE 301

/* The name that Phoenix would take this for: in upper case unless quoted. The caller frees it. */
char *phx_fold(struct identifier identifier);
/* The same for a source's schema, which is the URL's where it names none. */
char *phx_schema_of(const struct session *session, const struct source *source);
/* Runs a statement that changes the catalog, and frees it. A name that is taken is no failure. */
bool phx_define(struct session *session, struct statement *statement);

bool phx_list(struct store *store, struct name_list *names, deadline_t deadline,
              struct error *error);
bool phx_describe(struct store *store, const struct source *sources, size_t count,
                  struct table **tables, deadline_t deadline, struct error *error);
bool phx_get(struct store *store, const struct conditions *wanted, size_t count,
             struct harvest *harvest, deadline_t deadline, struct error *error);
bool phx_scan(struct store *store, const struct scan *scan, struct harvest *harvest,
              deadline_t deadline, struct error *error);
bool phx_create_table(struct store *store, const struct new_table *table, deadline_t deadline,
                      struct error *error);
bool phx_add_columns(struct store *store, const struct table *table,
                     const struct new_column *columns, size_t count, deadline_t deadline,
                     struct error *error);
bool phx_write(struct store *store, const struct table *table, const struct write *writes,
               size_t count, deadline_t deadline, struct error *error);
bool phx_create_index(struct store *store, const struct table *table,
                      const struct column_list *columns, deadline_t deadline, struct error *error);
bool phx_index_state(struct store *store, const struct table *table,
                     const struct column_list *columns, enum index_state *state,
                     deadline_t deadline, struct error *error);
