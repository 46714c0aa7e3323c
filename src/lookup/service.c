#include <stdlib.h>

#include "chores.h"
#include "dimserve/base/log.h"
#include "dimserve/base/metrics.h"
#include "dimserve/base/ticker.h"
#include "dimserve/cache/connection.h"
#include "dimserve/cache/remote.h"
#include "parts.h"
#include "pool.h"

#define KEEPER_PAUSE (100 * MSEC)

/* Someone wrote to the store, and it cannot say what. */
static void evict_store(void *context, size_t store)
{
    struct service *service = context;
    struct tableset *tables = catalog_tables(service->catalog);
    for (size_t i = 0; i < tableset_count(tables); i++) {
        const struct table *table = tableset_at(tables, i);
        size_t evicted = 0;
        struct error error;
        if (table->store == store && table->cached &&
            !evictor_sweep(service->evictor, table, &evicted, &error))
            log_warn("%s: %s", table->name, error.message);
    }
    tableset_unref(tables);
}

static void keep_redis(void *context)
{
    struct service *service = context;
    if (!tracker_alive(service->tracker, clock_now()))
        return;
    evictor_repay(service->evictor);
    if (service->settings->follow)
        following_listen(service);
}

static bool start_redis(struct service *service, struct error *error)
{
    if (!service->settings->redis.host)
        return true;
    service->tracker = tracker_start(service->settings, service->memory, service->evictor, error);
    if (!service->tracker)
        return false;
    keep_redis(service);
    service->keeper = ticker_start("redis-keeper", KEEPER_PAUSE, keep_redis, service);
    return true;
}

struct service *service_start(const struct settings *settings, struct error *error)
{
    struct service *service = xcalloc_aligned(1, sizeof *service);
    service->settings = settings;
    service->memory = memory_new(settings->cache.memory);
    service->evictor = evictor_new(settings, service->memory);
    service->chores = chores_new();
    service->following = following_new(settings);
    service->catalog = catalog_new(settings, error);
    if (!service->catalog || !catalog_load(service->catalog, error) ||
        !start_redis(service, error)) {
        service_stop(service);
        return NULL;
    }
    service->pools = xcalloc(settings->store_count, sizeof(struct pool *));
    for (size_t i = 0; i < settings->store_count; i++)
        service->pools[i] = pool_new(settings, service->catalog, i);
    catalog_watch(service->catalog, evict_store, service);
    return service;
}

/* Each part goes before those that it uses. */
void service_stop(struct service *service)
{
    chores_free(service->chores);
    for (size_t i = 0; service->pools && i < service->settings->store_count; i++)
        pool_free(service->pools[i]);
    free(service->pools);
    if (service->catalog)
        catalog_free(service->catalog);
    if (service->keeper)
        ticker_stop(service->keeper);
    if (service->tracker)
        tracker_stop(service->tracker);
    following_free(service->following);
    evictor_free(service->evictor);
    memory_free(service->memory);
    free(service);
}

const struct settings *service_settings(const struct service *service)
{
    return service->settings;
}

struct catalog *service_catalog(const struct service *service)
{
    return service->catalog;
}

bool service_run_chore(struct service *service, struct task *task)
{
    return chores_add(service->chores, task);
}

enum redis_state service_redis_state(struct service *service, struct error *why)
{
    *why = (struct error){ERROR_NONE};
    if (!service->tracker)
        return REDIS_OFF;
    usec_t now = clock_now();
    bool alive = tracker_alive(service->tracker, now);
    if (alive && evictor_owes(service->evictor)) {
        error_set(why, ERROR_FAILED, "Redis is not read until it has had the evictions it missed");
        return REDIS_DOWN;
    }
    if (alive && now < tracker_watch(service->tracker).until)
        return REDIS_UP;
    tracker_why(service->tracker, why);
    if (why->kind == ERROR_NONE)
        error_set(why, ERROR_TIMEOUT, "Redis does not answer");
    return alive ? REDIS_UNTRACKED : REDIS_DOWN;
}

static void write_store_metrics(struct service *service, struct buf *out)
{
    const struct settings *settings = service->settings;
    metrics_write_gauge_heading(out, "dimserve_store_up", "Whether the store answers.");
    for (size_t i = 0; i < settings->store_count; i++)
        metrics_write_sample(out, "dimserve_store_up", "store", settings->stores[i].name,
                             catalog_state(service->catalog, i) == STORE_UP);
    metrics_write_gauge_heading(out, "dimserve_store_queue_depth",
                                "Keys and scans that wait for a store worker.");
    for (size_t i = 0; i < settings->store_count; i++)
        metrics_write_sample(out, "dimserve_store_queue_depth", "store", settings->stores[i].name,
                             (double)pool_depth(service->pools[i]));
}

void service_write_metrics(struct service *service, struct buf *out)
{
    size_t bytes;
    size_t entries;
    memory_usage(service->memory, &bytes, &entries);
    metrics_write_gauge(out, "dimserve_cache_bytes", "Size of the memory tier.", (double)bytes);
    metrics_write_gauge(out, "dimserve_cache_limit_bytes", "The setting cache.memory.",
                        (double)service->settings->cache.memory);
    metrics_write_gauge(out, "dimserve_cache_entries", "Entries in the memory tier.",
                        (double)entries);
    write_store_metrics(service, out);

    struct error why;
    enum redis_state redis = service_redis_state(service, &why);
    if (redis == REDIS_OFF)
        return;
    metrics_write_gauge(out, "dimserve_redis_up", "Whether Redis is in use.", redis != REDIS_DOWN);
    metrics_write_gauge(out, "dimserve_redis_tracking", "Whether Redis reports changes.",
                        redis == REDIS_UP);
}

static bool check_connection(struct connection *connection, const char *prefix,
                             struct error *advice, struct error *error)
{
    uint64_t server_id;
    if (!connection_open(connection, error) || !connection_server_id(connection, &server_id, error))
        return false;
    if (!remote_try(connection, prefix, error))
        return fail(error, error->kind,
                    "Redis must allow GET, MGET, SET, DEL, SCAN and EVAL on keys that start with "
                    "\"%s\" (%s)",
                    prefix, error->message);
    if (!connection_track(connection, prefix, advice))
        error_set(advice, ERROR_FAILED,
                  "memory will keep rows for under a second; allow CLIENT ID, CLIENT TRACKING, "
                  "SUBSCRIBE and the channel __redis__:invalidate (%s)",
                  advice->message);
    else if (server_id == UNKNOWN_SERVER)
        error_set(advice, ERROR_FAILED,
                  "each reconnect will empty the cache, since a restart of Redis cannot be told; "
                  "allow INFO");
    return true;
}

bool service_check_redis(const struct settings *settings, struct error *advice, struct error *error)
{
    *advice = (struct error){ERROR_NONE};
    struct connection connection = {&settings->redis};
    bool ok = check_connection(&connection, settings->cache.prefix, advice, error);
    connection_close(&connection);
    return ok;
}
