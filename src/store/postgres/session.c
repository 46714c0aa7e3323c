/* Through a pooler in transaction mode, each transaction may meet another server process. So the
 * settings travel before each statement, in the same pipeline and transaction, and end with it.
 * Their answer names the server process. Only if that is the one that greeted us is the session
 * our own, and then settings and plans are kept: together they cost more than a lookup by key. */
#include "dimserve/store/postgres/session.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_PREPARED 256
#define MAX_LIMIT_SECONDS 86400

/* statement_timeout ends a query that we have given up on. Compiling one never pays for itself. */
static const char settings_sql[] = "SELECT pg_backend_pid(),"
                                   " set_config('statement_timeout', $1, $2),"
                                   " set_config('DateStyle', 'ISO, YMD', $2),"
                                   " set_config('TimeZone', 'UTC', $2),"
                                   " set_config('IntervalStyle', 'postgres', $2),"
                                   " set_config('bytea_output', 'hex', $2),"
                                   " set_config('extra_float_digits', '3', $2),"
                                   " set_config('jit', 'off', $2)";

/* One round trip. */
struct trip {
    struct pg_session *session;
    const struct pg_statement *statement;
    deadline_t deadline;
    struct error *error;
    bool sent_settings;
    bool sent_prepare;
    bool refused; /* the server answered with an error, which is in `error` */
    size_t rows;
};

void pg_disconnect(struct pg_session *session)
{
    PQfinish(session->conn);
    name_list_free(&session->prepared);
    session->conn = NULL;
    session->direct = false;
    session->limit_seconds = 0;
}

static bool ensure_connected(struct pg_session *session, deadline_t deadline, struct error *error)
{
    /* Most of so many are for shapes that tables no longer have. */
    if (session->prepared.count >= MAX_PREPARED)
        pg_disconnect(session);
    if (!session->conn)
        session->conn = pg_connect(session->url, NULL, deadline, error);
    return session->conn != NULL;
}

/* Whole seconds, so that it seldom differs from one call to the next. */
static int limit_seconds(deadline_t deadline)
{
    return (int)usec_min(usec_max(deadline - clock_now(), 0) / SECOND + 1, MAX_LIMIT_SECONDS);
}

static bool send_settings(struct trip *trip)
{
    struct pg_session *session = trip->session;
    int seconds = limit_seconds(trip->deadline);
    if (seconds == session->limit_seconds)
        return true;
    char limit[16];
    snprintf(limit, sizeof limit, "%ds", seconds);
    const char *values[] = {limit, session->direct ? "false" : "true"};
    session->limit_seconds = session->direct ? seconds : 0;
    trip->sent_settings = true;
    return PQsendQueryParams(session->conn, settings_sql, 2, NULL, values, NULL, NULL, 0);
}

static bool send_statement(struct trip *trip)
{
    const struct pg_statement *statement = trip->statement;
    const struct name_list *prepared = &trip->session->prepared;
    PGconn *conn = trip->session->conn;
    if (!statement->keep_plan || !trip->session->direct)
        return PQsendQueryParams(conn, statement->sql, statement->value_count, NULL,
                                 statement->values, NULL, NULL, 0);
    size_t position = 0;
    while (position < prepared->count && strcmp(prepared->names[position], statement->sql) != 0)
        position++;
    char name[32];
    snprintf(name, sizeof name, "dimserve%zu", position);
    trip->sent_prepare = position == prepared->count;
    if (trip->sent_prepare && !PQsendPrepare(conn, name, statement->sql, 0, NULL))
        return false;
    return PQsendQueryPrepared(conn, name, statement->value_count, statement->values, NULL, NULL,
                               0);
}

static bool send_all(struct trip *trip)
{
    PGconn *conn = trip->session->conn;
    if (!PQenterPipelineMode(conn) || !send_settings(trip) || !send_statement(trip) ||
        !PQpipelineSync(conn))
        return pg_fail_lost(conn, trip->error);
    return pg_flush(conn, trip->deadline, trip->error);
}

/* False if the error also ends the connection. */
static bool take_error(struct trip *trip, const PGresult *result)
{
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *severity = PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    if (!sqlstate || !message)
        return pg_fail_lost(trip->session->conn, trip->error);
    /* A pooler's own errors lack the untranslated severity. */
    if (!severity || strcmp(severity, "ERROR") != 0)
        return fail(trip->error, ERROR_UNREACHABLE, "PostgreSQL ended the connection: %s", message);
    snprintf(trip->session->sqlstate, sizeof trip->session->sqlstate, "%s", sqlstate);
    error_set(trip->error, strcmp(sqlstate, "57014") == 0 ? ERROR_TIMEOUT : ERROR_FAILED,
              "PostgreSQL says: %s", message);
    trip->refused = true;
    return true;
}

