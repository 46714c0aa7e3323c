/* Phoenix's types, and values on their way to and from it. A column's store_hint is its name in
 * SQL, with its family if it has one. */
#pragma once

#include "session.h"

/* Phoenix has no such types. They are VARCHARs of these lengths, which no value comes near. */
#define PHX_JSON_LENGTH 2000000001
#define PHX_UUID_LENGTH 2000000002
#define PHX_DECIMAL_DIGITS 38

/* As SYSTEM.CATALOG has it; -1 for a size or scale that is not stated. */
struct phx_type {
    int64_t id;
    int64_t size;
    int64_t scale;
    bool descending; /* as part of the key */
};

struct column *phx_add_column(struct table *table, const char *name, struct phx_type type);
/* Appends the type with which to create a column. */
void phx_add_type(struct buf *sql, struct column_type type);

/* Whether the column can hold this very value, which is canonical and not NULL. */
bool phx_can_hold(const struct column *column, struct str value);
/* Appends what stands for a value of the column in SQL. */
void phx_add_mark(struct buf *sql, const struct column *column);
/* Adds the value for the next such mark. NULL data is NULL. The text is not copied. */
void phx_bind(struct statement *statement, const struct column *column, struct str value);
/* Both of the above. */
void phx_add_value(struct statement *statement, const struct column *column, struct str value);

/* Appends an expression of the column that sorts as its values do. */
void phx_add_sortable(struct buf *sql, const struct column *column);
/* Appends the expression that selects the column for phx_add_row. */
void phx_add_selected(struct buf *sql, const struct column *column);
/* Adds a cell for each of the table's columns to the harvest's builder. */
void phx_add_row(struct harvest *harvest, const Avatica__Row *row);
