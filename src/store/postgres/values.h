/* Values on their way to and from PostgreSQL, as text. */
#pragma once

#include <libpq-fe.h>

#include "../driver.h"

/* The longest name, and value of the type `name`, that is not cut short. */
#define PG_NAME_BYTES 63
#define PG_SECOND_PLACES 6

static inline bool pg_has_seconds(enum type type)
{
    return type == TYPE_TIME || type == TYPE_TIMESTAMP || type == TYPE_TIMESTAMP_TZ;
}

/* What column.store_hint holds. */
struct pg_hint {
    bool primary;     /* part of a real primary key, which a declared key is not */
    bool cast_column; /* the column too must be cast before it is compared or sorted */
    bool stand_in;    /* `cast` is another type, which serves only for comparing */
    bool arbiter;     /* `primary`, and ON CONFLICT can rely on that key */
    bool generated;   /* cannot be written */
    bool identity;    /* GENERATED ALWAYS AS IDENTITY: can be inserted, but not updated */
    int places;       /* that a fraction is rounded to, or a varchar cut to; -1: it is not */
    char delimiter;   /* between an array's elements */
    const char *cast; /* the type of a bound value: never one that would cut or round it */
};

/* From malloc. */
char *pg_hint_write(struct pg_hint hint);
struct pg_hint pg_hint_of(const struct column *column);

/* False for a canonical value that PostgreSQL would round to another. */
bool pg_can_hold(const struct column *column, struct str value);
/* False for a value that PostgreSQL would round or cut as it assigns it to the column. */
bool pg_keeps_whole(const struct column *column, struct str value);
/* t."name", cast if it must be. */
void pg_add_comparable(struct buf *sql, const struct column *column);
/* Appends a canonical value as the type's input function takes it. */
void pg_add_value(struct buf *out, const struct column *column, struct str value);
/* Appends text to an array literal that begins with a brace at the start of `array`. */
void pg_add_element(struct buf *array, struct str text);
/* The same for a canonical value of the column, or NULL. `scratch` is only worked in. */
void pg_add_value_element(struct buf *array, const struct column *column, struct str value,
                          struct buf *scratch);

/* Keeps a one-row result, whose columns from `first` on are the table's, as rows[position]. */
MUST_CHECK bool pg_keep_row(struct harvest *harvest, size_t position, const PGresult *row,
                            int first, struct error *error);
