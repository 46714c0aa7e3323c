#include "dimserve/cache/connection.h"

#include <errno.h>
#include <stdio.h>

#include "protocol.h"

void connection_close(struct connection *connection)
{
    if (connection->context)
        redisFree(connection->context);
    connection->context = NULL;
}

static bool lost(struct connection *connection, struct error *error)
{
    bool hung = connection->context->err == REDIS_ERR_IO && (errno == EAGAIN || errno == ETIMEDOUT);
    error_set(error, hung ? ERROR_TIMEOUT : ERROR_UNREACHABLE, "Redis at %s:%d: %s",
              connection->settings->host, connection->settings->port,
              hung ? "no answer in time" : connection->context->errstr);
    connection_close(connection);
    return false;
}

/* Sends the command and empties the buffer. */
static redisReply *exchange(struct connection *connection, struct buf *command, struct error *error)
{
    redisAppendFormattedCommand(connection->context, command->data, command->len);
    buf_free(command);
    void *answer = NULL;
    if (redisGetReply(connection->context, &answer) != REDIS_OK) {
        lost(connection, error);
        return NULL;
    }
    redisReply *reply = answer;
    if (reply->type != REDIS_REPLY_ERROR)
        return reply;
    error_set(error, ERROR_FAILED, "Redis said: %s", reply->str);
    freeReplyObject(reply);
    return NULL;
}

static redisReply *exchange_words(struct connection *connection, const struct str *words,
                                  size_t count, struct error *error)
{
    struct buf command = {0};
    protocol_begin(&command, count);
    for (size_t i = 0; i < count; i++)
        protocol_word(&command, words[i]);
    return exchange(connection, &command, error);
}

bool connection_done(redisReply *reply)
{
    bool done = reply != NULL;
    freeReplyObject(reply);
    return done;
}

/* Redis's own words are not passed on: where AUTH is unknown to it, they quote the password. */
static bool login_failed(struct connection *connection, const char *advice, struct error *error)
{
    static const char *const passing[] = {"LOADING", "BUSY", "MASTERDOWN", "MISCONF", "max number"};
    connection_close(connection);
    if (error->kind != ERROR_FAILED)
        return false;
    for (size_t i = 0; i < ARRAY_LEN(passing); i++)
        if (strstr(error->message, passing[i]))
            return fail(error, ERROR_UNREACHABLE, "%s", error->message);
    return fail(error, ERROR_DENIED,
                "Redis at %s:%d %s in the `redis` setting: redis://[USER]:PASSWORD@HOST:PORT/DB",
                connection->settings->host, connection->settings->port, advice);
}

static bool log_in(struct connection *connection, struct error *error)
{
    struct buf command = {0};
    if (protocol_auth(&command, connection->settings) &&
        !connection_done(exchange(connection, &command, error)))
        return login_failed(connection, "refused the user or password; correct them", error);
    if (!connection_done(exchange_words(connection, &STR("PING"), 1, error)))
        return login_failed(connection, "wants a password, or a user that may PING; give one",
                            error);
    if (protocol_select(&command, connection->settings) &&
        !connection_done(exchange(connection, &command, error)))
        return login_failed(connection, "refused the database number; correct it", error);
    return true;
}

static void note_address(struct connection *connection)
{
    struct sockaddr_storage peer;
    socklen_t len = sizeof peer;
    if (getpeername(connection->context->fd, (struct sockaddr *)&peer, &len) == 0)
        getnameinfo((struct sockaddr *)&peer, len, connection->address, sizeof connection->address,
                    NULL, 0, NI_NUMERICHOST);
}

bool connection_open(struct connection *connection, struct error *error)
{
    if (connection->context)
        return true;
    struct timeval patience = clock_timeval(REDIS_PATIENCE);
    connection->context =
        redisConnectWithTimeout(connection->settings->host, connection->settings->port, patience);
    if (!connection->context)
        return fail(error, ERROR_UNREACHABLE, "no memory for a connection to Redis");
    if (connection->context->err || redisSetTimeout(connection->context, patience) != REDIS_OK)
        return lost(connection, error);
    note_address(connection);
    return log_in(connection, error);
}

redisReply *connection_call(struct connection *connection, const struct str *words, size_t count,
                            struct error *error)
{
    if (connection->context) {
        redisReply *reply = exchange_words(connection, words, count, error);
        if (reply || error->kind != ERROR_UNREACHABLE)
            return reply;
    }
    return connection_open(connection, error) ? exchange_words(connection, words, count, error)
                                              : NULL;
}

/* The calls below are about this very connection, so they must not slip onto a new one. */
#define EXCHANGE(connection, error, ...)                                                           \
    exchange_words(connection, (struct str[]){__VA_ARGS__},                                        \
                   sizeof((struct str[]){__VA_ARGS__}) / sizeof(struct str), error)

bool connection_server_id(struct connection *connection, uint64_t *id, struct error *error)
{
    redisReply *reply = EXCHANGE(connection, error, STR("INFO"), STR("server"));
    *id = reply ? protocol_server_id(reply) : UNKNOWN_SERVER;
    return connection_done(reply) || error->kind == ERROR_FAILED;
}

/* Reports are redirected to the connection that asks for them. On two connections, the one that
 * asked could die without the subscriber ever being told. */
bool connection_track(struct connection *connection, const char *prefix, struct error *error)
{
    redisReply *reply = EXCHANGE(connection, error, STR("CLIENT"), STR("ID"));
    if (!reply)
        return false;
    char id[32];
    (void)snprintf(id, sizeof id, "%lld", reply->integer);
    freeReplyObject(reply);

    if (!connection_done(EXCHANGE(connection, error, STR("CLIENT"), STR("TRACKING"), STR("ON"),
                                  STR("REDIRECT"), str_of(id), STR("BCAST"), STR("PREFIX"),
                                  str_of(prefix))))
        return false;
    if (connection_done(EXCHANGE(connection, error, STR("SUBSCRIBE"), STR("__redis__:invalidate"))))
        return true;
    struct error second;
    if (connection->context &&
        !connection_done(EXCHANGE(connection, &second, STR("CLIENT"), STR("TRACKING"), STR("OFF"))))
        *error = second;
    return false;
}
