/* A row: its JSON, encoded once as it leaves the store and never changed. */
#pragma once

#include "dimserve/model/key.h"

struct row {
    atomic_uint refs;
    size_t len;
    char json[];
};

static inline struct str row_json(const struct row *row)
{
    return (struct str){row->json, row->len};
}

/* Copies the bytes as they are. The caller owns one reference. */
struct row *row_new(struct str json);
/* Both accept NULL. */
struct row *row_ref(struct row *row);
void row_unref(struct row *row);

/* Encodes rows of one table, a call for each column in order and then row_builder_finish. */
struct row_builder *row_builder_new(const struct table *table);
void row_builder_free(struct row_builder *builder);
void row_add_null(struct row_builder *builder);
/* A value as SQL prints it (ISO dates with a space or T and any offset, t and f, every digit of a
 * number, JSON text), respelt as the column's type asks. What is no value of that type becomes a
 * string, and bytes that are not UTF-8 become U+FFFD, so the row is always valid JSON. */
void row_add_text(struct row_builder *builder, struct str text);
/* A number whatever the column's type, for a store whose values carry their own types. */
void row_add_number(struct row_builder *builder, struct str text);
/* Raw bytes, as base64. */
void row_add_bytes(struct row_builder *builder, struct str bytes);
/* Between these, the three calls above add elements of the column's element_type. They nest. */
void row_begin_array(struct row_builder *builder);
void row_end_array(struct row_builder *builder);
/* The caller owns one reference. The builder is ready for the next row. */
struct row *row_builder_finish(struct row_builder *builder);

/* The functions below look inside the JSON of a row of this table. */

/* Whether every condition holds. They are exact. */
bool row_matches(const struct table *table, struct str json, struct conditions conditions);
/* Appends the row's key as key_write spells it. False where a key column is NULL or holds no value
 * of its type. */
MUST_CHECK bool row_key(const struct table *table, struct str json, struct buf *out);
/* Appends the row with only the columns whose `wanted[position]` is set, in the table's order and
 * with the same bytes for each value. */
void row_project(const struct table *table, struct str json, const bool *wanted, struct buf *out);
/* Sets an element of `values` for each column: its canonical text, in the arena, or NULL data for
 * NULL, an array, an object and what is no value of the column's type. */
void row_values(const struct table *table, struct str json, struct arena *arena,
                struct str *values);
/* A hash that is never 0. Adding a column without values leaves it as it is, and so does turning a
 * column of numbers into one of text. */
uint64_t row_digest(const struct table *table, struct str json);
