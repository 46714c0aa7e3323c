/* Writing rows. Every change is a new version of a whole row, and a delete one with CH_DELETED set.
 * They go in one INSERT, unless a write needs the rows that it replaces: those before it are then
 * sent, and the rows read back in the form in which they are written. */
#include <endian.h>

#include "../sql.h"
#include "matches.h"
#include "types.h"

#define UNSENT SIZE_MAX
/* Begins each row that is read back, as no exception's text does. */
#define ROW_MARK 255

struct insert {
    struct buf statement; /* empty while it has no row */
    const size_t *places; /* it has the columns that are not UNSENT here; NULL: all */
};

struct writing {
    struct ch_call call;
    const struct table *described; /* what the writes' positions refer to */
    struct table *table;           /* as it is now: another instance may have added a column */
    struct ch_type *types;         /* of its columns that can be written */
    size_t width;
    size_t key[MAX_CONDITIONS]; /* positions in `types` */
    size_t key_width;
    struct ch_history *history;
    struct insert whole;
    struct buf scratch;
};

static size_t position_of(const struct writing *writing, const struct column *column)
{
    for (size_t i = 0; i < writing->width; i++)
        if (strcmp(writing->types[i].column->name, column->name) == 0)
            return i;
    return UNSENT;
}

static bool fail_changed(struct writing *writing)
{
    return fail(writing->call.error, ERROR_FAILED, "%s has just been altered or replaced",
                writing->table->relation);
}

static bool find_columns(struct writing *writing)
{
    const struct table *described = writing->described;
    struct table *table = writing->table;
    if (!table->identity)
        table->identity = xstrdup(described->identity);
    if (strcmp(table->identity, described->identity) != 0)
        return fail_changed(writing);
    writing->types = ch_types_of(&writing->call, table);
    for (size_t i = 0; i < table->column_count; i++) {
        struct ch_type type = writing->types[i];
        if (ch_has_flag(type.column, CH_COMPUTED))
            continue;
        if (type.kind == CH_OTHER || type.depth > 0)
            return fail_changed(writing);
        writing->types[writing->width++] = type;
    }
    for (; writing->key_width < described->key.count; writing->key_width++) {
        const struct column *column = &described->columns[described->key.at[writing->key_width]];
        if (ch_has_flag(column, CH_COMPUTED))
            return fail(writing->call.error, ERROR_INVALID_VALUE,
                        "dimserve cannot write %s, whose key column %s is computed",
                        table->relation, column->name);
        writing->key[writing->key_width] = position_of(writing, column);
        if (writing->key[writing->key_width] == UNSENT)
            return fail_changed(writing);
    }
    return true;
}

/* For each column that can be written, where its value is among `count` of the write's, from
 * `first` on; or UNSENT. */
static size_t *find_places(struct writing *writing, const struct write *write, size_t first,
                           size_t count)
{
    size_t *places = arena_alloc(&writing->call.arena, writing->width * sizeof *places);
    for (size_t i = 0; i < writing->width; i++)
        places[i] = UNSENT;
    for (size_t place = first; place < first + count; place++) {
        const struct column *column = &writing->described->columns[write->columns[place]];
        if (ch_has_flag(column, CH_COMPUTED))
            continue;
        size_t at = position_of(writing, column);
        if (at == UNSENT || writing->types[at].type != column->type ||
            strcmp(writing->types[at].column->store_type, column->store_type) != 0) {
            (void)fail_changed(writing);
            return NULL;
        }
        places[at] = place;
    }
    return places;
}

static bool encode(const struct ch_type *type, struct str value, struct buf *out,
                   struct error *error)
{
    if (type->nullable)
        buf_add_char(out, (char)!value.data);
    if (value.data)
        return ch_encode(type, value, out) || sql_fail_inexact(type->column, value, error);
    return type->nullable ||
           fail(error, ERROR_INVALID_VALUE, "column %s is not Nullable", type->column->name);
}

