/* Reading rows. Comparisons of whole rows, (a, b) > (?, ?), are avoided: Avatica cannot prepare
 * them in an IN list, and Phoenix has often answered them wrongly. */
#include <stdlib.h>

#include "../sql.h"
#include "phoenix.h"
#include "values.h"

/* Phoenix seeks every combination of the values in a query's IN lists, so the more of them a query
 * has, the fewer sets of conditions it takes. Powers of two. */
static const size_t sets_for_lists[] = {1, 512, 64, 16};
#define MOST_LISTS (ARRAY_LEN(sets_for_lists) - 1)
/* Sets that are not keys may each match many rows, of which all but the first are read in vain. */
#define ROWS_FOR_A_SET 4

static bool has_condition(struct conditions conditions, uint16_t column)
{
    for (size_t i = 0; i < conditions.count; i++)
        if (conditions.at[i].column == column)
            return true;
    return false;
}

static size_t leading_conditions(const struct column_list *columns, struct conditions conditions)
{
    size_t count = 0;
    while (count < columns->count && has_condition(conditions, columns->at[count]))
        count++;
    return count;
}

/* Unless told to, Phoenix scans the table rather than use an index that lacks a selected column. */
static void add_hint(struct buf *sql, const struct table *table, struct conditions where)
{
    if (conditions_cover_key(table, where))
        return;
    const char *best = NULL;
    size_t most = leading_conditions(&table->key, where);
    for (size_t i = 0; i < table->index_count; i++) {
        size_t leading = leading_conditions(&table->indexes[i].columns, where);
        if (leading > most && !strpbrk(table->indexes[i].name, "*()")) {
            best = table->indexes[i].name;
            most = leading;
        }
    }
    if (best)
        buf_printf(sql, "/*+ INDEX(T \"%s\") */ ", best);
}

static void add_select(struct buf *sql, const struct table *table, struct conditions where)
{
    buf_add_text(sql, "SELECT ");
    add_hint(sql, table, where);
    for (size_t i = 0; i < table->column_count; i++) {
        buf_add_text(sql, i ? ", " : "");
        phx_add_selected(sql, &table->columns[i]);
    }
    buf_add_text(sql, " FROM ");
    sql_add_table(sql, table);
}

static void add_order(struct buf *sql, const struct table *table)
{
    buf_add_text(sql, " ORDER BY ");
    sql_add_order(sql, table, phx_add_sortable);
}

static void add_comparison(struct statement *statement, const struct table *table,
                           const struct condition *condition, const char *comparator)
{
    const struct column *column = &table->columns[condition->column];
    buf_printf(&statement->sql, "%s %s ", column->store_hint, comparator);
    phx_add_value(statement, column, condition->value);
}

static void add_equalities(struct statement *statement, const struct table *table,
                           struct conditions where)
{
    for (size_t i = 0; i < where.count; i++) {
        buf_add_text(&statement->sql, i ? " AND " : "");
        add_comparison(statement, table, &where.at[i], "=");
    }
}

/* a >= ? AND (a > ? OR (b >= ? AND (b > ? OR (c > ?)))) */
static void add_after(struct statement *statement, const struct table *table,
                      struct conditions after)
{
    for (size_t i = 0; i < table->key.count; i++) {
        const struct condition *condition = sql_condition_on(after, table->key.at[i]);
        bool last = i + 1 == table->key.count;
        if (!last) {
            add_comparison(statement, table, condition, ">=");
            buf_add_text(&statement->sql, " AND (");
        }
        add_comparison(statement, table, condition, ">");
        buf_add_text(&statement->sql, last ? "" : " OR (");
    }
    for (size_t i = 1; i < table->key.count; i++)
        buf_add_text(&statement->sql, "))");
}

static bool check_comparable(const struct table *table, struct conditions where,
                             struct error *error)
{
    for (size_t i = 0; i < where.count; i++) {
        const struct column *column = &table->columns[where.at[i].column];
        if (column->type == TYPE_ARRAY || column->type == TYPE_OTHER)
            return fail(error, ERROR_INVALID_VALUE,
                        "column %s is %s, which in Phoenix takes no condition", column->name,
                        column->store_type);
    }
    return true;
}

static bool can_match(const struct table *table, struct conditions where)
{
    for (size_t i = 0; i < where.count; i++)
        if (!phx_can_hold(&table->columns[where.at[i].column], where.at[i].value))
            return false;
    return true;
}

/* Keeps the rows from rows[position] on. */
static bool read_rows(struct session *session, const struct scan *scan, struct harvest *harvest,
                      size_t position)
{
    const struct table *table = harvest->table;
    struct statement statement = {0};
    add_select(&statement.sql, table, scan->where);
    buf_add_text(&statement.sql, scan->where.count || scan->after.count ? " WHERE " : "");
    add_equalities(&statement, table, scan->where);
    buf_add_text(&statement.sql, scan->where.count && scan->after.count ? " AND " : "");
    if (scan->after.count)
        add_after(&statement, table, scan->after);
    if (!conditions_cover_key(table, scan->where)) {
        add_order(&statement.sql, table);
        buf_printf(&statement.sql, " LIMIT %zu", scan->limit);
    }
    if (scan->offset)
        buf_printf(&statement.sql, " OFFSET %zu", size_min(scan->offset, INT32_MAX));
    struct rows rows;
    bool ok = session_query(session, &statement, table->column_count, &rows);
    statement_free(&statement);
    for (size_t i = 0; ok && i < size_min(rows.count, scan->limit); i++) {
        phx_add_row(harvest, rows.at[i]);
        ok = harvest_keep(harvest, position + i, session->wire.error);
    }
    return ok;
}

