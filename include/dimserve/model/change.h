/* A change to one row, whatever format it came in. All of it lives in its decoder's arena. */
#pragma once

#include "dimserve/base/arena.h"
#include "dimserve/base/buf.h"
#include "dimserve/model/table.h"

/* The type of a column to create. */
struct column_type {
    enum type type;
    bool is_unsigned_64; /* TYPE_INTEGER past the range of a signed 64-bit one */
    int16_t precision;   /* TYPE_DECIMAL; 0: any */
    int16_t scale;
    bool whole_seconds; /* TYPE_TIMESTAMP that is declared to have no fraction */
};

/* How a field's text is to be read. */
enum spelling {
    SPELT_AS_SQL,      /* what value_canonical takes for the field's type, with every digit kept */
    SPELT_AS_JSON,     /* a JSON value of no declared type: the column decides what it means */
    SPELT_BY_DEBEZIUM, /* the same, but a date may be an epoch number and a decimal base64 */
};

/* A column that was sent. One that was not has no field, and keeps its value. */
struct field {
    struct str name;
    struct str
        text; /* NULL data: NULL. Of a JSON string, its contents, and the type is TYPE_TEXT */
    /* The event's own type, else that of the JSON value: a number with a fraction is a decimal, and
     * an array or an object is TYPE_JSON. Unknown for a null with no declared type. */
    struct column_type type;
    bool type_known;
    /* From Debezium on MySQL, which counts every time of day in microseconds, and sends the upper
     * half of an unsigned 64-bit integer's range as negative numbers. */
    bool mysql_debezium;
    enum spelling spelling;
};

struct fields {
    struct field *at;
    size_t count;
};

enum change_kind {
    CHANGE_UPSERT,
    CHANGE_DELETE,
    CHANGE_TRUNCATE,
};

struct change {
    enum change_kind kind;
    struct fields row; /* the new row, or the deleted one; of the latter only the key is reliable */
    /* CHANGE_UPSERT: earlier values, perhaps of some columns only. Laid over `row` they give the
     * old key; where that differs from the new one, the old row goes. */
    struct fields before;
};

/* One message. */
struct event {
    struct str catalog; /* the database, where `database` is a schema in it; else empty */
    struct str database;
    struct str table;
    bool routes_itself; /* `table` is the target's own name */
    struct str *key;    /* the key's column names, where the event or its Kafka key has them */
    size_t key_count;
    struct change *changes; /* none: an event to skip and count */
    size_t count;
};

/* The text to bind for the field in this column: as value.h's canonical text, except that a decimal
 * keeps its trailing zeros. NULL data for NULL, which a zero date is too. It points into the field
 * or the arena; `scratch` is only worked in. Fails with ERROR_INVALID_VALUE, naming the column and
 * the value, where the column cannot hold it whole. */
MUST_CHECK bool field_value(const struct field *field, const struct column *column,
                            struct str *value, struct arena *arena, struct buf *scratch,
                            struct error *error);
