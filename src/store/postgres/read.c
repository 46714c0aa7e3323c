/* Reading rows. Values are always bound, and cast to a type that the column's indexes serve. */
#include <stdlib.h>

#include "../sql.h"
#include "postgres.h"
#include "values.h"

/* Sets of conditions on the same columns, and the call that they belong to. */
struct batch {
    struct pg_session *session;
    struct harvest *harvest;
    const struct conditions *wanted;
    size_t count;
    bool *hopeless; /* for each set: a column cannot hold its value */
    deadline_t deadline;
    struct error *error;
};

static const struct column *column_at(const struct batch *batch, size_t condition)
{
    return &batch->harvest->table->columns[batch->wanted[0].at[condition].column];
}

static struct batch batch_begin(struct store *store, const struct conditions *wanted, size_t count,
                                struct harvest *harvest, deadline_t deadline, struct error *error)
{
    struct batch batch = {pg_session_of(store),         harvest,  wanted, count,
                          xcalloc(count, sizeof(bool)), deadline, error};
    for (size_t i = 0; i < count; i++)
        for (size_t c = 0; c < wanted[i].count; c++)
            batch.hopeless[i] |= !pg_can_hold(column_at(&batch, c), wanted[i].at[c].value);
    return batch;
}

/* One condition's values in sets [from, to) as an array. NULL keeps a hopeless set's place. */
static const char *write_values(struct buf *array, const struct batch *batch, size_t condition,
                                size_t from, size_t to)
{
    struct buf value = {0};
    buf_add_char(array, '{');
    for (size_t i = from; i < to; i++) {
        struct str text =
            batch->hopeless[i] ? (struct str){0} : batch->wanted[i].at[condition].value;
        pg_add_value_element(array, column_at(batch, condition), text, &value);
    }
    buf_add_char(array, '}');
    buf_free(&value);
    return buf_text(array);
}

/* Data exceptions, limits, and the syntax errors of types such as tsquery. */
static bool may_blame_a_value(const struct pg_session *session)
{
    struct str sqlstate = str_of(session->sqlstate);
    return str_starts_with(sqlstate, STR("22")) || str_starts_with(sqlstate, STR("54")) ||
           str_equal(sqlstate, STR("42601"));
}

static bool try_values(const struct batch *batch, size_t condition, size_t from, size_t to)
{
    struct buf array = {0};
    const char *values = write_values(&array, batch, condition, from, to);
    char *sql = xasprintf("SELECT count(v::%s) FROM unnest($1::text[]) v",
                          pg_hint_of(column_at(batch, condition)).cast);
    bool ok = pg_run(batch->session, &(struct pg_statement){sql, &values, 1}, batch->deadline,
                     batch->error);
    free(sql);
    buf_free(&array);
    return ok;
}

/* Halves the sets until it has found the values that PostgreSQL cannot read. An exact one is well
 * formed, so it is out of range or outside the database's encoding: a miss. The table has no part
 * in these trials, so a view's own failure is never taken for one. */
static bool sift_values(struct batch *batch, size_t condition, size_t from, size_t to)
{
    if (try_values(batch, condition, from, to))
        return true;
    if (!may_blame_a_value(batch->session))
        return false;
    if (to - from > 1) {
        size_t middle = from + (to - from) / 2;
        return sift_values(batch, condition, from, middle) &&
               sift_values(batch, condition, middle, to);
    }
    const struct column *column = column_at(batch, condition);
    if (!column->exact && strcmp(batch->session->sqlstate, "22P05") != 0)
        return fail(batch->error, ERROR_INVALID_VALUE, "%s.%s takes a value of type %s; %s",
                    batch->harvest->table->name, column->name, column->store_type,
                    batch->error->message);
    batch->hopeless[from] = true;
    return true;
}

static bool sift(struct batch *batch)
{
    for (size_t c = 0; c < batch->wanted[0].count; c++)
        if (!sift_values(batch, c, 0, batch->count))
            return false;
    return true;
}

/* Whether the conditions name every one of these columns. */
static bool covers(struct conditions conditions, const struct column_list *columns)
{
    size_t named = 0;
    for (size_t i = 0; i < columns->count; i++)
        for (size_t c = 0; c < conditions.count; c++)
            named += conditions.at[c].column == columns->at[i];
    return named > 0 && named == columns->count;
}

