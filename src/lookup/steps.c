/* memory -> Redis -> lease -> store -> fill, and why no outdated row survives it:
 *
 * - A row enters Redis only in place of a lease that was taken before the store read began. Any DEL
 *   in between takes the lease with it.
 * - With Redis, a watched memory entry comes only from a Redis read, so its key exists there and
 *   its end will be reported. What is read past Redis is held unwatched, for UNVOUCHED_LIFE.
 * - Each read takes a ticket before it begins, and reaches memory only if the ticket still stands.
 */
#include "slot.h"

#define PREFETCH_AHEAD ((size_t)6)
#define FIRST_PAUSE (2 * MSEC)
#define LONGEST_PAUSE (50 * MSEC)

static struct memory *memory_of(const struct lookup *lookup)
{
    return lookup->owner->service->memory;
}

static enum store_state store_state_of(const struct lookup *lookup)
{
    return catalog_state(lookup->owner->service->catalog, lookup->table->store);
}

static bool redis_ready(const struct lookup *lookup, enum step step)
{
    return (lookup->trust.redis || (step == STEP_REDIS && lookup->trust.redis_stale)) &&
           remote_ready(lookup->owner->remote, lookup->trust.now);
}

static void move_all(struct lookup *lookup, enum step from, enum step to)
{
    for (size_t i = 0; lookup->needing[from] && i < lookup->count; i++)
        if (lookup->slots[i].step == from)
            slot_move(lookup, &lookup->slots[i], to);
}

/* Begins a step that will be waited for: gathers its slots into parked->batch. */
static struct parked *begin(struct lookup *lookup, enum step step)
{
    struct error error;
    if (!parking_enter(lookup, &error)) {
        answer_fail(lookup, &error);
        return NULL;
    }
    struct parked *parked = lookup->parked;
    parked->busy = true;
    parked->sent_at = lookup->trust.now;
    parked->batch_count = 0;
    for (size_t i = 0; parked->batch_count < lookup->needing[step]; i++)
        if (lookup->slots[i].step == step)
            parked->batch[parked->batch_count++] = &lookup->slots[i];
    return parked;
}

static void resume(struct parked *parked)
{
    struct lookup *lookup = parked->lookup;
    parked->busy = false;
    steps_advance(lookup, clock_now());
    parking_settle(lookup);
}

static void put_in_memory(struct lookup *lookup, const struct slot *slot, struct str value,
                          usec_t checked_at, usec_t expires_at, bool watched)
{
    memory_put(memory_of(lookup),
               &(struct memory_fill){slot->key, slot->hash, slot->ticket, value,
                                     lookup->table->fingerprint, checked_at, expires_at, watched});
}

/* Memory */

static void read_memory(struct lookup *lookup)
{
    struct memory *memory = memory_of(lookup);
    struct slot *slots = lookup->slots;
    size_t count = lookup->count;
    for (size_t i = 0; count > 1 && i < size_min(count, 2 * PREFETCH_AHEAD); i++)
        memory_prefetch_bucket(memory, slots[i].hash);
    for (size_t i = 0; i < count; i++) {
        if (i + 2 * PREFETCH_AHEAD < count)
            memory_prefetch_bucket(memory, slots[i + 2 * PREFETCH_AHEAD].hash);
        if (i + PREFETCH_AHEAD < count)
            memory_prefetch_entry(memory, slots[i + PREFETCH_AHEAD].hash);
        if (slots[i].step != STEP_MEMORY)
            continue;
        const struct memory_entry *entry = memory_find(memory, slots[i].key, slots[i].hash);
        slots[i].held = entry != NULL;
        if (trust_fresh(&lookup->trust, entry))
            slot_learn(lookup, &slots[i], memory_value(entry), TIER_MEMORY);
        else
            slot_move(lookup, &slots[i], STEP_REDIS);
    }
}

/* Redis */

static struct parked *parked_of(struct remote_call *call)
{
    return CONTAINER_OF(call, struct parked, call);
}

