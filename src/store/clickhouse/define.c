/* Creating tables, their columns and their views. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "types.h"

/* Names become files' names, with suffixes. */
#define MAX_FILE_NAME_BYTES 200
#define VIEW_TRIES 10
#define VIEW_CONDITION " FINAL WHERE " CH_DELETED " = 0"

/* NULL where only a String can hold such values. */
static const char *native_type(struct column_type type, bool current)
{
    switch (type.type) {
    case TYPE_BOOLEAN:
        return current ? "Bool" : "UInt8";
    case TYPE_INTEGER:
        return type.is_unsigned_64 ? "UInt64" : "Int64";
    case TYPE_DECIMAL:
        return type.precision == 0 ? "Decimal(38, 18)" : NULL;
    case TYPE_FLOAT32:
        return "Float32";
    case TYPE_FLOAT64:
        return "Float64";
    case TYPE_UUID:
        return "UUID";
    case TYPE_DATE:
        return current ? "Date32" : "Date";
    case TYPE_TIMESTAMP:
    case TYPE_TIMESTAMP_TZ:
        if (current)
            return "DateTime64(6, 'UTC')";
        return type.whole_seconds ? "DateTime('UTC')" : NULL;
    default:
        return NULL;
    }
}

static void add_definition(struct ch_call *call, const struct new_column *column, bool nullable)
{
    struct column_type type = column->type;
    bool current = call->self->current;
    const char *native = native_type(type, current);
    bool sized = type.type == TYPE_DECIMAL && type.precision > 0 &&
                 type.precision <= (current ? 76 : 38) && type.scale >= 0 &&
                 type.scale <= type.precision;
    ch_add_name(&call->sql, column->name);
    ch_add(call, nullable ? " Nullable(" : " ");
    if (sized)
        buf_printf(&call->sql, "Decimal(%d, %d)", type.precision, type.scale);
    else
        ch_add(call, native ? native : "String");
    ch_add(call, nullable ? ")" : "");

    enum type meant = type.type == TYPE_ARRAY ? TYPE_JSON : type.type;
    bool is_text = meant == TYPE_TEXT || meant == TYPE_PADDED_TEXT || meant == TYPE_OTHER;
    bool stands_in = native ? meant == TYPE_DECIMAL || meant == TYPE_TIMESTAMP ||
                                  (meant == TYPE_BOOLEAN && !current)
                            : !sized && !is_text;
    if (stands_in)
        buf_printf(&call->sql, " COMMENT '" CH_MARK "%s'", type_name(meant));
}

static bool check_name(const char *name, struct error *error)
{
    size_t bytes = 0;
    for (const char *at = name; *at; at++)
        bytes += *at == '_' || (isascii(*at) && isalnum((unsigned char)*at)) ? 1 : strlen("%2F");
    return (bytes > 0 && bytes <= MAX_FILE_NAME_BYTES) ||
           fail(error, ERROR_INVALID_VALUE,
                "ClickHouse takes names of 1 to %d bytes, counting as three each that is not a "
                "letter, a digit or _, and not %s",
                MAX_FILE_NAME_BYTES, name);
}

static bool check_columns(const struct new_column *columns, size_t count, struct error *error)
{
    static const char *const reserved[] = {
        CH_VERSION, CH_DELETED, "_part", "_row_exists", "_block_number", "_block_offset",
    };
    for (const struct new_column *column = columns; column < columns + count; column++) {
        for (size_t i = 0; i < ARRAY_LEN(reserved); i++)
            if (strcmp(column->name, reserved[i]) == 0)
                return fail(error, ERROR_INVALID_VALUE,
                            "in ClickHouse no column of an event can be named %s", column->name);
        if (!check_name(column->name, error))
            return false;
    }
    return true;
}

static bool has_binary_column(const struct new_table *table)
{
    for (size_t i = 0; i < table->count; i++)
        if (table->columns[i].type.type == TYPE_BINARY)
            return true;
    return false;
}