static void begin_insert(struct writing *writing, struct insert *insert)
{
    struct buf *sql = &insert->statement;
    buf_printf(sql, "INSERT INTO %s (", writing->history->name);
    for (size_t i = 0; i < writing->width; i++) {
        if (insert->places && insert->places[i] == UNSENT)
            continue;
        ch_add_name(sql, writing->types[i].column->name);
        buf_add_text(sql, ", ");
    }
    buf_add_text(sql, CH_VERSION ", " CH_DELETED ") FORMAT RowBinary\n");
}

/* Adds a row of `values`, with what they lack from the `old` one, which may be empty. */
static bool add_row(struct writing *writing, struct insert *insert, const size_t *places,
                    const struct str *values, struct str old, bool deleted)
{
    struct buf *out = &insert->statement;
    if (out->len == 0)
        begin_insert(writing, insert);
    for (size_t i = 0; i < writing->width; i++) {
        const struct ch_type *type = &writing->types[i];
        size_t len = old.len ? ch_measure(type, old) : 0;
        if (places[i] != UNSENT) {
            if (!encode(type, values[places[i]], out, writing->call.error))
                return false;
        } else if (len) {
            buf_add(out, old.data, len);
        } else if (!insert->places) {
            ch_encode_nothing(type, out);
        }
        if (len)
            old = str_skip(old, len);
    }
    uint64_t version = htole64(writing->history->version);
    buf_add(out, &version, sizeof version);
    buf_add_char(out, (char)deleted);
    return true;
}

static bool flush(struct writing *writing, struct insert *insert)
{
    bool ok = insert->statement.len == 0 || ch_insert(&writing->call, buf_str(&insert->statement));
    insert->statement.len = 0;
    return ok;
}

static const struct str *values_of(const struct write *write, size_t row)
{
    return &write->values[row * write->column_count];
}

/* The key in RowBinary, in the scratch buffer. False where no row can have it. */
static bool encode_key(struct writing *writing, const size_t *places, const struct str *values)
{
    writing->scratch.len = 0;
    for (const size_t *at = writing->key; at < writing->key + writing->key_width; at++)
        if (!encode(&writing->types[*at], values[places[*at]], &writing->scratch,
                    &(struct error){0}))
            return false;
    return true;
}

/* Takes the next row off an answer: its key, then all of it. False where it is not whole. */
static bool take_row(const struct writing *writing, struct str *rest, struct str *key,
                     struct str *row)
{
    if ((uint8_t)rest->data[0] != ROW_MARK)
        return false;
    *rest = str_skip(*rest, 1);
    *key = (struct str){rest->data, 0};
    for (size_t i = 0; i < writing->key_width + writing->width; i++) {
        bool in_key = i < writing->key_width;
        size_t len =
            ch_measure(&writing->types[in_key ? writing->key[i] : i - writing->key_width], *rest);
        if (len == 0)
            return false;
        key->len += in_key ? len : 0;
        *rest = str_skip(*rest, len);
    }
    *row = (struct str){key->data + key->len, (size_t)(rest->data - key->data) - key->len};
    return true;
}

static void add_select(struct writing *writing)
{
    struct buf *sql = &writing->call.sql;
    sql->len = 0;
    buf_printf(sql, "SELECT toUInt8(%d)", ROW_MARK);
    for (size_t i = 0; i < writing->key_width + writing->width; i++) {
        size_t at = i < writing->key_width ? writing->key[i] : i - writing->key_width;
        buf_add_text(sql, ", ");
        ch_add_name(sql, writing->types[at].column->name);
    }
    buf_printf(sql, " FROM %s FINAL WHERE " CH_DELETED " = 0 AND ", writing->history->name);
}

static bool select_rows(struct writing *writing, const struct ch_match *matches, size_t count,
                        struct str *rows)
{
    struct ch_call *call = &writing->call;
    struct str rest;
    ch_add(call, " FORMAT RowBinary");
    if (!ch_query(call, &rest))
        return false;
    while (rest.len > 0) {
        struct str key;
        struct str row;
        if (!take_row(writing, &rest, &key, &row))
            return fail(call->error, ERROR_FAILED, "the rows of %s from %s broke off",
                        writing->table->relation, call->self->store.address);
        size_t at = ch_find_match(matches, count, key);
        if (at < count)
            rows[matches[at].position] = arena_copy(&call->arena, row);
    }
    return true;
}

