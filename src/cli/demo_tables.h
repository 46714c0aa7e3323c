/* The demo's sample tables. */
#pragma once

#include "dimserve/store/write.h"

#define MAX_DEMO_COLUMNS 7

/* Values as store_write takes them, or NULL. */
typedef const char *demo_row[MAX_DEMO_COLUMNS];

struct demo_table {
    const char *name;
    const struct new_column *columns;
    size_t column_count;
    struct column_list key;
    const demo_row *rows;
    size_t row_count;
};

/* Ends with a NULL name. */
extern const struct demo_table demo_tables[];