static bool covers_primary_key(const struct table *table, struct conditions conditions)
{
    return covers(conditions, &table->key) && pg_hint_of(&table->columns[table->key.at[0]]).primary;
}

static bool covers_an_index(const struct table *table, struct conditions conditions)
{
    for (size_t i = 0; i < table->index_count; i++)
        if (covers(conditions, &table->indexes[i].columns))
            return true;
    return covers_primary_key(table, conditions);
}

/* The sets as a table w(v0, v1, ..., n). Arrays cannot nest, so those travel as text. A subquery
 * hides a list's length from the planner, which then settles on one plan for all lengths. */
static void add_sets(struct buf *sql, const struct batch *batch, bool hide_length)
{
    size_t count = batch->wanted[0].count;
    for (size_t c = 0; c < count; c++) {
        const struct column *column = column_at(batch, c);
        buf_printf(sql, "%s(%s$%zu::%s[])", c ? ", " : " FROM unnest(",
                   hide_length ? "SELECT " : "", c + 1,
                   column->type == TYPE_ARRAY ? "text" : pg_hint_of(column).cast);
    }
    buf_add_text(sql, ") WITH ORDINALITY w(");
    for (size_t c = 0; c < count; c++)
        buf_printf(sql, "v%zu, ", c);
    buf_add_text(sql, "n)");
}

static void add_matches(struct buf *sql, const struct batch *batch)
{
    for (size_t c = 0; c < batch->wanted[0].count; c++) {
        const struct column *column = column_at(batch, c);
        buf_add_text(sql, c ? " AND " : "");
        pg_add_comparable(sql, column);
        buf_printf(sql, " = w.v%zu::%s", c, pg_hint_of(column).cast);
    }
}

/* A search for each set. */
static void write_probes(struct buf *sql, const struct batch *batch)
{
    const struct table *table = batch->harvest->table;
    buf_add_text(sql, "SELECT w.n, found.*");
    add_sets(sql, batch, true);
    buf_add_text(sql, ", LATERAL (SELECT ");
    sql_add_columns(sql, table);
    buf_add_text(sql, " FROM ");
    sql_add_table(sql, table);
    buf_add_text(sql, " WHERE ");
    add_matches(sql, batch);
    if (!covers_primary_key(table, batch->wanted[0])) {
        buf_add_text(sql, " ORDER BY ");
        sql_add_order(sql, table, pg_add_comparable);
    }
    buf_add_text(sql, " LIMIT 1) found");
}

/* A join, which the planner can do in one pass over the table. */
static void write_join(struct buf *sql, const struct batch *batch)
{
    const struct table *table = batch->harvest->table;
    buf_add_text(sql, "SELECT DISTINCT ON (w.n) w.n, ");
    sql_add_columns(sql, table);
    add_sets(sql, batch, false);
    buf_add_text(sql, " JOIN ");
    sql_add_table(sql, table);
    buf_add_text(sql, " ON ");
    add_matches(sql, batch);
    buf_add_text(sql, " ORDER BY w.n, ");
    sql_add_order(sql, table, pg_add_comparable);
}

static bool take_numbered_row(void *context, const PGresult *row, struct error *error)
{
    const struct batch *batch = context;
    size_t position = strtoul(PQgetvalue(row, 0, 0), NULL, 10) - 1;
    if (position >= batch->count)
        return fail(error, ERROR_FAILED, "PostgreSQL sent a row that was not asked for");
    /* A second try repeats the rows that came before the first one failed. */
    return batch->harvest->rows[position] || pg_keep_row(batch->harvest, position, row, 1, error);
}

static bool run_batch(struct batch *batch)
{
    size_t width = batch->wanted[0].count;
    struct buf arrays[MAX_CONDITIONS] = {0};
    const char *values[MAX_CONDITIONS];
    for (size_t c = 0; c < width; c++)
        values[c] = write_values(&arrays[c], batch, c, 0, batch->count);
    struct buf sql = {0};
    bool probe = batch->count == 1 || covers_an_index(batch->harvest->table, batch->wanted[0]);
    (probe ? write_probes : write_join)(&sql, batch);
    struct pg_statement statement = {buf_text(&sql),    values, (int)width, .keep_plan = probe,
                                     take_numbered_row, batch};
    bool ok = pg_run(batch->session, &statement, batch->deadline, batch->error);
    for (size_t c = 0; c < width; c++)
        buf_free(&arrays[c]);
    buf_free(&sql);
    return ok;
}

