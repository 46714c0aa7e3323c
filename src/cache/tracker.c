/* Reports and the answers to our heartbeats come down one socket in order. So the answer to a
 * heartbeat sent at T shows that every change before T has been taken out of memory, and memory is
 * vouched for until T + VOUCH_SPAN, whatever then becomes of Redis, the network or this process. */
#include "dimserve/cache/tracker.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "dimserve/base/log.h"
#include "dimserve/base/metrics.h"
#include "dimserve/cache/keyspace.h"

#define HEARTBEAT_INTERVAL (150 * MSEC)
/* Under the second within which an instance follows another's eviction. */
#define VOUCH_SPAN (900 * MSEC)
#define GIVE_UP_AFTER (2 * SECOND)
#define ASK_AGAIN_AFTER (2 * SECOND) /* for tracking that was refused */

struct tracker {
    /* Read by every lookup. */
    _Atomic usec_t watched_since;
    _Atomic usec_t watched_until;
    _Atomic usec_t alive_until;
    _Atomic uint64_t server_id;

    _Alignas(CACHE_LINE) const struct settings *settings;
    struct memory *memory;
    struct evictor *evictor;
    pthread_t thread;
    int stop; /* an eventfd */

    /* The thread's own. */
    struct connection connection;
    bool subscribed;
    usec_t asked_at;     /* for tracking */
    usec_t heartbeat_at; /* when the last was sent */
    bool heartbeat_unanswered;
    usec_t heard_at;

    pthread_mutex_t lock; /* guards what follows */
    char address[NI_MAXHOST];
    struct error why;
};

static void set_why(struct tracker *tracker, const struct error *why)
{
    pthread_mutex_lock(&tracker->lock);
    bool news = why->kind != tracker->why.kind;
    tracker->why = *why;
    pthread_mutex_unlock(&tracker->lock);
    if (news && why->kind == ERROR_NONE)
        log_info("Redis is in use again");
    else if (news)
        log_warn("%s", why->message);
}

static void vouch(struct tracker *tracker, usec_t as_of)
{
    if (tracker->subscribed)
        tracker->watched_until = as_of + VOUCH_SPAN;
    tracker->alive_until = as_of + VOUCH_SPAN;
}

/* False only if the connection was lost. */
static bool ask_for_tracking(struct tracker *tracker, struct error *error)
{
    tracker->asked_at = clock_now();
    tracker->subscribed =
        connection_track(&tracker->connection, tracker->settings->cache.prefix, error);
    if (!tracker->connection.context)
        return false;
    if (tracker->subscribed) {
        tracker->watched_since = clock_now();
        *error = (struct error){ERROR_NONE};
    } else {
        error_set(error, ERROR_FAILED,
                  "Redis does not report changes, so memory keeps rows for under a second; allow "
                  "CLIENT ID, CLIENT TRACKING and the channel __redis__:invalidate (%s)",
                  error->message);
    }
    set_why(tracker, error);
    vouch(tracker, tracker->asked_at);
    return true;
}

static bool attach(struct tracker *tracker, struct error *error)
{
    uint64_t server_id;
    if (!connection_open(&tracker->connection, error) ||
        !connection_server_id(&tracker->connection, &server_id, error))
        return false;
    /* With no way to tell a restart, assume one, from a snapshot that has evicted rows in it. */
    if (server_id == UNKNOWN_SERVER)
        evictor_owe_everything(tracker->evictor);
    tracker->server_id = server_id;
    pthread_mutex_lock(&tracker->lock);
    memcpy(tracker->address, tracker->connection.address, sizeof tracker->address);
    pthread_mutex_unlock(&tracker->lock);
    tracker->heartbeat_unanswered = false;
    return ask_for_tracking(tracker, error);
}

static void detach(struct tracker *tracker)
{
    usec_t now = clock_now();
    tracker->watched_until = usec_min(tracker->watched_until, now);
    tracker->alive_until = 0;
    connection_close(&tracker->connection);
}

/* The keys that changed, or nil after a flush. */
static void take_report(struct tracker *tracker, const redisReply *keys)
{
    if (keys->type != REDIS_REPLY_ARRAY) {
        memory_sweep(tracker->memory, NULL, NULL);
        return;
    }
    for (size_t i = 0; i < keys->elements; i++) {
        struct str key = reply_str(keys->element[i]);
        if (!keyspace_is_entry(tracker->settings->cache.prefix, key))
            continue;
        memory_report(tracker->memory, key, tracker->heard_at);
        metrics_count(COUNTER_INVALIDATIONS, 1);
    }
}

static bool take_reply(struct tracker *tracker, const redisReply *reply, struct error *error)
{
    if (reply->type == REDIS_REPLY_ERROR)
        return fail(error, ERROR_UNREACHABLE, "Redis said: %s", reply->str);
    if (reply->type == REDIS_REPLY_ARRAY && reply->elements == 3) {
        take_report(tracker, reply->element[2]);
    } else {
        tracker->heartbeat_unanswered = false;
        vouch(tracker, tracker->heartbeat_at);
    }
    return true;
}