bool phx_scan(struct store *store, const struct scan *scan, struct harvest *harvest,
              deadline_t deadline, struct error *error)
{
    return check_comparable(harvest->table, scan->where, error) &&
           (!can_match(harvest->table, scan->where) ||
            read_rows(session_of(store, deadline, error), scan, harvest, 0));
}

/* Sets of conditions that go into one query. */
struct group {
    struct session *session;
    struct harvest *harvest;
    const struct conditions *wanted;
    size_t *open; /* the positions in `wanted` of those that are still to be answered */
    size_t count;
};

/* The last set fills up to `padded`, so that few statements serve every size of group. */
static struct conditions set_at(const struct group *group, size_t i)
{
    return group->wanted[group->open[size_min(i, group->count - 1)]];
}

static void add_alternatives(struct statement *statement, const struct group *group, size_t padded)
{
    const struct table *table = group->harvest->table;
    size_t width = group->wanted->count;
    for (size_t c = 0; c < size_min(width, MOST_LISTS); c++) {
        const struct column *column = &table->columns[group->wanted->at[c].column];
        buf_printf(&statement->sql, " %s %s IN (", c ? "AND" : "WHERE", column->store_hint);
        for (size_t i = 0; i < padded; i++) {
            phx_add_value(statement, column, set_at(group, i).at[c].value);
            buf_add_text(&statement->sql, i + 1 < padded ? ", " : ")");
        }
    }
    for (size_t i = 0; width > 1 && i < padded; i++) {
        buf_add_text(&statement->sql, i ? " OR (" : " AND ((");
        add_equalities(statement, table, set_at(group, i));
        buf_add_text(&statement->sql, i + 1 < padded ? ")" : "))");
    }
}

static bool values_meet(const struct str *values, struct conditions conditions)
{
    for (size_t i = 0; i < conditions.count; i++)
        if (!str_equal(values[conditions.at[i].column], conditions.at[i].value))
            return false;
    return true;
}

/* Gives the row to each open set that it meets, and closes those. */
static bool deal(struct group *group, const Avatica__Row *cells, struct arena *arena)
{
    struct harvest *harvest = group->harvest;
    phx_add_row(harvest, cells);
    struct row *row = row_builder_finish(harvest->builder);
    struct str *values = arena_alloc(arena, harvest->table->column_count * sizeof *values);
    row_values(harvest->table, row_json(row), arena, values);
    size_t left = 0;
    for (size_t i = 0; i < group->count; i++) {
        size_t position = group->open[i];
        if (!values_meet(values, group->wanted[position])) {
            group->open[left++] = position;
            continue;
        }
        harvest->rows[position] = row_ref(row);
        harvest->count++;
        harvest->bytes += row->len;
    }
    group->count = left;
    row_unref(row);
    arena_reset(arena);
    return harvest_has_room(harvest, 0, group->session->wire.error);
}

/* Leaves open only the sets whose row may lie past the query's limit. */
static bool ask_together(struct group *group)
{
    const struct table *table = group->harvest->table;
    size_t padded = 2;
    while (padded < group->count)
        padded *= 2;
    size_t limit = SIZE_MAX;
    struct statement statement = {0};
    add_select(&statement.sql, table, *group->wanted);
    add_alternatives(&statement, group, padded);
    if (!conditions_cover_key(table, *group->wanted)) {
        limit = padded * ROWS_FOR_A_SET;
        add_order(&statement.sql, table);
        buf_printf(&statement.sql, " LIMIT %zu", limit);
    }
    struct rows rows;
    bool ok = session_query(group->session, &statement, table->column_count, &rows);
    for (size_t i = 0; ok && i < rows.count && group->count; i++)
        ok = deal(group, rows.at[i], &statement.arena);
    statement_free(&statement);
    if (rows.count < limit)
        group->count = 0;
    return ok;
}

static bool answer(struct group *group)
{
    for (size_t before = SIZE_MAX; group->count > 1 && group->count < before;) {
        before = group->count;
        if (!ask_together(group))
            return false;
    }
    for (size_t i = 0; i < group->count; i++) {
        struct scan first = {.where = set_at(group, i), .limit = 1};
        if (!read_rows(group->session, &first, group->harvest, group->open[i]))
            return false;
    }
    return true;
}

bool phx_get(struct store *store, const struct conditions *wanted, size_t count,
             struct harvest *harvest, deadline_t deadline, struct error *error)
{
    const struct table *table = harvest->table;
    if (!check_comparable(table, *wanted, error))
        return false;
    size_t lists = conditions_exact(table, *wanted) ? size_min(wanted->count, MOST_LISTS) : 0;
    size_t most = sets_for_lists[lists];
    struct group group = {session_of(store, deadline, error), harvest, wanted,
                          xcalloc(most, sizeof *group.open)};
    bool ok = true;
    for (size_t next = 0; ok && next < count;) {
        for (group.count = 0; next < count && group.count < most; next++)
            if (can_match(table, wanted[next]))
                group.open[group.count++] = next;
        ok = answer(&group);
    }
    free(group.open);
    return ok;
}
