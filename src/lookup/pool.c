/* One lock guards the groups, the buckets and the pool's members of every job and read. It is not
 * held during a query or a job's `finished`. */
#include "pool.h"

#include <semaphore.h>
#include <stdlib.h>

#include "dimserve/base/log.h"
#include "dimserve/base/metrics.h"

#define READS_PER_QUERY 1000
#define BUCKETS 16384
/* So that a slow query leaves workers for its table's other lookups, and a locked table for the
 * other tables. */
#define WORKERS_PER_GROUP (STORE_WORKERS / 2)
#define WORKERS_PER_TABLE (STORE_WORKERS - 2)
#define LOG_FAILURES_EVERY (5 * SECOND)

const struct error answer_too_large = {ERROR_TOO_LARGE,
                                       "these rows, counted whole, pass 64 MiB; ask for fewer"};

/* The reads that could go into one query. It lasts while any of them waits or runs. */
struct group {
    TAILQ_ENTRY(group) link;
    struct table *table;
    struct column_list columns;
    bool lists; /* holds scans, which go one at a time */
    bool slow;  /* may read the whole table */
    STAILQ_HEAD(, read) waiting;
    unsigned running;
};

struct worker {
    struct pool *pool;
    pthread_t thread;
    struct store *store;
    struct table *table; /* NULL while idle; written under the lock */
    deadline_t deadline;
    struct read *reads[READS_PER_QUERY];
    struct conditions wanted[READS_PER_QUERY];
    struct row *rows[READS_PER_QUERY];
    struct job *finished; /* to be told once the lock is let go */
};

struct pool {
    const struct settings *settings;
    struct catalog *catalog;
    size_t store;
    struct worker workers[STORE_WORKERS];
    _Atomic usec_t logged_at;

    pthread_mutex_t lock;
    pthread_cond_t work;
    bool stopping;
    TAILQ_HEAD(, group) groups; /* whichever was served longest ago is first */
    size_t waiting;
    size_t waiting_lists;
    unsigned running_slow;
    LIST_HEAD(bucket, read) buckets[BUCKETS]; /* waiting and running reads, newest first */
};

static bool is_slow(const struct job *job, const struct read *read)
{
    return job->scan || !conditions_indexed(job->table, read->where);
}

static bool belongs(const struct group *group, const struct job *job, const struct read *read)
{
    if (group->table != job->table || group->lists != (job->scan != NULL) ||
        group->columns.count != read->where.count)
        return false;
    for (size_t i = 0; i < read->where.count; i++)
        if (group->columns.at[i] != read->where.at[i].column)
            return false;
    return true;
}

static struct group *find_group(struct pool *pool, const struct job *job, const struct read *read)
{
    struct group *group;
    TAILQ_FOREACH (group, &pool->groups, link)
        if (belongs(group, job, read))
            return group;
    return NULL;
}

static struct group *add_group(struct pool *pool, const struct job *job, const struct read *read)
{
    struct group *group = xcalloc(1, sizeof *group);
    group->table = job->table;
    group->lists = job->scan != NULL;
    group->slow = is_slow(job, read);
    for (size_t i = 0; i < read->where.count; i++)
        group->columns.at[group->columns.count++] = read->where.at[i].column;
    STAILQ_INIT(&group->waiting);
    TAILQ_INSERT_TAIL(&pool->groups, group, link);
    return group;
}

static struct read *read_to_share(struct pool *pool, const struct read *read)
{
    struct read *other;
    LIST_FOREACH (other, &pool->buckets[read->hash % BUCKETS], in_bucket) {
        if (other->hash != read->hash || other->job->table != read->job->table ||
            !str_equal(other->key, read->key))
            continue;
        bool current = other->ticket == read->ticket && other->began_at >= read->not_before;
        return other->began_at == 0 || current ? other : NULL;
    }
    return NULL;
}

static void enqueue(struct pool *pool, struct job *job, struct read *read)
{
    *read = (struct read){read->where,  read->key,        read->hash,
                          read->ticket, read->not_before, .job = job};
    struct read *shared = read->key.len ? read_to_share(pool, read) : NULL;
    if (shared) {
        read->sharers = shared->sharers;
        shared->sharers = read;
        return;
    }
    if (read->key.len)
        LIST_INSERT_HEAD(&pool->buckets[read->hash % BUCKETS], read, in_bucket);
    struct group *group = find_group(pool, job, read);
    if (!group)
        group = add_group(pool, job, read);
    STAILQ_INSERT_TAIL(&group->waiting, read, in_queue);
    pool->waiting++;
    pool->waiting_lists += group->lists;
}

/* A queue is also full when those ahead have waited half their time: one who joins it now would
 * most likely wait out the deadline, and a refusal is better sooner than later. */
