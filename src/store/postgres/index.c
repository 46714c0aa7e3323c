/* Making an index while others go on writing. CREATE INDEX CONCURRENTLY leaves an invalid index
 * behind if it fails, and is not to be had for a partitioned table. So each relation that holds
 * rows gets its own, and a partitioned table's index then only has to adopt those. */
#include <stdlib.h>
#include <unistd.h>

#include "../sql.h"
#include "postgres.h"
#include "values.h"

#define TURN_POLL (200 * MSEC)
#define TIDYING_TIME (10 * SECOND)

/* The relation and all below it that can have an index, itself last. */
static const char members_sql[] =
    "WITH RECURSIVE tree(oid) AS (SELECT $1::oid"
    "  UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid)"
    " SELECT c.oid, s.nspname, c.relname, c.relkind FROM tree JOIN pg_class c USING (oid)"
    " JOIN pg_namespace s ON s.oid = c.relnamespace"
    " WHERE c.relkind IN ('r', 'm') OR c.oid = $1 ORDER BY c.oid = $1, c.oid";

static const char validity_sql[] =
    "SELECT i.indisvalid FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid"
    " WHERE i.indrelid = $1::oid AND c.relname = $2";

/* A server process keeps the lock until its statement ends, even if its client was killed. Through
 * a pooler no lock outlasts a transaction, so there we can only look for a build under way. */
static const char lock_sql[] =
    "SELECT pg_try_advisory_lock(hashtextextended('dimserve index ' || $1::text, 0))";
static const char idle_sql[] =
    "SELECT NOT EXISTS (SELECT FROM pg_stat_progress_create_index WHERE relid = $1::oid"
    "  OR relid IN (SELECT relid FROM pg_partition_tree($1::oid)))";

struct member {
    char *oid;
    struct table relation; /* only its names */
    char kind;
    char *index; /* the name of ours */
};

struct job {
    struct pg_session *session;
    const struct table *table;
    const struct column_list *columns;
    deadline_t deadline;
    struct error *error;
    struct member *members;
    size_t count;
};

static bool take_member(void *context, const PGresult *row, UNUSED struct error *error)
{
    struct job *job = context;
    job->members = xrealloc(job->members, (job->count + 1) * sizeof *job->members);
    job->members[job->count++] = (struct member){
        xstrdup(PQgetvalue(row, 0, 0)),
        {.schema = xstrdup(PQgetvalue(row, 0, 1)), .relation = xstrdup(PQgetvalue(row, 0, 2))},
        *PQgetvalue(row, 0, 3),
        sql_index_name(PQgetvalue(row, 0, 2), PQgetvalue(row, 0, 0), job->table, job->columns),
    };
    return true;
}

static bool find_members(struct job *job)
{
    const char *oid = job->table->identity;
    struct pg_statement statement = {members_sql, &oid, 1, .on_row = take_member, .context = job};
    return pg_run(job->session, &statement, job->deadline, job->error);
}

static bool job_end(struct job *job, bool ok)
{
    for (size_t i = 0; i < job->count; i++) {
        free(job->members[i].oid);
        free(job->members[i].relation.schema);
        free(job->members[i].relation.relation);
        free(job->members[i].index);
    }
    free(job->members);
    return ok;
}

static bool take_letter(void *context, const PGresult *row, UNUSED struct error *error)
{
    *(char *)context = *PQgetvalue(row, 0, 0);
    return true;
}

static bool read_state(const struct job *job, const struct member *member, enum index_state *state)
{
    char valid = '\0';
    const char *values[] = {member->oid, member->index};
    struct pg_statement statement = {validity_sql, values, 2, .on_row = take_letter,
                                     .context = &valid};
    bool ok = pg_run(job->session, &statement, job->deadline, job->error);
    *state = valid == 't' ? INDEX_READY : INDEX_BUILDING;
    *state = valid ? *state : INDEX_ABSENT;
    return ok;
}

bool pg_index_state(struct store *store, const struct table *table,
                    const struct column_list *columns, enum index_state *state, deadline_t deadline,
                    struct error *error)
{
    struct job job = {pg_session_of(store), table, columns, deadline, error};
    bool ok = find_members(&job);
    for (size_t i = 0; ok && i < job.count; i++) {
        enum index_state own;
        ok = read_state(&job, &job.members[i], &own);
        if (own != INDEX_ABSENT)
            *state = i + 1 == job.count ? own : INDEX_BUILDING;
    }
    return job_end(&job, ok);
}

