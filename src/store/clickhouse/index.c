/* A skipping index: a Bloom filter of each column for each granule. A mutation gives one to the
 * parts that were there before, and holds up no insert. */
#include <stdlib.h>
#include <unistd.h>

#include "../sql.h"
#include "types.h"

#define MUTATION_POLL (100 * MSEC)

/* Without the first, FINAL ignores skipping indexes. Without the second, it may skip the granule
 * with a row's newest version, and give an old one. Both are on from release 25.6. */
#define SERVES_FINAL                                                                               \
    "(SELECT count() FROM system.settings WHERE value = '1' AND name IN"                           \
    " ('use_skip_indexes_if_final', 'use_skip_indexes_if_final_exact_mode')) = 2"

enum {
    INDEX_DATABASE,
    INDEX_TABLE,
    INDEX_NAME,
    EXPRESSION,
    USED_WITH_FINAL,
    INDEX_WIDTH
};

static void add_described(struct table *table, const char *const *index)
{
    struct name_list names = {0};
    ch_read_key(index[EXPRESSION], &names);
    struct column_list columns = {0};
    for (int at; columns.count < names.count &&
                 (at = table_find_column(table, str_of(names.names[columns.count]))) >= 0;)
        columns.at[columns.count++] = (uint16_t)at;
    name_list_free(&names);
    if (columns.count && (*index[USED_WITH_FINAL] == '1' || !ch_has_flag(table->columns, CH_FINAL)))
        table_add_index(table, index[INDEX_NAME], &columns);
}

bool ch_add_indexes(struct ch_call *call, struct table *const *tables, size_t count)
{
    if (!call->self->current)
        return true;
    ch_add(call, "SELECT database, table, name, expr, toUInt8(" SERVES_FINAL ")"
                 " FROM system.data_skipping_indices"
                 " WHERE type IN ('bloom_filter', 'set') AND (database, table, name) NOT IN ("
                 "  SELECT database, table, extract(command, 'MATERIALIZE INDEX (\\\\w+)')"
                 "  FROM system.mutations WHERE NOT is_done) AND database IN (''");
    for (size_t i = 0; i < count; i++) {
        ch_add(call, ", ");
        ch_add_string(&call->sql, str_of(tables[i] ? tables[i]->schema : ""));
    }
    ch_add(call, ") ORDER BY name");
    struct ch_texts indexes;
    /* Lookups need no right to those two tables, and use an index whether we know of it or not. */
    if (!ch_select_texts(call, INDEX_WIDTH, &indexes))
        return call->self->code == CH_ACCESS_DENIED;
    for (size_t row = 0; row < indexes.rows; row++) {
        const char *const *index = &indexes.cells[row * INDEX_WIDTH];
        for (size_t i = 0; i < count; i++)
            if (tables[i] && strcmp(tables[i]->schema, index[INDEX_DATABASE]) == 0 &&
                strcmp(tables[i]->relation, index[INDEX_TABLE]) == 0)
                add_described(tables[i], index);
    }
    return true;
}

static void add_table_is(struct ch_call *call, const char *field, const struct table *table)
{
    ch_add(call, " WHERE database = ");
    ch_add_string(&call->sql, str_of(table->schema));
    buf_printf(&call->sql, " AND %s = ", field);
    ch_add_string(&call->sql, str_of(table->relation));
}

/* One row for each mutation that is still filling the index: why it last failed, or "". */
static bool find_mutations(struct ch_call *call, const struct table *table, const char *name,
                           struct ch_texts *failures)
{
    ch_add(call, "SELECT latest_fail_reason FROM system.mutations");
    add_table_is(call, "table", table);
    buf_printf(&call->sql, " AND NOT is_done AND position(command, 'MATERIALIZE INDEX %s')", name);
    return ch_select_texts(call, 1, failures);
}