static bool lost(const struct tracker *tracker, struct error *error)
{
    return fail(error, ERROR_UNREACHABLE, "lost Redis: %s", tracker->connection.context->errstr);
}

static bool read_replies(struct tracker *tracker, struct error *error)
{
    redisContext *context = tracker->connection.context;
    if (redisBufferRead(context) != REDIS_OK)
        return lost(tracker, error);
    tracker->heard_at = clock_now();
    for (;;) {
        void *reply = NULL;
        if (redisGetReplyFromReader(context, &reply) != REDIS_OK)
            return lost(tracker, error);
        if (!reply)
            return true;
        bool taken = take_reply(tracker, reply, error);
        freeReplyObject(reply);
        if (!taken)
            return false;
    }
}

static bool beat(struct tracker *tracker, struct error *error)
{
    if (!tracker->subscribed && clock_now() > tracker->asked_at + ASK_AGAIN_AFTER &&
        !ask_for_tracking(tracker, error))
        return false;
    tracker->heartbeat_at = tracker->heard_at = clock_now();
    tracker->heartbeat_unanswered = true;
    redisAppendCommand(tracker->connection.context, "PING");
    return redisBufferWrite(tracker->connection.context, NULL) == REDIS_OK || lost(tracker, error);
}

/* True when asked to stop; false when the connection is lost. */
static bool listen_for_reports(struct tracker *tracker, struct error *error)
{
    for (;;) {
        if (!tracker->heartbeat_unanswered &&
            clock_now() >= tracker->heartbeat_at + HEARTBEAT_INTERVAL && !beat(tracker, error))
            return false;
        deadline_t wake = tracker->heartbeat_unanswered
                              ? tracker->heard_at + GIVE_UP_AFTER
                              : tracker->heartbeat_at + HEARTBEAT_INTERVAL;
        struct pollfd waits[] = {{tracker->stop, POLLIN},
                                 {tracker->connection.context->fd, POLLIN}};
        int ready = poll(waits, ARRAY_LEN(waits), clock_ms_until(wake));
        if (waits[0].revents)
            return true;
        if (waits[1].revents && !read_replies(tracker, error))
            return false;
        if (ready == 0 && tracker->heartbeat_unanswered)
            return fail(error, ERROR_TIMEOUT, "lost Redis: no answer in time");
    }
}

static void *run(void *context)
{
    struct tracker *tracker = context;
    unsigned failures = 0;
    struct error error;
    do {
        usec_t began = clock_now();
        if ((tracker->connection.context || attach(tracker, &error)) &&
            listen_for_reports(tracker, &error))
            break;
        detach(tracker);
        set_why(tracker, &error);
        if (tracker->heard_at > began + SECOND)
            failures = 0;
    } while (poll(&(struct pollfd){tracker->stop, POLLIN}, 1,
                  (int)(clock_backoff(&failures) / MSEC)) <= 0);
    return NULL;
}

static void tracker_free(struct tracker *tracker)
{
    connection_close(&tracker->connection);
    close(tracker->stop);
    pthread_mutex_destroy(&tracker->lock);
    free(tracker);
}

struct tracker *tracker_start(const struct settings *settings, struct memory *memory,
                              struct evictor *evictor, struct error *error)
{
    struct tracker *tracker = xcalloc_aligned(1, sizeof *tracker);
    tracker->settings = settings;
    tracker->memory = memory;
    tracker->evictor = evictor;
    tracker->connection.settings = &settings->redis;
    tracker->stop = eventfd(0, EFD_CLOEXEC);
    pthread_mutex_init(&tracker->lock, NULL);
    if (!attach(tracker, error)) {
        if (error->kind == ERROR_DENIED) {
            tracker_free(tracker);
            return NULL;
        }
        set_why(tracker, error);
    }
    tracker->thread = thread_start("redis-tracker", run, tracker);
    return tracker;
}

void tracker_stop(struct tracker *tracker)
{
    eventfd_write(tracker->stop, 1);
    pthread_join(tracker->thread, NULL);
    tracker_free(tracker);
}

/* In this order, a new `until` is never paired with an old `since`. */
struct watch tracker_watch(const struct tracker *tracker)
{
    usec_t until = tracker->watched_until;
    return (struct watch){tracker->watched_since, until};
}

usec_t tracker_reported_until(const struct tracker *tracker)
{
    return tracker->watched_until - VOUCH_SPAN;
}

bool tracker_alive(const struct tracker *tracker, usec_t now)
{
    return now < tracker->alive_until;
}

uint64_t tracker_server_id(const struct tracker *tracker)
{
    return tracker->server_id;
}

void tracker_address(struct tracker *tracker, char address[NI_MAXHOST])
{
    pthread_mutex_lock(&tracker->lock);
    memcpy(address, tracker->address, NI_MAXHOST);
    pthread_mutex_unlock(&tracker->lock);
}

void tracker_why(struct tracker *tracker, struct error *why)
{
    pthread_mutex_lock(&tracker->lock);
    *why = tracker->why;
    pthread_mutex_unlock(&tracker->lock);
}
