/* ClickHouse's types, and values of them. */
#pragma once

#include "clickhouse.h"

enum ch_kind {
    CH_INTEGER, /* of up to 64 bits; also Bool */
    CH_FLOAT,
    CH_DECIMAL,
    CH_STRING,
    CH_FIXED_STRING,
    CH_ENUM,
    CH_UUID,
    CH_DATE,
    CH_DATETIME,
    CH_OTHER, /* read and compared as its text, and never written */
};

/* The letters that begin a column's store_hint; a space and its full type follow. A table's own are
 * on each of its columns, since some callers keep only a few. */
enum ch_flag {
    CH_FINAL = 'F',     /* the table's rows are merged by key */
    CH_VERSIONED = 'V', /* it has CH_VERSION and CH_DELETED */
    CH_SORTED_BY = 'k', /* the column is in the key that they are merged by */
    CH_COMPUTED = 'c',  /* MATERIALIZED or ALIAS */
    CH_DEFAULTED = 'd', /* has a DEFAULT */
    CH_STANDS_IN = 's', /* has a CH_MARK */
};

struct ch_type {
    const struct column *column;
    enum ch_kind kind;
    enum type type;   /* of the value, or of an array's elements */
    const char *name; /* in the hint, without what wraps it, so perhaps with brackets after it */
    size_t width;     /* in RowBinary; 0 for CH_STRING */
    size_t depth;     /* of arrays */
    int precision;    /* CH_DECIMAL */
    int scale;        /* CH_DECIMAL, CH_DATETIME */
    bool is_signed;   /* for a date or a time: Date32, DateTime64 */
    bool nullable;
};

/* types.c */

bool ch_has_flag(const struct column *column, enum ch_flag flag);
struct ch_type ch_type_of(const struct column *column);
/* One for each column, in the call's arena. */
struct ch_type *ch_types_of(struct ch_call *call, const struct table *table);
void ch_add_described(struct table *table, const char *name, const char *type, const char *comment,
                      const char *flags);
/* Appends what is between the quotes at `at`, and returns what follows them. */
const char *ch_unquote(const char *at, struct buf *out);
/* Reads an Enum's next label and number; *at is first the type's name. False after the last. */
bool ch_next_label(const char **at, struct buf *label, long *number);

/* binary.c: RowBinary, which unlike the text formats keeps every bit of a float. */

/* Appends a canonical value, with no mark for Nullable. False where the type cannot hold it. */
MUST_CHECK bool ch_encode(const struct ch_type *type, struct str value, struct buf *out);
/* Appends NULL, or else some value of the type. */
void ch_encode_nothing(const struct ch_type *type, struct buf *out);
/* The length of the value that `bytes` begin with, its mark included; 0 if it is not whole. */
size_t ch_measure(const struct ch_type *type, struct str bytes);

/* values.c: values in SQL and in answers. */

/* Appends what to select for the column. */
void ch_add_selected(struct buf *sql, const struct ch_type *type);
/* Adds what that gave to a row. `scratch` is only worked in. */
void ch_add_to_row(struct row_builder *builder, const struct ch_type *type, struct str text,
                   struct buf *scratch);
/* Appends what to sort and compare the column by. */
void ch_add_comparable(struct buf *sql, const struct ch_type *type);
/* Appends that the column is (or with `after`, sorts after) a canonical value. False, adding
 * nothing, where the type cannot hold it. */
bool ch_add_comparison(struct buf *sql, const struct ch_type *type, struct str value, bool after);

/* Appends, for the sets of values from *next on, as long a condition as a query may have that holds
 * where the columns equal any set, and advances *next. False where it can match nothing. */
bool ch_add_any_of(struct buf *sql, const struct ch_type *types, size_t width,
                   const struct str *values, size_t count, size_t *next);
