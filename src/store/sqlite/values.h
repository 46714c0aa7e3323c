/* Values on their way to and from SQLite, where a column of any type may hold anything. */
#pragma once

#include <sqlite3.h>

#include "../driver.h"

/* Gives a connection two SQL functions:
 *   dimserve_canonical(type, value)  a date's, UUID's or boolean's canonical text; else the value
 *   dimserve_uuid_bytes(text)        a canonical UUID as a blob */
MUST_CHECK bool lite_add_functions(sqlite3 *db);

/* Binds a canonical value in the storage class that the column keeps it in. False if no stored
 * value can equal it; a number is then bound as the nearest that can. */
bool lite_bind(sqlite3_stmt *statement, int parameter, const struct column *column,
               struct str value);

/* Keeps the statement's current row as rows[position]. */
MUST_CHECK bool lite_keep_row(struct harvest *harvest, size_t position, sqlite3_stmt *statement,
                              struct error *error);