static bool has_room(struct pool *pool, const struct job *job, const struct read *first)
{
    if (pool->waiting + job->count > MAX_QUEUED_KEYS ||
        (job->scan && pool->waiting_lists >= MAX_QUEUED_SCANS))
        return false;
    bool slow = is_slow(job, first);
    struct group *group;
    TAILQ_FOREACH (group, &pool->groups, link) {
        const struct read *oldest = STAILQ_FIRST(&group->waiting);
        bool rival = slow ? group->slow : belongs(group, job, first);
        if (rival && oldest &&
            job->queued_at - oldest->job->queued_at > pool->settings->deadline / 2)
            return false;
    }
    return true;
}

bool pool_submit(struct pool *pool, struct job *job, struct error *error)
{
    job->whole = (struct read){0};
    struct read *reads = job->scan ? &job->whole : job->reads;
    size_t count = job->scan ? 1 : job->count;
    job->error.kind = ERROR_NONE;
    job->queued_at = clock_now();
    job->unfinished = count;
    job->found = job->bytes = 0;

    pthread_mutex_lock(&pool->lock);
    bool room = has_room(pool, job, reads);
    for (size_t i = 0; room && i < count; i++)
        enqueue(pool, job, &reads[i]);
    pthread_mutex_unlock(&pool->lock);
    if (!room) {
        metrics_count(COUNTER_SHED, 1);
        return fail(error, ERROR_OVERLOADED, "too many lookups are waiting for the store");
    }
    pthread_cond_signal(&pool->work);
    return true;
}

struct awaited {
    struct job job;
    sem_t finished;
};

static void wake_submitter(struct job *job)
{
    sem_post(&CONTAINER_OF(job, struct awaited, job)->finished);
}

bool pool_run(struct pool *pool, struct job *job, struct error *error)
{
    struct awaited awaited = {*job};
    awaited.job.finished = wake_submitter;
    sem_init(&awaited.finished, 0, 0);
    bool submitted = pool_submit(pool, &awaited.job, error);
    while (submitted && sem_wait(&awaited.finished) != 0)
        continue;
    sem_destroy(&awaited.finished);
    *job = awaited.job;
    if (submitted && job->error.kind != ERROR_NONE)
        *error = job->error;
    return submitted && job->error.kind == ERROR_NONE;
}

size_t pool_depth(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    size_t depth = pool->waiting;
    pthread_mutex_unlock(&pool->lock);
    return depth;
}

static void finish_one(struct worker *worker, struct read *read, struct row *row,
                       const struct error *error)
{
    struct job *job = read->job;
    job->bytes += row ? row->len : 0;
    if (job->bytes > MAX_ANSWER_BYTES)
        error = &answer_too_large;
    read->failure = error ? error->kind : ERROR_NONE;
    read->row = error ? NULL : row_ref(row);
    if (error && job->error.kind == ERROR_NONE)
        job->error = *error;
    if (--job->unfinished == 0) {
        job->next_finished = worker->finished;
        worker->finished = job;
    }
}

/* Gives the outcome to a read and its sharers. `error` is NULL on success. Under the lock. */
static void finish(struct worker *worker, struct read *read, struct row *row,
                   const struct error *error)
{
    if (read->key.len)
        LIST_REMOVE(read, in_bucket);
    for (struct read *each = read; each; each = each->sharers) {
        each->began_at = read->began_at;
        finish_one(worker, each, row, error);
    }
}

static deadline_t last_deadline(const struct read *read)
{
    deadline_t deadline = 0;
    for (; read; read = read->sharers)
        deadline = usec_max(deadline, read->job->deadline);
    return deadline;
}

/* Moves the group's oldest reads to the worker, but for those that nobody awaits any more. */
static size_t take_reads(struct worker *worker, struct group *group)
{
    static const struct error late = {ERROR_TIMEOUT, "no store worker was free in time"};
    usec_t now = clock_now();
    size_t count = 0;
    struct read *read;
    worker->table = group->table;
    worker->deadline = 0;
    while (count < (group->lists ? 1 : READS_PER_QUERY) && (read = STAILQ_FIRST(&group->waiting))) {
        STAILQ_REMOVE_HEAD(&group->waiting, in_queue);
        worker->pool->waiting--;
        worker->pool->waiting_lists -= group->lists;
        read->began_at = now;
        deadline_t deadline = last_deadline(read);
        if (deadline <= now) {
            finish(worker, read, NULL, &late);
            continue;
        }
        worker->deadline = usec_max(worker->deadline, deadline);
        worker->wanted[count] = read->where;
        worker->reads[count++] = read;
    }
    return count;
}

static void note_failure(struct worker *worker, const struct error *error)
{
    struct pool *pool = worker->pool;
    if (error->kind == ERROR_INVALID_VALUE || error->kind == ERROR_TOO_LARGE)
        return;
    metrics_count(COUNTER_STORE_ERRORS, 1);
    catalog_poke(pool->catalog, pool->store);
    usec_t now = clock_now();
    usec_t last = pool->logged_at;
    if ((last == 0 || now - last > LOG_FAILURES_EVERY) &&
        atomic_compare_exchange_strong(&pool->logged_at, &last, now))
        log_warn("reading %s failed: %s", worker->table->name, error->message);
}

