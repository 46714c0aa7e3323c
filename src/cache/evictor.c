#include "dimserve/cache/evictor.h"

#include <stdlib.h>

#include "dimserve/base/arena.h"
#include "dimserve/base/metrics.h"
#include "dimserve/cache/entry.h"
#include "dimserve/cache/keyspace.h"

#define KEYS_PER_COMMAND 1000
/* Past this many debts, one sweep of everything stands for them all. */
#define MAX_DEBTS 10000
#define SHUN_HUNG_FOR (500 * MSEC)

struct debt {
    struct str name; /* a key, or a stem to sweep */
    bool sweep;
};

struct debts {
    struct debt *at;
    size_t count;
    struct arena arena;
    bool everything;
};

/* A connection on loan to one call. */
struct line {
    struct connection connection;
    size_t deleted;
    struct line *next;
};

struct evictor {
    atomic_bool owes;
    _Alignas(CACHE_LINE) const struct settings *settings;
    struct memory *memory;

    pthread_mutex_t lock; /* guards what follows */
    struct memory_reader *reader;
    struct line *idle;
    struct debts debts;
    usec_t hung_until; /* so that a hung Redis does not cost every caller a time-out */
};

static void debts_free(struct debts *debts)
{
    free(debts->at);
    arena_free(&debts->arena);
    *debts = (struct debts){0};
}

struct evictor *evictor_new(const struct settings *settings, struct memory *memory)
{
    struct evictor *evictor = xcalloc_aligned(1, sizeof *evictor);
    evictor->settings = settings;
    evictor->memory = memory;
    evictor->reader = memory_reader_new(memory);
    pthread_mutex_init(&evictor->lock, NULL);
    return evictor;
}

void evictor_free(struct evictor *evictor)
{
    for (struct line *line = evictor->idle, *next; line; line = next) {
        next = line->next;
        connection_close(&line->connection);
        free(line);
    }
    debts_free(&evictor->debts);
    pthread_mutex_destroy(&evictor->lock);
    free(evictor);
}

static struct line *borrow_line(struct evictor *evictor, struct error *error)
{
    pthread_mutex_lock(&evictor->lock);
    bool hung = clock_now() < evictor->hung_until;
    struct line *line = hung ? NULL : evictor->idle;
    if (line)
        evictor->idle = line->next;
    pthread_mutex_unlock(&evictor->lock);
    if (hung) {
        error_set(error, ERROR_TIMEOUT, "Redis does not answer");
        return NULL;
    }
    if (!line)
        line = xcalloc(1, sizeof *line);
    line->connection.settings = &evictor->settings->redis;
    line->deleted = 0;
    return line;
}

/* Passes `ok` on. */
static bool return_line(struct evictor *evictor, struct line *line, bool ok,
                        const struct error *error)
{
    if (!ok)
        metrics_count(COUNTER_REDIS_ERRORS, 1);
    pthread_mutex_lock(&evictor->lock);
    if (!ok && error->kind == ERROR_TIMEOUT)
        evictor->hung_until = clock_now() + SHUN_HUNG_FOR;
    line->next = evictor->idle;
    evictor->idle = line;
    pthread_mutex_unlock(&evictor->lock);
    return ok;
}

static bool is_owed(const struct debts *debts, struct str stem)
{
    for (size_t i = 0; i < debts->count; i++)
        if (debts->at[i].sweep && str_equal(debts->at[i].name, stem))
            return true;
    return false;
}

static void owe(struct evictor *evictor, struct str name, bool sweep)
{
    pthread_mutex_lock(&evictor->lock);
    struct debts *debts = &evictor->debts;
    if (name.len == 0 || debts->count == MAX_DEBTS) {
        debts_free(debts);
        debts->everything = true;
    }
    if (!debts->everything && !(sweep && is_owed(debts, name))) {
        if (!debts->at)
            debts->at = xcalloc(MAX_DEBTS, sizeof *debts->at);
        debts->at[debts->count++] = (struct debt){arena_copy(&debts->arena, name), sweep};
    }
    evictor->owes = true;
    pthread_mutex_unlock(&evictor->lock);
}

static bool delete_keys(void *context, const struct str *keys, size_t count, struct error *error)
{
    struct line *line = context;
    for (size_t done = 0; done < count; done += KEYS_PER_COMMAND) {
        redisReply *reply = keyspace_call(&line->connection, "DEL", keys + done,
                                          size_min(count - done, KEYS_PER_COMMAND), error);
        if (!reply)
            return false;
        line->deleted += (size_t)reply->integer;
        freeReplyObject(reply);
    }
    return true;
}

