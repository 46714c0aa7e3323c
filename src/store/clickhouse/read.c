/* Reading rows. Conditions on a merged table apply after FINAL, so no older version can match. */
#include "../sql.h"
#include "matches.h"
#include "types.h"

struct reading {
    struct ch_call call;
    struct harvest *harvest;
    const struct table *table;
    const struct ch_type *types;
    struct buf scratch;
    size_t column; /* of the value that comes next */
    size_t depth;  /* of open arrays */
    size_t next;   /* where the next row goes, and where they end, unless there are `matches` */
    size_t end;

    /* For several sets of conditions in one query. */
    struct conditions columns;
    struct ch_match *matches;
    size_t match_count;
    struct arena row_arena;
};

static struct reading reading_begin(struct store *store, struct harvest *harvest,
                                    deadline_t deadline, struct error *error)
{
    struct reading reading = {ch_begin(store, deadline, error), harvest, harvest->table};
    reading.types = ch_types_of(&reading.call, reading.table);
    return reading;
}

static bool reading_end(struct reading *reading, bool ok)
{
    buf_free(&reading->scratch);
    arena_free(&reading->row_arena);
    return ch_end(&reading->call, ok);
}

/* No canonical text holds a NUL. */
static void add_to_key(struct buf *key, struct str value)
{
    buf_add_str(key, value);
    buf_add_char(key, '\0');
}

static bool share_row(struct reading *reading)
{
    struct harvest *harvest = reading->harvest;
    struct row *row = row_builder_finish(harvest->builder);
    arena_reset(&reading->row_arena);
    struct str *values =
        arena_alloc(&reading->row_arena, reading->table->column_count * sizeof *values);
    row_values(reading->table, row_json(row), &reading->row_arena, values);
    reading->scratch.len = 0;
    for (size_t i = 0; i < reading->columns.count; i++)
        add_to_key(&reading->scratch, values[reading->columns.at[i].column]);
    struct str key = buf_str(&reading->scratch);
    for (size_t i = ch_find_match(reading->matches, reading->match_count, key);
         i < reading->match_count && str_equal(reading->matches[i].key, key); i++) {
        struct row **place = &harvest->rows[reading->matches[i].position];
        if (*place)
            continue;
        *place = row_ref(row);
        harvest->count++;
        harvest->bytes += row->len;
    }
    row_unref(row);
    return harvest_has_room(harvest, 0, reading->call.error);
}

static bool end_row(struct reading *reading)
{
    reading->column = 0;
    if (reading->matches)
        return share_row(reading);
    if (reading->next == reading->end)
        return fail(reading->call.error, ERROR_FAILED, "%s sent more rows than were asked for",
                    reading->call.self->store.address);
    return harvest_keep(reading->harvest, reading->next++, reading->call.error);
}

static bool take(void *context, enum ch_token token, struct str text)
{
    struct reading *reading = context;
    struct row_builder *builder = reading->harvest->builder;
    switch (token) {
    case CH_END_OF_ROW:
        return end_row(reading);
    case CH_NULL:
        row_add_null(builder);
        break;
    case CH_TEXT:
        ch_add_to_row(builder, &reading->types[reading->column], text, &reading->scratch);
        break;
    case CH_OPEN:
        row_begin_array(builder);
        reading->depth++;
        break;
    case CH_CLOSE:
        row_end_array(builder);
        reading->depth--;
        break;
    }
    reading->column += reading->depth == 0;
    return true;
}

/* Up to where a condition may follow. */
static void add_select(struct reading *reading)
{
    const struct table *table = reading->table;
    struct buf *sql = &reading->call.sql;
    sql->len = 0;
    for (size_t i = 0; i < table->column_count; i++) {
        buf_add_text(sql, i ? ", " : "SELECT ");
        ch_add_selected(sql, &reading->types[i]);
    }
    buf_add_text(sql, " FROM ");
    ch_add_relation(sql, table);
    buf_add_text(sql, ch_has_flag(table->columns, CH_FINAL) ? " FINAL WHERE " : " WHERE ");
    buf_add_text(sql, ch_has_flag(table->columns, CH_VERSIONED) ? CH_DELETED " = 0 AND " : "");
}

static void add_order(struct reading *reading)
{
    const struct table *table = reading->table;
    struct buf *sql = &reading->call.sql;
    size_t keyed = table->key.count + table->hidden_key.count;
    for (size_t i = 0; i < (keyed ? keyed : table->column_count); i++) {
        buf_add_text(sql, i ? ", " : " ORDER BY ");
        if (table->hidden_key.count)
            ch_add_name(sql, table->hidden_key.names[i]);
        else
            ch_add_comparable(sql, &reading->types[keyed ? table->key.at[i] : i]);
    }
}

static bool run(struct reading *reading)
{
    return ch_select(&reading->call, reading->table->column_count, take, reading);
}

