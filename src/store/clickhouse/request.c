/* Statements: their spelling, their sending, and what the server's refusals mean. */
#include <stdlib.h>
#include <unistd.h>

#include "clickhouse.h"

#define FIRST_CURRENT_RELEASE 22
/* Binary values come as hex, and JSON escapes others. */
#define MAX_REPLY_BYTES (3 * MAX_ANSWER_BYTES)
#define QUOTED_BYTES 400
#define DEFAULT_MAX_QUERY_SIZE (256 * KIB)

static const struct {
    long code;
    enum error_kind kind;
} kinds[] = {
    {44, ERROR_INVALID_VALUE},  /* ILLEGAL_COLUMN */
    {469, ERROR_INVALID_VALUE}, /* VIOLATED_CONSTRAINT */
    {CH_UNKNOWN_DATABASE, ERROR_DENIED},
    {159, ERROR_TIMEOUT}, /* TIMEOUT_EXCEEDED */
    {164, ERROR_DENIED},  /* READONLY */
    {195, ERROR_DENIED},  /* IP_ADDRESS_NOT_ALLOWED */
    {291, ERROR_DENIED},  /* DATABASE_ACCESS_DENIED */
    {497, ERROR_DENIED},  /* ACCESS_DENIED */
};

struct ch_call ch_begin(struct store *store, deadline_t deadline, struct error *error)
{
    return (struct ch_call){ch_store_of(store), deadline, error};
}

bool ch_end(struct ch_call *call, bool ok)
{
    buf_free(&call->sql);
    arena_free(&call->arena);
    return ok;
}

void ch_add(struct ch_call *call, const char *text)
{
    buf_add_text(&call->sql, text);
}

static void add_quoted(struct buf *sql, struct str text, char quote)
{
    buf_add_char(sql, quote);
    for (size_t i = 0; i < text.len; i++) {
        char c = text.data[i];
        if (c == quote || c == '\\' || c == '\0')
            buf_add_char(sql, '\\');
        buf_add_char(sql, (char)(c ? c : '0'));
    }
    buf_add_char(sql, quote);
}

void ch_add_name(struct buf *sql, const char *name)
{
    add_quoted(sql, str_of(name), '`');
}

void ch_add_string(struct buf *sql, struct str text)
{
    add_quoted(sql, text, '\'');
}

void ch_add_relation(struct buf *sql, const struct table *table)
{
    ch_add_name(sql, table->schema);
    buf_add_char(sql, '.');
    ch_add_name(sql, table->relation);
}

void ch_note_release(struct ch_store *self, const char *release)
{
    self->current = strtol(release, NULL, 10) >= FIRST_CURRENT_RELEASE;
}

/* An exception's text is at the end of whatever had been sent before it. */
static bool fail_refused(struct ch_call *call, const struct web_reply *reply, enum error_kind kind)
{
    struct str body = reply->body;
    const char *found = memmem(body.data, body.len, "Code: ", strlen("Code: "));
    if (!found)
        return web_fail_foreign(call->self->web, reply, "ClickHouse's HTTP port", call->error);
    call->self->code = strtol(found + strlen("Code: "), NULL, 10);
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++)
        if (kinds[i].code == call->self->code)
            kind = kinds[i].kind;
    return fail(call->error, kind, "%s: %.*s", call->self->store.address,
                (int)size_min(strcspn(found, "\n"), QUOTED_BYTES), found);
}

static bool post(struct ch_call *call, const char *options, struct str body, bool answers,
                 struct str *answer)
{
    struct web *web = call->self->web;
    struct buf target = {0};
    buf_printf(&target, "/?wait_end_of_query=1%s", options);
    if (*web_name(web)) {
        buf_add_text(&target, "&database=");
        web_escape(&target, str_of(web_name(web)));
    }
    struct web_request request = {"POST", buf_text(&target), "text/plain", body, MAX_REPLY_BYTES};
    struct web_reply reply;
    call->self->code = 0;
    bool ok = web_call(web, &request, &reply, call->deadline, call->error);
    buf_free(&target);
    *answer = reply.body;
    if (!ok) {
        /* A 403 also stands for a missing grant, which its text names. */
        bool explained =
            call->error->kind == ERROR_DENIED && str_starts_with(reply.body, STR("Code: 497"));
        return explained && fail_refused(call, &reply, ERROR_DENIED);
    }
    if (reply.status != 200 || web_header(web, "X-ClickHouse-Exception-Code") ||
        (!answers && reply.body.len > 0))
        return fail_refused(call, &reply, ERROR_FAILED);
    return true;
}

static bool send_statement(struct ch_call *call, bool answers, struct str *answer)
{
    char *options = call->sql.len < DEFAULT_MAX_QUERY_SIZE
                        ? xstrdup("")
                        : xasprintf("&max_query_size=%zu", call->sql.len + KIB);
    bool ok = post(call, options, buf_str(&call->sql), answers, answer);
    free(options);
    call->sql.len = 0;
    return ok;
}

bool ch_query(struct ch_call *call, struct str *answer)
{
    return send_statement(call, true, answer);
}

bool ch_change(struct ch_call *call)
{
    call->self->code = 0;
    if (store_may_write(&call->self->store, call->error))
        return send_statement(call, false, &(struct str){0});
    call->sql.len = 0;
    return false;
}

/* Whether a table's DEFAULT or MATERIALIZED expression failed for one of the rows. */
static bool is_about_values(long code)
{
    static const long codes[] = {
        6,   /* CANNOT_PARSE_TEXT */
        38,  /* CANNOT_PARSE_DATE */
        41,  /* CANNOT_PARSE_DATETIME */
        72,  /* CANNOT_PARSE_NUMBER */
        153, /* ILLEGAL_DIVISION */
        349, /* CANNOT_INSERT_NULL_IN_ORDINARY_COLUMN */
        376, /* CANNOT_PARSE_UUID */
        407, /* DECIMAL_OVERFLOW */
    };
    for (size_t i = 0; i < ARRAY_LEN(codes); i++)
        if (codes[i] == code)
            return true;
    return false;
}

bool ch_insert(struct ch_call *call, struct str statement)
{
    /* The rows are a batch already, and would only wait for others to join them. One that spans
     * many partitions would be refused as CH_TOO_MANY_PARTS, however long it waited. */
    const char *options =
        call->self->current ? "&async_insert=0&max_partitions_per_insert_block=0" : "";
    for (unsigned failures = 0;;) {
        if (!store_may_write(&call->self->store, call->error))
            return false;
        if (post(call, options, statement, false, &(struct str){0}))
            return true;
        if (is_about_values(call->self->code))
            call->error->kind = ERROR_INVALID_VALUE;
        usec_t pause = clock_backoff(&failures);
        if (call->self->code != CH_TOO_MANY_PARTS || clock_now() + 2 * pause >= call->deadline)
            return false;
        usleep((useconds_t)pause);
    }
}