/* Deletes the keys, or with `sweep` all that belongs to the one stem; or else owes them. */
static bool tell_redis(struct evictor *evictor, const struct str *names, size_t count, bool sweep,
                       size_t *deleted, struct error *error)
{
    struct line *line = borrow_line(evictor, error);
    if (line) {
        bool ok = sweep ? keyspace_walk(&line->connection, evictor->settings->cache.prefix, *names,
                                        ALL_KEYS, delete_keys, line, error)
                        : delete_keys(line, names, count, error);
        *deleted = line->deleted;
        if (return_line(evictor, line, ok, error))
            return true;
    }
    for (size_t i = 0; i < count; i++)
        owe(evictor, names[i], sweep);
    return fail(error, error->kind, "Redis could not be told of the eviction: %s", error->message);
}

static bool evict(struct evictor *evictor, const struct str *names, size_t count, bool sweep,
                  size_t *evicted, struct error *error)
{
    bool has_redis = evictor->settings->redis.host != NULL;
    size_t from_redis = 0;
    bool told = !has_redis || tell_redis(evictor, names, count, sweep, &from_redis, error);

    size_t from_memory = 0;
    for (size_t i = 0; i < count; i++)
        from_memory += sweep ? memory_evict_stem(evictor->memory, names[i], ALL_KEYS)
                             : memory_evict(evictor->memory, names[i]);
    size_t total = has_redis ? from_redis : from_memory;
    metrics_count(COUNTER_EVICTIONS, total);
    *evicted += total;
    return told;
}

bool evictor_keys(struct evictor *evictor, const struct str *keys, size_t count, size_t *evicted,
                  struct error *error)
{
    return count == 0 || evict(evictor, keys, count, false, evicted, error);
}

bool evictor_sweep(struct evictor *evictor, const struct table *table, size_t *evicted,
                   struct error *error)
{
    struct str stem = table ? keyspace_stem(table) : STR("");
    return evict(evictor, &stem, 1, true, evicted, error);
}

static void read_from_memory(struct evictor *evictor, struct str key, struct buf *out)
{
    pthread_mutex_lock(&evictor->lock);
    memory_enter(evictor->reader);
    const struct memory_entry *entry =
        memory_find(evictor->memory, key, memory_hash(evictor->memory, key));
    if (entry)
        buf_add_str(out, memory_value(entry));
    memory_leave(evictor->reader);
    pthread_mutex_unlock(&evictor->lock);
}

/* The seal is not checked: evicting one row too many does no harm. Nor does a failure matter here,
 * since the deletion that follows meets it too. */
static void read_from_redis(struct evictor *evictor, struct str key, struct buf *out)
{
    struct error error;
    struct line *line = evictor->settings->redis.host ? borrow_line(evictor, &error) : NULL;
    if (!line)
        return;
    redisReply *reply = CONNECTION_CALL(&line->connection, &error, STR("GET"), key);
    struct str stored = reply ? reply_str(reply) : STR("");
    if (stored.len > ENTRY_HEADER_LEN && str_starts_with(stored, STR(ENTRY_FOUND_MARK)))
        buf_add_str(out, str_skip(stored, ENTRY_HEADER_LEN));
    return_line(evictor, line, connection_done(reply), &error);
}

bool evictor_search(struct evictor *evictor, const struct table *table, struct str key,
                    size_t *evicted, struct error *error)
{
    struct buf row_key = {0};
    buf_add_str(&row_key, table->key_prefix);
    read_from_redis(evictor, key, &row_key);
    if (row_key.len == table->key_prefix.len)
        read_from_memory(evictor, key, &row_key);
    bool ok = evictor_keys(evictor, (struct str[]){key, buf_str(&row_key)},
                           row_key.len > table->key_prefix.len ? 2 : 1, evicted, error);
    buf_free(&row_key);
    return ok;
}

void evictor_owe_everything(struct evictor *evictor)
{
    owe(evictor, STR(""), true);
}

bool evictor_owes(const struct evictor *evictor)
{
    return evictor->owes;
}

/* What fails is owed again, so the outcomes need no checking. Memory was cleared at the time. */
static void repay(struct evictor *evictor, const struct debts *debts)
{
    size_t deleted;
    struct error error;
    if (debts->everything)
        tell_redis(evictor, &STR(""), 1, true, &deleted, &error);
    struct str *keys = xcalloc(debts->count, sizeof *keys);
    size_t count = 0;
    for (const struct debt *debt = debts->at; debts->count && debt < debts->at + debts->count;
         debt++) {
        if (debt->sweep)
            tell_redis(evictor, &debt->name, 1, true, &deleted, &error);
        else
            keys[count++] = debt->name;
    }
    if (count)
        tell_redis(evictor, keys, count, false, &deleted, &error);
    free(keys);
}

void evictor_repay(struct evictor *evictor)
{
    if (!evictor->owes)
        return;
    pthread_mutex_lock(&evictor->lock);
    struct debts debts = evictor->debts;
    evictor->debts = (struct debts){0};
    pthread_mutex_unlock(&evictor->lock);

    repay(evictor, &debts);
    debts_free(&debts);

    pthread_mutex_lock(&evictor->lock);
    evictor->owes = evictor->debts.everything || evictor->debts.count > 0;
    pthread_mutex_unlock(&evictor->lock);
}