/* Where one read may be what failed them all, halves them until it stands alone. */
// NOLINTNEXTLINE(misc-no-recursion): at most log2(READS_PER_QUERY) deep
static void query(struct worker *worker, size_t first, size_t count)
{
    struct error error;
    metrics_count_table(worker->table->metrics, TABLE_STORE_QUERIES, 1);
    bool ok = store_get(worker->store, worker->table, worker->wanted + first, count,
                        worker->rows + first, worker->deadline, &error);
    if (!ok && count > 1 && (error.kind == ERROR_INVALID_VALUE || error.kind == ERROR_TOO_LARGE)) {
        query(worker, first, count / 2);
        query(worker, first + count / 2, count - count / 2);
        return;
    }
    if (!ok)
        note_failure(worker, &error);
    pthread_mutex_lock(&worker->pool->lock);
    for (size_t i = first; i < first + count; i++)
        finish(worker, worker->reads[i], ok ? worker->rows[i] : NULL, ok ? NULL : &error);
    pthread_mutex_unlock(&worker->pool->lock);
    for (size_t i = first; ok && i < first + count; i++)
        row_unref(worker->rows[i]);
}

static void scan(struct worker *worker)
{
    struct job *job = worker->reads[0]->job;
    struct error error;
    metrics_count_table(job->table->metrics, TABLE_STORE_QUERIES, 1);
    bool ok = store_scan(worker->store, job->table, job->scan, job->rows, &job->found,
                         job->deadline, &error);
    if (!ok) {
        job->found = 0;
        note_failure(worker, &error);
    }
    pthread_mutex_lock(&worker->pool->lock);
    finish(worker, &job->whole, NULL, ok ? NULL : &error);
    pthread_mutex_unlock(&worker->pool->lock);
}

static size_t workers_on(const struct pool *pool, const struct table *table)
{
    size_t count = 0;
    for (size_t i = 0; i < STORE_WORKERS; i++)
        count += pool->workers[i].table == table;
    return count;
}

static struct group *next_group(struct pool *pool)
{
    struct group *group;
    TAILQ_FOREACH (group, &pool->groups, link)
        if (!STAILQ_EMPTY(&group->waiting) && group->running < WORKERS_PER_GROUP &&
            (!group->slow || pool->running_slow < STORE_SCAN_WORKERS) &&
            workers_on(pool, group->table) < WORKERS_PER_TABLE)
            return group;
    return NULL;
}

/* Entered and left under the lock. */
static void serve(struct worker *worker, struct group *group)
{
    struct pool *pool = worker->pool;
    size_t count = take_reads(worker, group);
    group->running++;
    pool->running_slow += group->slow;
    TAILQ_REMOVE(&pool->groups, group, link);
    TAILQ_INSERT_TAIL(&pool->groups, group, link);
    if (next_group(pool))
        pthread_cond_signal(&pool->work);
    pthread_mutex_unlock(&pool->lock);

    if (count && group->lists)
        scan(worker);
    else if (count)
        query(worker, 0, count);

    pthread_mutex_lock(&pool->lock);
    worker->table = NULL;
    pool->running_slow -= group->slow;
    if (--group->running == 0 && STAILQ_EMPTY(&group->waiting)) {
        TAILQ_REMOVE(&pool->groups, group, link);
        free(group);
    }
}

static void *work(void *context)
{
    struct worker *worker = context;
    struct pool *pool = worker->pool;
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        struct group *group = next_group(pool);
        if (!group) {
            pthread_cond_wait(&pool->work, &pool->lock);
            continue;
        }
        serve(worker, group);
        pthread_mutex_unlock(&pool->lock);
        for (struct job *job; (job = worker->finished);) {
            worker->finished = job->next_finished;
            job->finished(job);
        }
        pthread_mutex_lock(&pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

struct pool *pool_new(const struct settings *settings, struct catalog *catalog, size_t store)
{
    struct pool *pool = xcalloc(1, sizeof *pool);
    pool->settings = settings;
    pool->catalog = catalog;
    pool->store = store;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work, NULL);
    TAILQ_INIT(&pool->groups);
    for (struct worker *worker = pool->workers; worker < pool->workers + STORE_WORKERS; worker++) {
        struct error error;
        worker->pool = pool;
        worker->store = store_new(settings->stores[store].url, &error);
        if (!worker->store)
            abort(); /* the catalog has taken the same URL */
        worker->thread = thread_start("store-worker", work, worker);
    }
    return pool;
}

void pool_free(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->work);
    pthread_mutex_unlock(&pool->lock);
    for (struct worker *worker = pool->workers; worker < pool->workers + STORE_WORKERS; worker++) {
        pthread_join(worker->thread, NULL);
        store_free(worker->store);
    }
    pthread_cond_destroy(&pool->work);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