/* It asks again and again, since a build waits for every statement that is older than itself. */
static bool wait_for_turn(const struct job *job)
{
    const char *oid = job->table->identity;
    for (;;) {
        char ours = 'f';
        struct pg_statement statement = {job->session->direct ? lock_sql : idle_sql, &oid, 1,
                                         .on_row = take_letter, .context = &ours};
        if (!pg_run(job->session, &statement, job->deadline, job->error))
            return false;
        if (ours == 't')
            return true;
        usleep(TURN_POLL);
    }
}

/* With the key at its end, the index gives rows in the order that lookups ask for. Else the planner
 * may rather walk the primary key, in the hope of an early match. */
static void add_columns(struct buf *sql, const struct job *job)
{
    const struct table *table = job->table;
    struct column_list columns = *job->columns;
    for (size_t i = 0; i < table->key.count && columns.count < MAX_CONDITIONS; i++)
        if (!column_list_has(&columns, table->key.at[i]))
            columns.at[columns.count++] = table->key.at[i];
    sql_add_names(sql, table, &columns);
}

/* What cannot be done concurrently holds up writers, so it waits for its locks in short spells. */
static bool run(const struct job *job, const struct member *member, struct buf *sql)
{
    struct pg_statement statements[] = {{"SET LOCAL lock_timeout = '200ms'"}, {buf_text(sql)}};
    bool ok;
    if (member->kind == 'p') {
        for (unsigned failures = 0;
             !(ok = pg_run_writes(job->session, statements, 2, job->deadline, job->error)) &&
             pg_failed_with(job->session, "55P03");)
            usleep((useconds_t)clock_backoff(&failures));
    } else {
        ok = pg_run_alone(job->session, buf_text(sql), job->deadline, job->error);
    }
    buf_free(sql);
    return ok;
}

static bool drop(const struct job *job, const struct member *member)
{
    struct buf sql = {0};
    buf_printf(&sql, "DROP INDEX %sIF EXISTS ", member->kind == 'p' ? "" : "CONCURRENTLY ");
    sql_add_relation(&sql,
                     &(struct table){.schema = member->relation.schema, .relation = member->index});
    return run(job, member, &sql);
}

static bool create(const struct job *job, const struct member *member)
{
    struct buf sql = {0};
    buf_printf(&sql, "CREATE INDEX %s%s ON ", member->kind == 'p' ? "" : "CONCURRENTLY ",
               member->index);
    sql_add_relation(&sql, &member->relation);
    add_columns(&sql, job);
    if (run(job, member, &sql))
        return true;
    /* An invalid index serves no lookup, but could still refuse a write. */
    if (job->error->kind == ERROR_INVALID_VALUE) {
        struct job tidying = *job;
        tidying.deadline = clock_now() + TIDYING_TIME;
        tidying.error = &(struct error){0};
        drop(&tidying, member);
    }
    return false;
}

/* The table's own goes first, as its partitions' indexes cannot be dropped while it has them. */
static bool drop_leftovers(const struct job *job)
{
    for (size_t i = job->count; i-- > 0;) {
        enum index_state state;
        if (!read_state(job, &job->members[i], &state) ||
            (state == INDEX_BUILDING && !drop(job, &job->members[i])))
            return false;
    }
    return true;
}

static bool create_missing(const struct job *job)
{
    for (size_t i = 0; i < job->count; i++) {
        enum index_state state;
        if (!read_state(job, &job->members[i], &state) ||
            (state != INDEX_READY && !create(job, &job->members[i])))
            return false;
    }
    return true;
}

static bool check_indexable(const struct job *job)
{
    const struct table *table = job->table;
    if (job->count == 0)
        return fail(job->error, ERROR_FAILED, "%s has just been dropped", table->relation);
    if (!strchr("rmp", job->members[job->count - 1].kind))
        return fail(job->error, ERROR_INVALID_VALUE,
                    "PostgreSQL cannot index %s, a view or foreign table; index what it reads",
                    table->relation);
    for (size_t i = 0; i < job->columns->count; i++) {
        const struct column *column = &table->columns[job->columns->at[i]];
        if (pg_hint_of(column).stand_in)
            return fail(job->error, ERROR_INVALID_VALUE,
                        "no index can serve lookups by %s of %s, which is %s and is compared as %s",
                        column->name, table->relation, column->store_type, pg_hint_of(column).cast);
    }
    return true;
}

bool pg_create_index(struct store *store, const struct table *table,
                     const struct column_list *columns, deadline_t deadline, struct error *error)
{
    struct job job = {pg_session_of(store), table, columns, deadline, error};
    bool ok = find_members(&job) && check_indexable(&job) && wait_for_turn(&job) &&
              drop_leftovers(&job) && create_missing(&job);
    pg_disconnect(job.session); /* which ends our turn */
    return job_end(&job, ok);
}