/* For each of the write's rows, the table's with the key at `places`; empty where it has none. */
static struct str *read_rows(struct writing *writing, const struct write *write,
                             const size_t *places)
{
    struct ch_call *call = &writing->call;
    size_t width = writing->key_width;
    struct str *rows = arena_zeroed(&call->arena, write->row_count, sizeof *rows);
    struct ch_match *matches = arena_alloc(&call->arena, write->row_count * sizeof *matches);
    struct str *keys = arena_alloc(&call->arena, write->row_count * width * sizeof *keys);
    size_t count = 0;
    for (size_t row = 0; row < write->row_count; row++) {
        if (!encode_key(writing, places, values_of(write, row)))
            continue;
        for (size_t i = 0; i < width; i++)
            keys[count * width + i] = values_of(write, row)[places[writing->key[i]]];
        matches[count++] =
            (struct ch_match){arena_copy(&call->arena, buf_str(&writing->scratch)), row};
    }
    ch_sort_matches(matches, count);
    struct ch_type types[MAX_CONDITIONS];
    for (size_t i = 0; i < width; i++)
        types[i] = writing->types[writing->key[i]];
    bool ok = flush(writing, &writing->whole);
    for (size_t next = 0; ok && next < count;) {
        add_select(writing);
        ok = !ch_add_any_of(&call->sql, types, width, keys, count, &next) ||
             select_rows(writing, matches, count, rows);
    }
    call->sql.len = 0;
    return ok ? rows : NULL;
}

static bool lacks_any(const struct writing *writing, const size_t *places, bool with_default)
{
    for (size_t i = 0; i < writing->width; i++)
        if (places[i] == UNSENT &&
            (!with_default || ch_has_flag(writing->types[i].column, CH_DEFAULTED)))
            return true;
    return false;
}

/* Only an INSERT that leaves a column out gives it its DEFAULT. */
static bool upsert_parts(struct writing *writing, const struct write *write, const size_t *places)
{
    struct str *old = read_rows(writing, write, places);
    struct insert partial = {.places = places};
    struct insert *for_new = lacks_any(writing, places, true) ? &partial : &writing->whole;
    bool ok = old != NULL;
    for (size_t row = 0; ok && row < write->row_count; row++)
        ok = add_row(writing, old[row].len ? &writing->whole : for_new, places,
                     values_of(write, row), old[row], false);
    ok = ok && flush(writing, &partial);
    buf_free(&partial.statement);
    return ok;
}

static bool upsert(struct writing *writing, const struct write *write)
{
    const size_t *places = find_places(writing, write, 0, write->column_count);
    if (places && lacks_any(writing, places, false))
        return upsert_parts(writing, write, places);
    bool ok = places != NULL;
    for (size_t row = 0; ok && row < write->row_count; row++)
        ok = add_row(writing, &writing->whole, places, values_of(write, row), STR(""), false);
    return ok;
}

/* In a table that a user made, a row's values may decide its partition, its TTL and whether it is
 * taken at all. So there the version that deletes it has the same ones. */
static bool delete_in_place(struct writing *writing, const struct write *write,
                            const size_t *places)
{
    struct str *old = read_rows(writing, write, places);
    bool ok = old != NULL;
    for (size_t row = 0; ok && row < write->row_count; row++)
        ok = old[row].len == 0 ||
             add_row(writing, &writing->whole, places, values_of(write, row), old[row], true);
    return ok;
}

static bool delete_rows(struct writing *writing, const struct write *write)
{
    const size_t *places = find_places(writing, write, 0, writing->key_width);
    if (places && !ch_is_ours(writing->table))
        return delete_in_place(writing, write, places);
    bool ok = places != NULL;
    for (size_t row = 0; ok && row < write->row_count; row++)
        ok = !encode_key(writing, places, values_of(write, row)) ||
             add_row(writing, &writing->whole, places, values_of(write, row), STR(""), true);
    return ok;
}

