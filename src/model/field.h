#pragma once

#include "dimserve/model/change.h"

/* The numbers in a column's declared type: numeric(10,2), timestamp(3) with time zone. */
struct declared {
    bool known;
    int precision;
    int scale;
};

struct declared declared_of(const struct column *column);

/* Spells as SQL a field that Debezium encoded, going by the column. Appends nothing where the
 * field's own text will do. Returns NULL, or why the value cannot be told. */
const char *field_from_debezium(const struct field *field, const struct column *column,
                                struct buf *out);