bool pg_get(struct store *store, const struct conditions *wanted, size_t count,
            struct harvest *harvest, deadline_t deadline, struct error *error)
{
    struct batch batch = batch_begin(store, wanted, count, harvest, deadline, error);
    bool ok = run_batch(&batch) ||
              (may_blame_a_value(batch.session) && sift(&batch) && run_batch(&batch));
    free(batch.hopeless);
    return ok;
}

/* A scan's statement as it is put together. */
struct page {
    struct buf sql;
    struct buf texts[2 * MAX_CONDITIONS];
    const char *values[2 * MAX_CONDITIONS];
    int count;
};

static void add_parameter(struct page *page, const struct column *column, struct str value)
{
    struct buf *text = &page->texts[page->count];
    pg_add_value(text, column, value);
    page->values[page->count++] = buf_text(text);
    buf_printf(&page->sql, "$%d::%s", page->count, pg_hint_of(column).cast);
}

static void add_after(struct page *page, const struct table *table, struct conditions after)
{
    buf_add_text(&page->sql, " AND (");
    sql_add_order(&page->sql, table, pg_add_comparable);
    for (size_t i = 0; i < table->key.count; i++) {
        uint16_t at = table->key.at[i];
        buf_add_text(&page->sql, i ? ", " : ") > (");
        add_parameter(page, &table->columns[at], sql_condition_on(after, at)->value);
    }
    buf_add_char(&page->sql, ')');
}

static void write_page(struct page *page, const struct table *table, const struct scan *scan)
{
    struct buf *sql = &page->sql;
    buf_add_text(sql, "SELECT ");
    sql_add_columns(sql, table);
    buf_add_text(sql, " FROM ");
    sql_add_table(sql, table);
    buf_add_text(sql, " WHERE true");
    for (size_t c = 0; c < scan->where.count; c++) {
        const struct column *column = &table->columns[scan->where.at[c].column];
        buf_add_text(sql, " AND ");
        pg_add_comparable(sql, column);
        buf_add_text(sql, " = ");
        add_parameter(page, column, scan->where.at[c].value);
    }
    if (scan->after.count)
        add_after(page, table, scan->after);
    buf_add_text(sql, " ORDER BY ");
    sql_add_order(sql, table, pg_add_comparable);
    buf_printf(sql, " LIMIT %zu OFFSET %zu", scan->limit, size_min(scan->offset, INT64_MAX));
}

static bool take_next_row(void *context, const PGresult *row, struct error *error)
{
    struct harvest *harvest = context;
    return pg_keep_row(harvest, harvest->count, row, 0, error);
}

static bool run_page(const struct batch *batch, const struct scan *scan)
{
    struct page page = {0};
    write_page(&page, batch->harvest->table, scan);
    struct pg_statement statement = {buf_text(&page.sql), page.values, page.count,
                                     .on_row = take_next_row, .context = batch->harvest};
    bool ok = pg_run(batch->session, &statement, batch->deadline, batch->error);
    for (int i = 0; i < page.count; i++)
        buf_free(&page.texts[i]);
    buf_free(&page.sql);
    return ok;
}

/* After a scan that a value may have failed: true if it merely has no rows. */
static bool excuse_page(struct batch *where, struct batch *after)
{
    struct error failure = *where->error;
    if (!sift(where) || !sift(after))
        return false;
    if (after->hopeless[0])
        return fail(where->error, ERROR_INVALID_VALUE, "the cursor is not a key of %s",
                    where->harvest->table->name);
    *where->error = failure;
    return where->hopeless[0];
}

bool pg_scan(struct store *store, const struct scan *scan, struct harvest *harvest,
             deadline_t deadline, struct error *error)
{
    struct batch where = batch_begin(store, &scan->where, 1, harvest, deadline, error);
    struct batch after = batch_begin(store, &scan->after, 1, harvest, deadline, error);
    bool ok = where.hopeless[0] || run_page(&where, scan) ||
              (may_blame_a_value(where.session) && excuse_page(&where, &after));
    free(where.hopeless);
    free(after.hopeless);
    return ok;
}