static bool move(struct writing *writing, const struct write *write)
{
    const size_t *from = find_places(writing, write, 0, writing->key_width);
    const size_t *to = find_places(writing, write, writing->key_width, writing->key_width);
    struct str *old = from && to ? read_rows(writing, write, from) : NULL;
    struct str *taken = old ? read_rows(writing, write, to) : NULL;
    bool ok = taken != NULL;
    for (size_t row = 0; ok && row < write->row_count; row++) {
        /* The two keys may be spellings of one. */
        if (old[row].len == 0 || str_equal(old[row], taken[row]))
            continue;
        const struct str *values = values_of(write, row);
        ok = (taken[row].len > 0 ||
              add_row(writing, &writing->whole, to, values, old[row], false)) &&
             add_row(writing, &writing->whole, from, values, old[row], true);
    }
    return ok;
}

static bool empty_table(struct writing *writing)
{
    writing->whole.statement.len = 0;
    writing->history->parts.len = 0;
    buf_printf(&writing->call.sql, "TRUNCATE TABLE %s", writing->history->name);
    return ch_change(&writing->call);
}

static bool make(struct writing *writing, const struct write *write)
{
    writing->history->version++;
    switch (write->kind) {
    case WRITE_UPSERT:
        return upsert(writing, write);
    case WRITE_DELETE:
        return delete_rows(writing, write);
    case WRITE_MOVE:
        return move(writing, write);
    case WRITE_TRUNCATE:
        break;
    }
    return empty_table(writing);
}

static bool check_values(struct writing *writing, const struct write *write)
{
    size_t first = write->kind == WRITE_MOVE ? writing->key_width : 0;
    if (write->kind != WRITE_UPSERT && write->kind != WRITE_MOVE)
        return true;
    const size_t *places = find_places(writing, write, first, write->column_count - first);
    bool ok = places != NULL;
    for (size_t row = 0; ok && row < write->row_count; row++) {
        writing->scratch.len = 0;
        for (size_t i = 0; ok && i < writing->width; i++)
            ok = places[i] == UNSENT || encode(&writing->types[i], values_of(write, row)[places[i]],
                                               &writing->scratch, writing->call.error);
    }
    return ok;
}

/* Nothing may be sent of writes that will be refused. One INSERT checks its values as it grows. */
static bool check_ahead(struct writing *writing, const struct write *writes, size_t count)
{
    bool one_insert = writing->table->column_count == writing->described->column_count;
    for (const struct write *write = writes; write < writes + count; write++)
        one_insert &=
            (write->kind == WRITE_DELETE && ch_is_ours(writing->table)) ||
            (write->kind == WRITE_UPSERT && write->column_count == writing->table->column_count);
    for (size_t i = 0; !one_insert && i < count; i++)
        if (!check_values(writing, &writes[i]))
            return false;
    return true;
}

/* A view casts its columns to the types that they had when it was made. */
static bool keep_view(struct writing *writing)
{
    const struct table *table = writing->table;
    struct buf *shape = &writing->scratch;
    shape->len = 0;
    for (size_t i = 0; i < table->column_count; i++) {
        ch_add_name(shape, table->columns[i].name);
        buf_add_text(shape, table->columns[i].store_hint);
    }
    if (str_equal(buf_str(shape), buf_str(&writing->history->shape)))
        return true;
    if (!ch_keep_view(&writing->call, table))
        return false;
    writing->history->shape.len = 0;
    buf_add_str(&writing->history->shape, buf_str(shape));
    return true;
}

static bool prepare(struct writing *writing)
{
    writing->table = ch_describe_for_writing(&writing->call, writing->described);
    if (!writing->table || !find_columns(writing))
        return false;
    writing->history = ch_catch_up(&writing->call, writing->table);
    return writing->history && keep_view(writing);
}

bool ch_write(struct store *store, const struct table *table, const struct write *writes,
              size_t count, deadline_t deadline, struct error *error)
{
    struct writing writing = {ch_begin(store, deadline, error), table};
    bool ok = prepare(&writing) && check_ahead(&writing, writes, count);
    for (size_t i = 0; ok && i < count; i++)
        ok = make(&writing, &writes[i]);
    ok = ok && flush(&writing, &writing.whole);
    table_unref(writing.table);
    buf_free(&writing.whole.statement);
    buf_free(&writing.scratch);
    return ch_end(&writing.call, ok);
}
