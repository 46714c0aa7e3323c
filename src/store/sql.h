/* The SQL that stores have in common. In every query the table is called t. */
#pragma once

#include "driver.h"

/* Splits `schema.relation`, where either may be in double quotes. Text that is not of that form,
 * like a literal name, is all relation. The caller frees both texts. */
struct source sql_parse_source(const char *name, bool literal);

/* "name" */
void sql_add_name(struct buf *sql, const char *name);
/* t."name" */
void sql_add_column(struct buf *sql, const char *name);
/* t."a", t."b": every visible column. */
void sql_add_columns(struct buf *sql, const struct table *table);
/* "schema"."relation" t */
void sql_add_table(struct buf *sql, const struct table *table);

/* Appends an expression of the column that sorts as its values do. */
typedef void sql_sortable_fn(struct buf *sql, const struct column *column);
/* The terms of an ORDER BY: the key, else the hidden key, else every column. */
void sql_add_order(struct buf *sql, const struct table *table, sql_sortable_fn *sortable);

/* The condition on this column, which is among them. */
const struct condition *sql_condition_on(struct conditions conditions, uint16_t column);
/* Appends the bytes that base64 text stands for. False, adding nothing, if it is not base64. */
bool sql_decode_binary(struct buf *out, struct str base64);
