/* Values on their way to and from SQLite, where a column of any type may hold anything. */
#pragma once

#include <sqlite3.h>

#include "../driver.h"

/* Two declared types for numbers that SQLite's own would round. The first has text affinity, and
 * holds a decimal's digits. The second holds integers, and those past 2^63 - 1 as blobs of 20
 * digits, which sort after them and in order. */
#define LITE_DECIMAL_TEXT "DECIMAL_TEXT"
#define LITE_UINT64 "UINT64"

bool lite_is_decimal_text(const struct column *column);

/* column.store_hint is set for a generated column, and for no other. */
static inline bool lite_is_generated(const struct column *column)
{
    return column->store_hint != NULL;
}

/* Gives a connection the collation dimserve_decimal, for canonical decimals, and two functions:
 *   dimserve_canonical(type, value)  the canonical form of a text or a boolean; else the value
 *   dimserve_uuid_bytes(text)        a canonical UUID as a blob */
MUST_CHECK bool lite_add_functions(sqlite3 *db);

/* Binds a canonical value in the storage class that the column keeps it in. False if no stored
 * value can equal it; a number is then bound as the nearest that can. */
bool lite_bind(sqlite3_stmt *statement, int parameter, const struct column *column,
               struct str value);

/* Binds a value from field_value, or NULL, to be stored. False if the column would round it. */
MUST_CHECK bool lite_bind_to_store(sqlite3_stmt *statement, int parameter,
                                   const struct column *column, struct str value);
/* lite_bind for a value from field_value, or NULL. */
MUST_CHECK bool lite_bind_to_find(sqlite3_stmt *statement, int parameter,
                                  const struct column *column, struct str value);

/* Keeps the statement's current row as rows[position]. */
MUST_CHECK bool lite_keep_row(struct harvest *harvest, size_t position, sqlite3_stmt *statement,
                              struct error *error);