static void add_create(struct ch_call *call, const struct new_table *table)
{
    ch_add(call, "CREATE TABLE IF NOT EXISTS ");
    if (*table->name.schema.text) {
        ch_add_name(&call->sql, table->name.schema.text);
        ch_add(call, ".");
    }
    ch_add_name(&call->sql, table->name.relation.text);
    ch_add(call, " (");
    for (size_t i = 0; i < table->count; i++) {
        add_definition(call, &table->columns[i], !column_list_has(table->key, i));
        ch_add(call, ", ");
    }
    /* The comment tells this table from any other that has had its name. */
    buf_printf(&call->sql,
               CH_VERSION " UInt64 COMMENT '" CH_MARK "%016" PRIx64 "', " CH_DELETED
                          " UInt8) ENGINE = ReplacingMergeTree(" CH_VERSION ") ORDER BY ",
               random_u64());
    for (size_t i = 0; i < table->key->count; i++) {
        ch_add(call, i ? ", " : "(");
        ch_add_name(&call->sql, table->columns[table->key->at[i]].name);
    }
    ch_add(call, table->key->count ? ")" : "tuple()");
    /* A lookup makes room for a whole granule of values, which is slow where they may be large. */
    if (has_binary_column(table))
        ch_add(call, " SETTINGS index_granularity = 256");
}

static bool create(struct ch_call *call, const struct new_table *table)
{
    struct ch_texts release;
    ch_add(call, "SELECT version()");
    if (!ch_select_texts(call, 1, &release))
        return false;
    ch_note_release(call->self, release.rows ? release.cells[0] : "");
    add_create(call, table);
    if (ch_change(call))
        return true;
    if (call->self->code == CH_UNKNOWN_DATABASE) /* not the URL's, in which the SELECT ran */
        call->error->kind = ERROR_INVALID_VALUE;
    return false;
}

bool ch_create_table(struct store *store, const struct new_table *table, deadline_t deadline,
                     struct error *error)
{
    struct table *made = NULL;
    struct ch_call call = ch_begin(store, deadline, error);
    bool ok = check_name(table->name.relation.text, error) &&
              check_columns(table->columns, table->count, error) &&
              ch_describe(store, &table->name, 1, &made, deadline, error);
    if (ok && !made)
        ok = create(&call, table) && ch_describe(store, &table->name, 1, &made, deadline, error) &&
             (!made || ch_keep_view(&call, made));
    table_unref(made);
    return ch_end(&call, ok);
}

/* Appends the ALTER for the columns that the table lacks, and returns how many they are. */
static size_t add_alter(struct ch_call *call, const struct table *table,
                        const struct new_column *columns, size_t count)
{
    size_t missing = 0;
    ch_add(call, "ALTER TABLE ");
    ch_add_relation(&call->sql, table);
    for (size_t i = 0; i < count; i++) {
        if (table_find_column(table, str_of(columns[i].name)) >= 0)
            continue;
        ch_add(call, missing++ ? ", ADD COLUMN " : " ADD COLUMN ");
        add_definition(call, &columns[i], true);
    }
    return missing;
}

/* 18.16 has no IF NOT EXISTS here. A failure is final unless another has added some meanwhile. */
bool ch_add_columns(struct store *store, const struct table *table,
                    const struct new_column *columns, size_t count, deadline_t deadline,
                    struct error *error)
{
    if (!check_columns(columns, count, error))
        return false;
    struct ch_call call = ch_begin(store, deadline, error);
    for (size_t before = SIZE_MAX;;) {
        struct table *now = ch_describe_for_writing(&call, table);
        if (!now)
            return ch_end(&call, false);
        size_t missing = add_alter(&call, now, columns, count);
        table_unref(now);
        if (missing == 0 || missing >= before)
            return ch_end(&call, missing == 0);
        if (ch_change(&call))
            return ch_end(&call, true);
        before = missing;
    }
}