static bool check_server(struct ch_call *call, const struct table *table)
{
    ch_add(call, "SELECT version(), engine, toUInt8(" SERVES_FINAL ") FROM system.tables");
    add_table_is(call, "name", table);
    struct ch_texts facts;
    if (!ch_select_texts(call, 3, &facts))
        return false;
    if (facts.rows == 0)
        return fail(call->error, ERROR_FAILED, "%s has just been dropped", table->relation);
    ch_note_release(call->self, facts.cells[0]);
    if (!call->self->current)
        return fail(call->error, ERROR_INVALID_VALUE,
                    "ClickHouse %s is too old for a skipping index on %s; upgrade it, or put the "
                    "index in a search engine",
                    facts.cells[0], table->relation);
    if (!strstr(facts.cells[1], "MergeTree"))
        return fail(call->error, ERROR_INVALID_VALUE,
                    "ClickHouse cannot index %s, which is a %s and no MergeTree", table->relation,
                    facts.cells[1]);
    return *facts.cells[2] == '1' || !ch_has_flag(table->columns, CH_FINAL) ||
           fail(call->error, ERROR_INVALID_VALUE,
                "%s is read with FINAL, where ClickHouse %s would not use a skipping index; that "
                "takes use_skip_indexes_if_final and use_skip_indexes_if_final_exact_mode, which "
                "are on from release 25.6",
                table->relation, facts.cells[0]);
}

bool ch_index_state(struct store *store, const struct table *table,
                    const struct column_list *columns, enum index_state *state, deadline_t deadline,
                    struct error *error)
{
    struct ch_call call = ch_begin(store, deadline, error);
    char *name = sql_index_name(table->relation, NULL, table, columns);
    struct ch_texts mutations = {0};
    bool ok = check_server(&call, table) && find_mutations(&call, table, name, &mutations);
    *state = ok && mutations.rows ? INDEX_BUILDING : INDEX_ABSENT;
    free(name);
    return ch_end(&call, ok);
}

/* A Bloom filter takes neither of these. A set does, but is larger and slower to search. */
static const char *kind_for(const struct table *table, const struct column_list *columns)
{
    for (size_t i = 0; i < columns->count; i++) {
        const char *type = table->columns[columns->at[i]].store_type;
        if (strstr(type, "Decimal") || strstr(type, "Date32"))
            return "set(0)";
    }
    return "bloom_filter(0.001)";
}

/* In one statement, so that the index is never there without its mutation. */
static bool declare(struct ch_call *call, const struct table *table,
                    const struct column_list *columns, const char *name)
{
    ch_add(call, "ALTER TABLE ");
    ch_add_relation(&call->sql, table);
    buf_printf(&call->sql, " ADD INDEX IF NOT EXISTS %s ", name);
    for (size_t i = 0; i < columns->count; i++) {
        ch_add(call, i ? ", " : "(");
        ch_add_name(&call->sql, table->columns[columns->at[i]].name);
    }
    buf_printf(&call->sql, ") TYPE %s GRANULARITY 1, MATERIALIZE INDEX %s",
               kind_for(table, columns), name);
    return ch_change(call);
}

static bool wait_until_filled(struct ch_call *call, const struct table *table, const char *name)
{
    for (;;) {
        struct ch_texts failures;
        arena_reset(&call->arena);
        if (!find_mutations(call, table, name, &failures))
            return false;
        if (failures.rows == 0)
            return true;
        if (*failures.cells[0])
            return fail(call->error, ERROR_FAILED, "ClickHouse is failing to fill %s: %s", name,
                        failures.cells[0]);
        usleep(MUTATION_POLL);
    }
}

bool ch_create_index(struct store *store, const struct table *table,
                     const struct column_list *columns, deadline_t deadline, struct error *error)
{
    struct ch_call call = ch_begin(store, deadline, error);
    char *name = sql_index_name(table->relation, NULL, table, columns);
    struct ch_texts mutations;
    bool ok = check_server(&call, table) && find_mutations(&call, table, name, &mutations) &&
              (mutations.rows > 0 || declare(&call, table, columns, name)) &&
              wait_until_filled(&call, table, name);
    free(name);
    return ch_end(&call, ok);
}
