/* The row reader, on any bytes and on rows that the builder made. */
#include "fuzz.h"

static const enum type types[] = {TYPE_INTEGER, TYPE_JSON, TYPE_TEXT, TYPE_FLOAT64, TYPE_BOOLEAN};
static const bool all[ARRAY_LEN(types)] = {true, true, true, true, true};

static void a_key_that_is_found_matches(const struct table *table, struct str json)
{
    struct buf text = {0};
    struct arena arena = {0};
    struct conditions key;
    if (row_key(table, json, &text))
        assert(key_parse(table, buf_str(&text), &arena, &key) && row_matches(table, json, key));
    else
        assert(text.len == 0);
    arena_free(&arena);
    buf_free(&text);
}

static void projections_keep_the_bytes(const struct table *table, struct str json)
{
    struct buf out = {0};
    row_project(table, json, all, &out);
    assert(str_equal(buf_str(&out), json));
    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        bool one[ARRAY_LEN(types)] = {false};
        one[i] = true;
        out.len = 0;
        row_project(table, json, one, &out);
        assert_json(buf_str(&out));
        assert(out.data[2] == table->columns[i].name[0]);
    }
    buf_free(&out);
}

void fuzz(struct str input)
{
    static struct table *table;
    if (!table)
        table = fuzz_table(types, ARRAY_LEN(types), (struct column_list){{2, 0}, 2});

    struct buf out = {0};
    row_project(table, input, all, &out);
    buf_free(&out);
    a_key_that_is_found_matches(table, input);

    struct row *row = fuzz_row(table, input);
    projections_keep_the_bytes(table, row_json(row));
    a_key_that_is_found_matches(table, row_json(row));
    row_unref(row);
}