/* Appends each condition and an AND. False where one of them can match nothing. */
static bool add_conditions(struct reading *reading, struct conditions conditions)
{
    for (const struct condition *c = conditions.at; c < conditions.at + conditions.count; c++) {
        if (!ch_add_comparison(&reading->call.sql, &reading->types[c->column], c->value, false))
            return false;
        ch_add(&reading->call, " AND ");
    }
    return true;
}

static bool match_one_row(const struct table *table, struct conditions conditions)
{
    return conditions_cover_key(table, conditions) &&
           ch_has_flag(&table->columns[table->key.at[0]], CH_SORTED_BY);
}

static bool get_one(struct reading *reading, struct conditions wanted, size_t position)
{
    add_select(reading);
    if (!add_conditions(reading, wanted))
        return true;
    ch_add(&reading->call, "1");
    if (!match_one_row(reading->table, wanted))
        add_order(reading);
    ch_add(&reading->call, " LIMIT 1");
    reading->next = position;
    reading->end = position + 1;
    return run(reading);
}

/* Returns the sets' values, set after set. */
static struct str *prepare_matches(struct reading *reading, const struct conditions *wanted,
                                   size_t count)
{
    struct arena *arena = &reading->call.arena;
    size_t width = wanted->count;
    struct str *values = arena_alloc(arena, count * width * sizeof *values);
    reading->columns = *wanted;
    reading->matches = arena_alloc(arena, count * sizeof *reading->matches);
    reading->match_count = count;
    for (size_t set = 0; set < count; set++) {
        reading->scratch.len = 0;
        for (size_t i = 0; i < width; i++) {
            values[set * width + i] = wanted[set].at[i].value;
            add_to_key(&reading->scratch, wanted[set].at[i].value);
        }
        reading->matches[set] =
            (struct ch_match){arena_copy(arena, buf_str(&reading->scratch)), set};
    }
    ch_sort_matches(reading->matches, count);
    return values;
}

static bool get_many(struct reading *reading, const struct conditions *wanted, size_t count)
{
    struct ch_call *call = &reading->call;
    struct str *values = prepare_matches(reading, wanted, count);
    struct ch_type types[MAX_CONDITIONS];
    for (size_t i = 0; i < wanted->count; i++)
        types[i] = reading->types[wanted->at[i].column];
    for (size_t next = 0; next < count;) {
        add_select(reading);
        if (!ch_add_any_of(&call->sql, types, wanted->count, values, count, &next))
            continue;
        if (!match_one_row(reading->table, *wanted)) {
            add_order(reading);
            for (size_t i = 0; i < wanted->count; i++) {
                ch_add(call, i ? ", " : " LIMIT 1 BY ");
                ch_add_selected(&call->sql, &types[i]);
            }
        }
        if (!run(reading))
            return false;
    }
    return true;
}

bool ch_get(struct store *store, const struct conditions *wanted, size_t count,
            struct harvest *harvest, deadline_t deadline, struct error *error)
{
    struct reading reading = reading_begin(store, harvest, deadline, error);
    if (count > 1 && conditions_exact(reading.table, *wanted))
        return reading_end(&reading, get_many(&reading, wanted, count));
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = get_one(&reading, wanted[i], i);
    return reading_end(&reading, ok);
}

/* (a > x OR a = x AND (b > y)), as 18.16 uses no index to compare tuples. */
static bool add_after(struct reading *reading, struct conditions after)
{
    const struct column_list *key = &reading->table->key;
    struct buf *sql = &reading->call.sql;
    for (size_t i = 0; i < key->count; i++) {
        const struct ch_type *type = &reading->types[key->at[i]];
        struct str value = sql_condition_on(after, key->at[i])->value;
        buf_add_char(sql, '(');
        if (!ch_add_comparison(sql, type, value, true))
            return fail(reading->call.error, ERROR_INVALID_VALUE,
                        "the cursor has a value that column %s cannot hold", type->column->name);
        if (i + 1 == key->count)
            break;
        buf_add_text(sql, " OR ");
        ch_add_comparison(sql, type, value, false);
        buf_add_text(sql, " AND ");
    }
    for (size_t i = 0; i < key->count; i++)
        buf_add_char(sql, ')');
    return true;
}

bool ch_scan(struct store *store, const struct scan *scan, struct harvest *harvest,
             deadline_t deadline, struct error *error)
{
    struct reading reading = reading_begin(store, harvest, deadline, error);
    add_select(&reading);
    if (!add_conditions(&reading, scan->where))
        return reading_end(&reading, true);
    if (scan->after.count == 0)
        ch_add(&reading.call, "1");
    else if (!add_after(&reading, scan->after))
        return reading_end(&reading, false);
    add_order(&reading);
    buf_printf(&reading.call.sql, " LIMIT %zu, %zu", scan->offset, scan->limit);
    reading.end = scan->limit;
    return reading_end(&reading, run(&reading));
}