/* Slots that Redis does not answer for go on to the store without it. */
static struct parked *begin_call(struct lookup *lookup, enum step step)
{
    if (!redis_ready(lookup, step)) {
        move_all(lookup, step, STEP_STORE);
        return NULL;
    }
    struct parked *parked = begin(lookup, step);
    if (!parked)
        return NULL;
    if (!parked->keys)
        parked->keys = arena_alloc(&lookup->arena, lookup->count * sizeof *parked->keys);
    for (size_t i = 0; i < parked->batch_count; i++) {
        struct slot *slot = parked->batch[i];
        parked->keys[i] = (struct remote_key){slot->key, slot->value};
        slot->ticket = memory_ticket(memory_of(lookup), slot->hash);
        slot_move(lookup, slot, STEP_STORE);
    }
    parked->call.keys = parked->keys;
    parked->call.count = parked->batch_count;
    parked->call.fingerprint = lookup->table->fingerprint;
    return parked;
}

static void on_call_done(struct remote_call *call)
{
    resume(parked_of(call));
}

/* Another is reading this key from the store. Wait for that, but leave time to do it ourselves. */
static void await_lease(struct lookup *lookup, struct slot *slot)
{
    struct parked *parked = lookup->parked;
    if (slot->stage == STAGE_SEARCH_AGAIN ||
        parked->sent_at - lookup->started_at > parked->deadline - parked->sent_at)
        return;
    if (!parked->awaited)
        metrics_count(COUNTER_LEASE_WAITS, 1);
    parked->awaited = slot;
    slot_move(lookup, slot, STEP_WAIT);
}

static void on_entry(struct remote_call *call, size_t index, const struct entry *entry)
{
    struct parked *parked = parked_of(call);
    struct lookup *lookup = parked->lookup;
    struct slot *slot = parked->batch[index];
    if (entry->kind == ENTRY_LEASE) {
        await_lease(lookup, slot);
        return;
    }
    if (lookup->held_bytes > MAX_ANSWER_BYTES)
        return;
    struct str value = entry->value.data ? arena_copy(&lookup->arena, entry->value) : entry->value;
    if (entry->kind == ENTRY_VALUE) {
        usec_t age = usec_max(parked->sent_at_wall - entry->read_at, 0);
        usec_t left = slot_life(lookup, slot, value.data) - age;
        if (left > 0) {
            put_in_memory(lookup, slot, value, parked->sent_at, parked->sent_at + left, true);
            slot_learn(lookup, slot, value, TIER_REDIS);
            return;
        }
        /* Written under a longer ttl than ours. */
        value = value.data ? STR(ENTRY_FOUND_MARK) : STR(ENTRY_MISS_MARK);
    }
    slot->value = value;
    slot_move(lookup, slot, STEP_LEASE);
}

static void on_stale_entry(struct remote_call *call, size_t index, const struct entry *entry)
{
    struct parked *parked = parked_of(call);
    struct lookup *lookup = parked->lookup;
    if (entry->kind == ENTRY_VALUE && entry->value.data && lookup->held_bytes <= MAX_ANSWER_BYTES)
        slot_learn(lookup, parked->batch[index], arena_copy(&lookup->arena, entry->value),
                   TIER_STALE);
}

static void read_redis(struct lookup *lookup)
{
    struct parked *parked = begin_call(lookup, STEP_REDIS);
    if (!parked)
        return;
    parked->sent_at_wall = clock_wall();
    parked->call.on_entry = lookup->trust.redis ? on_entry : on_stale_entry;
    parked->call.on_done = on_call_done;
    remote_read(lookup->owner->remote, &parked->call);
}

static void on_lease(struct remote_call *call, size_t index, bool won)
{
    struct parked *parked = parked_of(call);
    struct slot *slot = parked->batch[index];
    slot->leased = won;
    if (!won)
        await_lease(parked->lookup, slot);
}

static void take_leases(struct lookup *lookup)
{
    if (store_state_of(lookup) != STORE_UP) {
        move_all(lookup, STEP_LEASE, STEP_STORE);
        return;
    }
    struct parked *parked = begin_call(lookup, STEP_LEASE);
    if (!parked)
        return;
    parked->call.on_lease = on_lease;
    parked->call.on_done = on_call_done;
    remote_lease(lookup->owner->remote, &parked->call);
}

/* The store */

