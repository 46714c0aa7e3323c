/* What table.c lends to table_finish.c and tableset.c. */
#pragma once

#include "dimserve/model/table.h"

/* Frees what the column owns. */
void column_clear(struct column *column);
uint64_t table_fingerprint(const struct table *table, const char *store_name);
/* Ends the error's message with the name that was typed, and the nearest one. */
void explain_unknown_name(const struct suggestion *suggestion, struct error *error);