static bool take_result(struct trip *trip, const PGresult *result)
{
    const struct pg_statement *statement = trip->statement;
    switch (PQresultStatus(result)) {
    case PGRES_FATAL_ERROR:
        return take_error(trip, result);
    case PGRES_SINGLE_TUPLE:
        trip->rows++;
        return !statement->on_row || statement->on_row(statement->context, result, trip->error);
    default:
        return true;
    }
}

static bool take_settings(struct trip *trip, const PGresult *result)
{
    if (PQntuples(result) == 1)
        trip->session->direct =
            strtol(PQgetvalue(result, 0, 0), NULL, 10) == PQbackendPID(trip->session->conn);
    return take_result(trip, result);
}

static bool take_prepared(struct trip *trip, const PGresult *result)
{
    if (PQresultStatus(result) == PGRES_COMMAND_OK)
        name_list_add(&trip->session->prepared, trip->statement->sql);
    return take_result(trip, result);
}

/* Reads the results of one command. */
static bool receive(struct trip *trip, bool (*take)(struct trip *, const PGresult *))
{
    for (;;) {
        PGresult *result;
        if (!pg_next_result(trip->session->conn, &result, trip->deadline, trip->error))
            return false;
        if (!result)
            return true;
        bool ok = take(trip, result);
        PQclear(result);
        if (!ok)
            return false;
    }
}

static bool receive_sync(struct trip *trip)
{
    PGconn *conn = trip->session->conn;
    PGresult *result;
    if (!pg_next_result(conn, &result, trip->deadline, trip->error))
        return false;
    bool synced = PQresultStatus(result) == PGRES_PIPELINE_SYNC;
    PQclear(result);
    return (synced && PQexitPipelineMode(conn)) || pg_fail_lost(conn, trip->error);
}

static bool receive_all(struct trip *trip)
{
    if ((trip->sent_settings && !receive(trip, take_settings)) ||
        (trip->sent_prepare && !receive(trip, take_prepared)))
        return false;
    /* Without it the rows would come in one result, and be taken for none. */
    if (!trip->refused && !PQsetSingleRowMode(trip->session->conn))
        return pg_fail_lost(trip->session->conn, trip->error);
    return receive(trip, take_result) && receive_sync(trip);
}

/* Unless the trip came to its end, more of it is on the way and the connection is spoilt. */
static bool conclude(struct trip *trip, bool ended)
{
    if (!ended) {
        pg_disconnect(trip->session);
        trip->session->sqlstate[0] = '\0';
    } else if (trip->refused) {
        trip->session->limit_seconds = 0; /* new settings were rolled back too */
    }
    return ended && !trip->refused;
}

static bool travel(struct trip *trip)
{
    trip->session->sqlstate[0] = '\0';
    if (clock_now() >= trip->deadline)
        return fail(trip->error, ERROR_TIMEOUT, "no time was left to ask PostgreSQL");
    return ensure_connected(trip->session, trip->deadline, trip->error) &&
           conclude(trip, send_all(trip) && receive_all(trip));
}

bool pg_run(struct pg_session *session, const struct pg_statement *statement, deadline_t deadline,
            struct error *error)
{
    bool was_connected = session->conn != NULL;
    struct trip first = {session, statement, deadline, error};
    struct trip second = first;
    if (travel(&first))
        return true;
    /* A prepared statement fails so for good once one of its columns has changed type. */
    bool outdated = statement->keep_plan && strcmp(session->sqlstate, "0A000") == 0;
    if (!was_connected || first.rows > 0 || (error->kind != ERROR_UNREACHABLE && !outdated))
        return false;
    pg_disconnect(session);
    return travel(&second);
}

bool pg_run_script(struct pg_session *session, const char *sql, deadline_t deadline,
                   struct error *error)
{
    /* Writes cannot be sent twice, so something harmless finds out if the connection has died. */
    struct pg_statement probe = {.sql = "SELECT 1"};
    if (!pg_run(session, &probe, deadline, error))
        return false;
    struct trip trip = {session, &probe, deadline, error};
    char *script =
        xasprintf("SET LOCAL statement_timeout = '%ds'; %s", limit_seconds(deadline), sql);
    bool sent = PQsendQuery(session->conn, script) || pg_fail_lost(session->conn, error);
    free(script);
    return conclude(&trip, sent && pg_flush(session->conn, deadline, error) &&
                               receive(&trip, take_result));
}