/* A stale row answers at once. Otherwise the slot waits for the store, and then starts again. */
static void do_without_store(struct lookup *lookup, struct slot *slot)
{
    slot_move(lookup, slot, slot_try_stale(lookup, slot) ? STEP_DONE : STEP_WAIT);
}

static void after_store(struct lookup *lookup, struct slot *slot)
{
    slot->leased = false;
    if (slot->failed)
        slot_move(lookup, slot, STEP_WAIT);
    else
        slot_learn_stored(lookup, slot);
}

static void take_failure(struct lookup *lookup, struct slot *slot, enum error_kind kind)
{
    struct parked *parked = lookup->parked;
    struct error error = parked->job.error;
    if (error.kind != kind)
        error_set(&error, kind, "the store could not be asked for this key");
    /* A time-out with time to spare was that of an older query, which this read shared. */
    if (kind == ERROR_UNREACHABLE || kind == ERROR_TIMEOUT || kind == ERROR_DENIED) {
        parked->trouble = error;
        return;
    }
    if (kind == ERROR_INVALID_VALUE)
        answer_locate(lookup, (size_t)(slot - lookup->slots), &error);
    answer_fail(lookup, &error);
}

static void take_read(struct lookup *lookup, struct slot *slot, const struct read *read)
{
    bool forgiven = read->failure == ERROR_INVALID_VALUE && lookup->options.invalid_is_miss;
    lookup->invalid += forgiven;
    slot->failed = read->failure && !forgiven;
    slot_take_row(lookup, slot, read->row, read->failure ? 0 : read->began_at);
    if (slot->failed)
        take_failure(lookup, slot, read->failure);

    if (slot->leased) {
        /* What memory still holds is now known to be older, and no longer fit as a stale answer. */
        if (slot->held && !slot->failed)
            memory_evict(memory_of(lookup), slot->key);
        slot_move(lookup, slot, STEP_FILL);
        return;
    }
    if (slot->read_at && slot->stage != STAGE_UNCACHED)
        put_in_memory(lookup, slot, slot->value, slot->read_at,
                      slot->read_at + slot_life(lookup, slot, slot->value.data),
                      lookup->trust.store_reads_watched);
    after_store(lookup, slot);
}

static void take_job(struct task *task)
{
    struct parked *parked = CONTAINER_OF(task, struct parked, job_finished);
    struct job *job = &parked->job;
    if (job->scan) {
        job->whole.failure = job->error.kind;
        job->whole.row = job->found ? row_ref(job->rows[0]) : NULL;
    }
    for (size_t i = 0; i < parked->batch_count; i++)
        take_read(parked->lookup, parked->batch[i], job->scan ? &job->whole : &job->reads[i]);
    resume(parked);
}

static void on_job_finished(struct job *job)
{
    struct parked *parked = CONTAINER_OF(job, struct parked, job);
    loop_post(parked->lookup->owner->loop, &parked->job_finished);
}

static struct read read_for(struct lookup *lookup, struct slot *slot)
{
    struct read read = {.where = slot_conditions(lookup, slot)};
    if (slot->stage == STAGE_UNCACHED)
        return read;
    read.key = slot->key;
    read.hash = slot->hash;
    read.ticket = slot->ticket = memory_ticket(memory_of(lookup), slot->hash);
    /* Only a read begun after the lease may fill Redis. */
    read.not_before = slot->leased ? NEVER : trust_oldest_read(&lookup->trust);
    return read;
}

static void prepare_job(struct lookup *lookup, struct parked *parked)
{
    struct job *job = &parked->job;
    job->table = lookup->table;
    job->deadline = parked->deadline;
    job->finished = on_job_finished;
    parked->job_finished.run = take_job;
    if (lookup->options.form == LOOKUP_LIST) {
        job->scan = &lookup->page.scan;
        if (!job->rows)
            job->rows = arena_alloc(&lookup->arena, job->scan->limit * sizeof(struct row *));
        return;
    }
    if (!job->reads)
        job->reads = arena_alloc(&lookup->arena, lookup->count * sizeof *job->reads);
    job->count = parked->batch_count;
    for (size_t i = 0; i < job->count; i++)
        job->reads[i] = read_for(lookup, parked->batch[i]);
}

