/* Reads JSONCompact. The status is sent before a query ends, so an answer counts only if it is one
 * whole document that has "data" and no "exception". */
#include <stdlib.h>
#include <yajl/yajl_parse.h>

#include "clickhouse.h"

#define ROW_DEPTH 3 /* in the document, its "data", and a row */
#define QUOTED_BYTES 300
#define DROP_TRIES 5

struct reader {
    ch_take_fn *take;
    void *context;
    size_t width;
    size_t depth;
    size_t cells; /* begun in this row */
    bool in_data;
    bool had_data;
    bool declined; /* `take` has set the error */
};

static int hand_over(struct reader *reader, enum ch_token token, struct str text)
{
    reader->declined = !reader->take(reader->context, token, text);
    return !reader->declined;
}

static int on_value(struct reader *reader, enum ch_token token, struct str text)
{
    if (!reader->in_data)
        return true;
    if (reader->depth < ROW_DEPTH ||
        (reader->depth == ROW_DEPTH && reader->cells++ == reader->width))
        return false;
    return hand_over(reader, token, text);
}

static int on_null(void *context)
{
    return on_value(context, CH_NULL, STR(""));
}

static int on_boolean(void *context, int value)
{
    return on_value(context, CH_TEXT, value ? STR("true") : STR("false"));
}

static int on_number(void *context, const char *text, size_t len)
{
    return on_value(context, CH_TEXT, (struct str){text, len});
}

static int on_string(void *context, const unsigned char *text, size_t len)
{
    return on_number(context, (const char *)text, len);
}

static int on_open_object(void *context)
{
    struct reader *reader = context;
    reader->depth++;
    return !reader->in_data;
}

static int on_member(void *context, const unsigned char *text, size_t len)
{
    struct reader *reader = context;
    struct str name = {(const char *)text, len};
    if (reader->depth != 1)
        return true;
    reader->in_data = str_equal(name, STR("data"));
    reader->had_data |= reader->in_data;
    return !str_equal(name, STR("exception"));
}

static int on_close_object(void *context)
{
    ((struct reader *)context)->depth--;
    return true;
}

static int on_open_array(void *context)
{
    struct reader *reader = context;
    bool ok = reader->depth < ROW_DEPTH || on_value(reader, CH_OPEN, STR(""));
    if (++reader->depth == ROW_DEPTH)
        reader->cells = 0;
    return ok;
}

static int on_close_array(void *context)
{
    struct reader *reader = context;
    size_t depth = reader->depth--;
    if (!reader->in_data || depth < ROW_DEPTH)
        return true;
    if (depth > ROW_DEPTH)
        return hand_over(reader, CH_CLOSE, STR(""));
    return reader->cells == reader->width && hand_over(reader, CH_END_OF_ROW, STR(""));
}

/* Rows may hold any text, so only the answer's end is searched. */
static bool fail_broken(struct ch_call *call, struct str answer)
{
    struct str end = str_skip(answer, answer.len - size_min(answer.len, 4 * KIB));
    const char *found = memmem(end.data, end.len, "Code: ", strlen("Code: "));
    if (!found)
        found = "it is not whole JSONCompact";
    return fail(call->error, ERROR_FAILED, "the answer from %s broke off: %.*s",
                call->self->store.address, (int)size_min(strcspn(found, "\n"), QUOTED_BYTES),
                found);
}

bool ch_select(struct ch_call *call, size_t width, ch_take_fn *take, void *context)
{
    static const yajl_callbacks callbacks = {
        .yajl_null = on_null,
        .yajl_boolean = on_boolean,
        .yajl_number = on_number,
        .yajl_string = on_string,
        .yajl_start_map = on_open_object,
        .yajl_map_key = on_member,
        .yajl_end_map = on_close_object,
        .yajl_start_array = on_open_array,
        .yajl_end_array = on_close_array,
    };
    struct str answer;
    ch_add(call, " FORMAT JSONCompact");
    if (!ch_query(call, &answer))
        return false;
    struct reader reader = {take, context, width};
    yajl_handle parser = yajl_alloc(&callbacks, NULL, &reader);
    if (!parser)
        abort();
    yajl_config(parser, yajl_dont_validate_strings, 1);
    bool ok =
        yajl_parse(parser, (const unsigned char *)answer.data, answer.len) == yajl_status_ok &&
        yajl_complete_parse(parser) == yajl_status_ok && reader.had_data;
    yajl_free(parser);
    return ok || (!reader.declined && fail_broken(call, answer));
}

struct collection {
    struct ch_call *call;
    struct buf cells;
    size_t rows;
};

static bool collect(void *context, enum ch_token token, struct str text)
{
    struct collection *collection = context;
    if (token == CH_END_OF_ROW) {
        collection->rows++;
        return true;
    }
    const char *cell = arena_text(&collection->call->arena, text);
    buf_add(&collection->cells, &cell, sizeof cell);
    return true;
}

/* On 18.16 a query of the system tables fails if any table is dropped while it runs. */
static bool met_a_drop(const struct ch_call *call)
{
    return call->self->code == CH_UNKNOWN_TABLE || call->self->code == CH_TABLE_IS_DROPPED;
}

bool ch_select_texts(struct ch_call *call, size_t width, struct ch_texts *texts)
{
    struct collection collection = {call};
    struct str sql = arena_copy(&call->arena, buf_str(&call->sql));
    bool ok = ch_select(call, width, collect, &collection);
    for (int tries = 1; !ok && tries < DROP_TRIES && met_a_drop(call); tries++) {
        buf_add_str(&call->sql, sql);
        ok = ch_select(call, width, collect, &collection);
    }
    texts->rows = collection.rows;
    texts->cells = (const char **)arena_copy(&call->arena, buf_str(&collection.cells)).data;
    buf_free(&collection.cells);
    return ok;
}
