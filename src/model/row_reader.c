/* Looks inside a row's JSON. Its members are the table's columns in order, so they are counted
 * rather than matched by name. The bytes may have come from Redis: damaged ones match nothing. */
#include <stdlib.h>
#include <xxhash.h>
#include <yajl/yajl_parse.h>

#include "dimserve/model/row.h"
#include "dimserve/model/value.h"

struct member {
    size_t column;
    struct str source; /* "name":value */
    struct str text;   /* unescaped; `data` is NULL for null, an array or an object */
};

/* Returns whether to go on. The member lasts only for the call. */
typedef bool visit_fn(void *context, const struct member *member);

struct walk {
    yajl_handle parser;
    struct str json;
    size_t column_count;
    visit_fn *visit;
    void *context;
    size_t depth;
    size_t column;
    size_t start; /* of the member being read */
};

static int end_value(struct walk *walk, struct str text)
{
    if (walk->depth != 1)
        return walk->depth > 1;
    size_t end = yajl_get_bytes_consumed(walk->parser);
    struct member member = {walk->column, {walk->json.data + walk->start, end - walk->start}, text};
    walk->start = end + 1;
    return walk->visit(walk->context, &member) && ++walk->column < walk->column_count;
}

static int on_null(void *context)
{
    return end_value(context, (struct str){0});
}

static int on_boolean(void *context, int value)
{
    return end_value(context, value ? STR("true") : STR("false"));
}

static int on_number(void *context, const char *text, size_t len)
{
    return end_value(context, (struct str){text, len});
}

static int on_string(void *context, const unsigned char *text, size_t len)
{
    return end_value(context, (struct str){(const char *)text, len});
}

static int on_open(void *context)
{
    struct walk *walk = context;
    walk->depth++;
    return 1;
}

static int on_close(void *context)
{
    struct walk *walk = context;
    walk->depth--;
    return end_value(walk, (struct str){0});
}

static void walk_members(const struct table *table, struct str json, visit_fn *visit, void *context)
{
    static const yajl_callbacks callbacks = {
        .yajl_null = on_null,
        .yajl_boolean = on_boolean,
        .yajl_number = on_number,
        .yajl_string = on_string,
        .yajl_start_map = on_open,
        .yajl_end_map = on_close,
        .yajl_start_array = on_open,
        .yajl_end_array = on_close,
    };
    if (table->column_count == 0 || !str_starts_with(json, STR("{")))
        return;
    struct walk walk = {NULL, json, table->column_count, visit, context, .start = 1};
    walk.parser = yajl_alloc(&callbacks, NULL, &walk);
    if (!walk.parser)
        abort();
    yajl_config(walk.parser, yajl_dont_validate_strings, 1);
    /* Visitors stop it early, and know by themselves whether they saw enough. */
    (void)yajl_parse(walk.parser, (const unsigned char *)json.data, json.len);
    yajl_free(walk.parser);
}

static bool holds_value(const struct column *column, struct str text, struct str canonical)
{
    if (!text.data)
        return false;
    if (str_equal(text, canonical))
        return true;
    if (column->type == TYPE_TEXT)
        return false;
    struct buf respelt = {0};
    bool same = value_canonical(column, text, &respelt) == VALUE_OK &&
                str_equal(buf_str(&respelt), canonical);
    buf_free(&respelt);
    return same;
}

struct matching {
    const struct table *table;
    struct conditions conditions;
    size_t met;
};

static bool match_member(void *context, const struct member *member)
{
    struct matching *matching = context;
    const struct condition *next = &matching->conditions.at[matching->met];
    if (member->column != next->column)
        return true;
    return holds_value(&matching->table->columns[next->column], member->text, next->value) &&
           ++matching->met < matching->conditions.count;
}

bool row_matches(const struct table *table, struct str json, struct conditions conditions)
{
    struct matching matching = {table, conditions, 0};
    if (conditions.count)
        walk_members(table, json, match_member, &matching);
    return matching.met == conditions.count;
}

struct gathering {
    const struct table *table;
    struct buf values; /* end to end; it moves as it grows, so `found` has only their lengths */
    struct condition found[MAX_CONDITIONS];
    size_t count;
};

static bool gather_member(void *context, const struct member *member)
{
    struct gathering *key = context;
    if (!column_list_has(&key->table->key, member->column))
        return true;
    size_t before = key->values.len;
    if (!member->text.data || value_canonical(&key->table->columns[member->column], member->text,
                                              &key->values) != VALUE_OK)
        return false;
    key->found[key->count++] =
        (struct condition){(uint16_t)member->column, {NULL, key->values.len - before}};
    return key->count < key->table->key.count;
}

bool row_key(const struct table *table, struct str json, struct buf *out)
{
    if (table->key.count == 0)
        return false;
    struct gathering key = {.table = table};
    walk_members(table, json, gather_member, &key);
    bool whole = key.count == table->key.count;
    if (whole) {
        const char *next = buf_str(&key.values).data;
        for (size_t i = 0; i < key.count; i++) {
            key.found[i].value.data = next;
            next += key.found[i].value.len;
        }
        key_write(out, table, (struct conditions){key.found, key.count});
    }
    buf_free(&key.values);
    return whole;
}

struct projection {
    const bool *wanted;
    struct buf *out;
    size_t count;
};

static bool project_member(void *context, const struct member *member)
{
    struct projection *projection = context;
    if (projection->wanted[member->column]) {
        if (projection->count++)
            buf_add_char(projection->out, ',');
        buf_add_str(projection->out, member->source);
    }
    return true;
}

void row_project(const struct table *table, struct str json, const bool *wanted, struct buf *out)
{
    struct projection projection = {wanted, out, 0};
    buf_add_char(out, '{');
    walk_members(table, json, project_member, &projection);
    buf_add_char(out, '}');
}

struct extraction {
    const struct table *table;
    struct arena *arena;
    struct str *values;
    struct buf text;
};

static bool extract_member(void *context, const struct member *member)
{
    struct extraction *to = context;
    to->text.len = 0;
    if (member->text.data &&
        value_canonical(&to->table->columns[member->column], member->text, &to->text) == VALUE_OK)
        to->values[member->column] = arena_copy(to->arena, buf_str(&to->text));
    return true;
}

void row_values(const struct table *table, struct str json, struct arena *arena, struct str *values)
{
    struct extraction extraction = {table, arena, values};
    memset(values, 0, table->column_count * sizeof *values);
    walk_members(table, json, extract_member, &extraction);
    buf_free(&extraction.text);
}

struct digest {
    const struct table *table;
    uint64_t hash;
};

static bool digest_member(void *context, const struct member *member)
{
    struct digest *digest = context;
    struct str name = str_of(digest->table->columns[member->column].name);
    struct str value = member->text.data ? member->text : member->source;
    bool is_null = !member->text.data && value.len && value.data[value.len - 1] == 'l';
    if (!is_null)
        digest->hash +=
            XXH3_64bits_withSeed(value.data, value.len, XXH3_64bits(name.data, name.len));
    return true;
}

uint64_t row_digest(const struct table *table, struct str json)
{
    struct digest digest = {table};
    walk_members(table, json, digest_member, &digest);
    return digest.hash | 1;
}