/* Those with leases give them up first. */
static void skip_store(struct lookup *lookup)
{
    for (struct slot *slot = lookup->slots; lookup->needing[STEP_STORE]; slot++) {
        if (slot->step != STEP_STORE)
            continue;
        slot->failed = true;
        slot->read_at = 0;
        slot_move(lookup, slot, slot->leased ? STEP_FILL : STEP_WAIT);
    }
}

static void read_store(struct lookup *lookup)
{
    if (lookup->answered || store_state_of(lookup) != STORE_UP) {
        skip_store(lookup);
        return;
    }
    struct parked *parked = begin(lookup, STEP_STORE);
    if (!parked)
        return;
    prepare_job(lookup, parked);
    struct error error;
    if (!pool_submit(lookup->owner->service->pools[lookup->table->store], &parked->job, &error)) {
        parked->busy = false;
        answer_fail(lookup, &error);
    }
}

/* The fill. The answer waits for it, so that the client's next request finds the row in Redis. */

static void after_fills(struct lookup *lookup)
{
    for (struct slot *slot = lookup->slots; lookup->needing[STEP_FILL]; slot++)
        if (slot->step == STEP_FILL)
            after_store(lookup, slot);
}

static void on_fill_done(struct remote_call *call)
{
    struct parked *parked = parked_of(call);
    after_fills(parked->lookup);
    parked->filled = true;
    resume(parked);
}

static void fill_redis(struct lookup *lookup)
{
    if (!redis_ready(lookup, STEP_FILL)) {
        after_fills(lookup);
        return;
    }
    struct parked *parked = begin(lookup, STEP_FILL);
    usec_t wall = clock_wall();
    for (size_t i = 0; i < parked->batch_count; i++) {
        const struct slot *slot = parked->batch[i];
        usec_t age = lookup->trust.now - slot->read_at;
        usec_t left = slot->read_at ? slot_life(lookup, slot, slot->value.data) - age : 0;
        parked->keys[i] = (struct remote_key){slot->key, slot->value, wall - age, left};
    }
    parked->call.count = parked->batch_count;
    parked->call.on_done = on_fill_done;
    remote_fill(lookup->owner->remote, &parked->call);
}

/* Waiting */

static void end_wait(struct lookup *lookup)
{
    lookup->parked->retry_at = 0;
    for (struct slot *slot = lookup->slots; lookup->needing[STEP_WAIT]; slot++) {
        if (slot->step != STEP_WAIT)
            continue;
        bool asks_store = slot->stage == STAGE_UNCACHED || slot->stage == STAGE_SEARCH_AGAIN;
        slot_move(lookup, slot, asks_store ? STEP_STORE : STEP_MEMORY);
    }
}

static bool store_is_away(const struct lookup *lookup)
{
    return store_state_of(lookup) != STORE_UP ||
           (lookup->parked && lookup->parked->trouble.kind == ERROR_UNREACHABLE);
}

static void fail_for_store(struct lookup *lookup)
{
    struct error error;
    catalog_why(lookup->owner->service->catalog, lookup->table->store, &error);
    if (error.kind == ERROR_NONE && lookup->parked)
        error = lookup->parked->trouble;
    if (error.kind == ERROR_NONE)
        error_set(&error, ERROR_TIMEOUT, "the store did not answer within the deadline");
    answer_fail(lookup, &error);
}

/* A store that refuses connections may be back at any moment, and is waited for. One that hangs has
 * cost a time-out already, and is not. */
static void wait_or_do_without(struct lookup *lookup)
{
    for (size_t i = 0; store_is_away(lookup) && i < lookup->count; i++)
        if (lookup->slots[i].step == STEP_WAIT)
            do_without_store(lookup, &lookup->slots[i]);
    struct error error;
    if (!lookup->needing[STEP_WAIT])
        return;
    if (store_state_of(lookup) == STORE_HUNG) {
        fail_for_store(lookup);
    } else if (!parking_enter(lookup, &error)) {
        answer_fail(lookup, &error);
    } else {
        struct parked *parked = lookup->parked;
        parked->pause = usec_min(usec_max(parked->pause * 2, FIRST_PAUSE), LONGEST_PAUSE);
        parked->retry_at = lookup->trust.now + parked->pause;
        parking_hurry(lookup, lookup->trust.now);
    }
}

