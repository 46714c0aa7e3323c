/* What the fuzz targets share. A target states its properties with assert. */
#pragma once

#undef NDEBUG
#include <assert.h>
#include <stdlib.h>
#include <unistr.h>

#include "dimserve/model/row.h"
#include "dimserve/model/value.h"

/* Each target defines this. The input has no slack after it, so reading past it is caught. */
void fuzz(struct str input);

/* A table with exact columns named a, b, c and so on. Arrays hold text. */
struct table *fuzz_table(const enum type *types, size_t count, struct column_list key);
/* A row whose columns' texts are the lines of the input; NULL where the lines run out. */
struct row *fuzz_row(const struct table *table, struct str input);
/* Takes what is before the next line break, and that. NULL data once nothing is left. */
struct str take_line(struct str *rest);
/* A copy from malloc, for code that writes to its input; again with no slack. */
char *exact_copy(struct str input);

void assert_json(struct str text);
/* Every refusal gives a reason that can go into a JSON answer. */
void assert_explained(const struct error *error);