/* The names and types of the columns that a view of the relation should have, or has. */
static bool read_columns(struct ch_call *call, const struct table *table, const char *relation,
                         struct ch_texts *columns)
{
    ch_add(call, "SELECT name, type FROM system.columns WHERE name NOT IN ('" CH_VERSION
                 "', '" CH_DELETED "') AND default_kind != 'EPHEMERAL' AND database = ");
    ch_add_string(&call->sql, str_of(table->schema));
    ch_add(call, " AND table = ");
    ch_add_string(&call->sql, str_of(relation));
    return ch_select_texts(call, 2, columns);
}

static bool same_columns(const struct ch_texts *a, const struct ch_texts *b)
{
    for (size_t i = 0; a->rows == b->rows && i < 2 * a->rows; i++)
        if (strcmp(a->cells[i], b->cells[i]) != 0)
            return false;
    return a->rows == b->rows;
}

/* Whether the name belongs to anything but a view such as replace_view makes. 18.16 keeps its
 * text with two spaces after FINAL. */
static bool is_taken(struct ch_call *call, const struct table *view, bool *taken)
{
    ch_add(call,
           "SELECT name FROM system.tables WHERE NOT (engine = 'View' AND endsWith("
           "replaceAll(create_table_query, '  ', ' '), '" VIEW_CONDITION "')) AND database = ");
    ch_add_string(&call->sql, str_of(view->schema));
    ch_add(call, " AND name = ");
    ch_add_string(&call->sql, str_of(view->relation));
    struct ch_texts others;
    bool ok = ch_select_texts(call, 1, &others);
    *taken = others.rows > 0;
    return ok;
}

static bool replace_view(struct ch_call *call, const struct table *table, const struct table *view,
                         const struct ch_texts *columns, bool exists)
{
    bool at_once = exists && call->self->current;
    if (exists && !at_once) {
        ch_add(call, "DROP TABLE IF EXISTS ");
        ch_add_relation(&call->sql, view);
        if (!ch_change(call))
            return false;
    }
    ch_add(call, at_once ? "CREATE OR REPLACE VIEW " : "CREATE VIEW IF NOT EXISTS ");
    ch_add_relation(&call->sql, view);
    for (size_t i = 0; i < columns->rows; i++) {
        ch_add(call, i ? ", " : " AS SELECT ");
        ch_add_name(&call->sql, columns->cells[2 * i]);
    }
    ch_add(call, " FROM ");
    ch_add_relation(&call->sql, table);
    ch_add(call, VIEW_CONDITION);
    return ch_change(call);
}

/* Instances may add columns and replace the view at once, so each looks again after its turn. */
static bool settle_view(struct ch_call *call, const struct table *table, const struct table *view)
{
    for (int tries = 0; tries < VIEW_TRIES; tries++) {
        struct ch_texts has;
        struct ch_texts wanted;
        bool taken = false;
        if (!read_columns(call, table, view->relation, &has) ||
            !read_columns(call, table, table->relation, &wanted))
            return false;
        if (wanted.rows == 0 || same_columns(&has, &wanted))
            return true;
        if (has.rows > 0 && !is_taken(call, view, &taken))
            return false;
        if (taken)
            return true;
        if (replace_view(call, table, view, &wanted, has.rows > 0))
            error_set(call->error, ERROR_FAILED, "the view %s keeps changing", view->relation);
        else if (call->error->kind != ERROR_FAILED)
            return false;
    }
    return false;
}

bool ch_keep_view(struct ch_call *call, const struct table *table)
{
    if (!ch_is_ours(table))
        return true;
    char *name = xasprintf("%s" CH_VIEW_SUFFIX, table->relation);
    bool ok = settle_view(call, table, &(struct table){.schema = table->schema, .relation = name});
    free(name);
    return ok;
}