static void wait_step(struct lookup *lookup)
{
    struct parked *parked = lookup->parked;
    /* The lease that it met may have been its own, for a key that is in the batch twice. */
    if (parked && parked->filled && parked->awaited && parked->trouble.kind == ERROR_NONE)
        end_wait(lookup);
    else
        wait_or_do_without(lookup);
    if (parked)
        parked->filled = false;
}

/* The machine */

static void (*const steps[STEP_DONE])(struct lookup *lookup) = {
    [STEP_MEMORY] = read_memory, [STEP_REDIS] = read_redis, [STEP_LEASE] = take_leases,
    [STEP_STORE] = read_store,   [STEP_FILL] = fill_redis,  [STEP_WAIT] = wait_step,
};

static bool is_waiting(const struct lookup *lookup)
{
    return lookup->parked && (lookup->parked->busy || lookup->parked->retry_at);
}

/* Once it is answered, all that is left to do is to fill or give up its leases. */
static enum step next_step(const struct lookup *lookup)
{
    enum step step = 0;
    while (step < STEP_DONE && (!lookup->needing[step] ||
                                (lookup->answered && step != STEP_FILL && step != STEP_STORE)))
        step++;
    return step;
}

static void enter(struct lookup *lookup, usec_t now)
{
    lookup->trust = trust_now(lookup->owner->service, lookup->table, now);
    memory_enter(lookup->owner->reader);
}

static void leave(struct lookup *lookup)
{
    if (!lookup->answered && lookup->unknown == 0)
        answer_write(lookup);
    for (size_t i = 0; !lookup->answered && i < lookup->count; i++) {
        struct slot *slot = &lookup->slots[i];
        if (slot->borrowed)
            slot->row = arena_copy(&lookup->arena, slot->row);
        slot->borrowed = false;
    }
    memory_leave(lookup->owner->reader);
}

static void check_size(struct lookup *lookup)
{
    if (lookup->held_bytes > MAX_ANSWER_BYTES)
        answer_fail(lookup, &answer_too_large);
}

void steps_advance(struct lookup *lookup, usec_t now)
{
    enter(lookup, now);
    check_size(lookup);
    for (enum step step; !is_waiting(lookup) && (step = next_step(lookup)) != STEP_DONE;) {
        steps[step](lookup);
        check_size(lookup);
    }
    leave(lookup);
}

/* Answers a lookup whose step under way can no longer be waited for, or need not be. */
static void cut_short(struct lookup *lookup, usec_t now, bool late)
{
    enter(lookup, now);
    for (size_t i = 0; i < lookup->count; i++) {
        struct slot *slot = &lookup->slots[i];
        if (slot->step == STEP_FILL && !slot->failed)
            slot_know_stored(lookup, slot);
        else if (store_is_away(lookup))
            slot_try_stale(lookup, slot);
    }
    check_size(lookup);
    if (late && lookup->unknown)
        fail_for_store(lookup);
    leave(lookup);
}

static bool wait_is_over(const struct lookup *lookup, usec_t now)
{
    const struct parked *parked = lookup->parked;
    const struct slot *slot = parked->awaited;
    return now >= parked->retry_at ||
           (slot && slot->step == STEP_WAIT && !slot->failed &&
            slot->ticket != memory_ticket(memory_of(lookup), slot->hash));
}

void steps_review(struct lookup *lookup, usec_t now)
{
    struct parked *parked = lookup->parked;
    if (lookup->answered)
        return;
    if (now >= parked->deadline) {
        cut_short(lookup, now, true);
    } else if (parked->busy) {
        if (!parked->tried_stale && store_state_of(lookup) != STORE_UP) {
            parked->tried_stale = true;
            cut_short(lookup, now, false);
        }
    } else if (store_state_of(lookup) == STORE_DOWN && parked->tried_stale) {
        return;
    } else if (wait_is_over(lookup, now)) {
        parked->tried_stale = store_state_of(lookup) == STORE_DOWN;
        end_wait(lookup);
        steps_advance(lookup, now);
    } else {
        parking_hurry(lookup, now);
    }
}
