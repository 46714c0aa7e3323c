#include "index_work.h"

#include <stdlib.h>

#include "dimserve/base/log.h"
#include "dimserve/index/sync.h"

/* For each call to the store or the engine. */
#define PATIENCE (15 * SECOND)
#define KEYS_PER_PUT 5000
#define KEYS_PER_PAGE 1000
/* Up to so many columns, the lookups by every choice of them are evicted. */
#define MAX_COLUMNS_COMBINED 4

bool index_work_look(const struct index_work *work, bool search, enum index_state *state,
                     deadline_t deadline, struct error *error)
{
    struct index_note note = {0};
    struct arena arena = {0};
    bool ok =
        engine_read_note(work->engine, &note, deadline, error) &&
        (!search || note.state != INDEX_READY ||
         engine_search(work->engine, &(struct search){.limit = 1}, 1, &arena, deadline, error));
    *state = note.state;
    arena_free(&arena);
    buf_free(&note.bookmark);
    return ok;
}

/* Appends the cache key of the lookup by the columns whose bits are set, if a cache holds one. */
static bool write_search(struct buf *out, const struct index_work *work, const struct str *values,
                         unsigned chosen)
{
    struct condition room[MAX_CONDITIONS];
    struct conditions where = {room};
    for (size_t i = 0; i < work->index->columns.count; i++) {
        if (!(chosen >> i & 1))
            continue;
        if (!values[i].data)
            return false;
        conditions_insert(&where, (struct condition){work->index->columns.at[i], values[i]});
    }
    key_write_search(out, work->table, where);
    return out->len <= MAX_CACHE_KEY_BYTES && !conditions_cover_key(work->table, where);
}

/* Only now can a lookup find the entries; one that came earlier may have cached a miss. What Redis
 * misses is owed to it. */
static void evict_searches(const struct index_work *work, const struct index_entry *entries,
                           size_t count, struct arena *arena)
{
    size_t columns = work->index->columns.count;
    struct buf keys = {0};
    struct buf key = {0};
    for (size_t i = 0; i < count; i++) {
        for (unsigned chosen = 1; entries[i].values && chosen < 1U << columns;
             chosen = columns <= MAX_COLUMNS_COMBINED ? chosen + 1 : 2 * chosen + 1) {
            key.len = 0;
            if (!write_search(&key, work, entries[i].values, chosen))
                continue;
            struct str copy = arena_copy(arena, buf_str(&key));
            buf_add(&keys, &copy, sizeof copy);
        }
    }
    size_t evicted = 0;
    struct error owed;
    UNUSED bool told = evictor_keys(work->service->evictor, (const struct str *)keys.data,
                                    keys.len / sizeof(struct str), &evicted, &owed);
    buf_free(&key);
    buf_free(&keys);
}

static bool put_entries(const struct index_work *work, const struct index_entry *entries,
                        size_t count, struct arena *arena, struct error *error)
{
    if (!index_sync(work->engine, work->store, work->table, work->index, entries, count, true,
                    PATIENCE, error))
        return false;
    if (work->table->cached && count > 0)
        evict_searches(work, entries, count, arena);
    return true;
}

/* In the arena; NULL on failure. */
static struct index_entry *read_entries(const struct index_work *work, const struct str *keys,
                                        size_t count, struct arena *arena, struct error *error)
{
    struct index_entry *entries = arena_alloc(arena, count * sizeof *entries);
    return index_read_entries(work->store, work->table, work->index, keys, count, entries, arena,
                              clock_now() + PATIENCE, error)
               ? entries
               : NULL;
}

static int by_length_and_bytes(const void *first, const void *second)
{
    const struct str *a = first;
    const struct str *b = second;
    return a->len == b->len ? memcmp(a->data, b->data, a->len) : a->len < b->len ? -1 : 1;
}

/* Each key once. The caller frees the array. */
static struct str *unpack(struct str packed, size_t *count)
{
    struct buf all = {0};
    for (struct str key; packed.len; packed = str_skip(packed, sizeof key.len + key.len)) {
        memcpy(&key.len, packed.data, sizeof key.len);
        key.data = packed.data + sizeof key.len;
        buf_add(&all, &key, sizeof key);
    }
    struct str *keys = (struct str *)all.data;
    *count = 0;
    if (!keys)
        return NULL;
    qsort(keys, all.len / sizeof *keys, sizeof *keys, by_length_and_bytes);
    for (size_t i = 0; i < all.len / sizeof *keys; i++)
        if (*count == 0 || !str_equal(keys[*count - 1], keys[i]))
            keys[(*count)++] = keys[i];
    return keys;
}

bool index_work_keys(const struct index_work *work, struct str keys, struct error *error)
{
    size_t count;
    struct str *distinct = unpack(keys, &count);
    bool ok = true;
    for (size_t done = 0; ok && done < count; done += KEYS_PER_PUT) {
        struct arena arena = {0};
        size_t some = size_min(count - done, KEYS_PER_PUT);
        const struct index_entry *entries =
            read_entries(work, distinct + done, some, &arena, error);
        ok = entries && put_entries(work, entries, some, &arena, error);
        arena_free(&arena);
    }
    free(distinct);
    return ok;
}

void catch_up_reset(struct catch_up *catch_up)
{
    buf_free(&catch_up->last);
    *catch_up = (struct catch_up){0};
}

/* Lists the store's keys as engine_search lists the engine's. */
static bool list_rows(const struct index_work *work, struct search *page, bool *more,
                      struct arena *arena, struct error *error)
{
    struct table *table = table_of_keys(work->table);
    struct row *rows[KEYS_PER_PAGE];
    struct scan scan = {.limit = KEYS_PER_PAGE};
    struct buf key = {0};
    size_t found = 0;
    if (page->after.data && !key_parse(table, page->after, arena, &scan.after))
        scan.after = (struct conditions){0}; /* the key has changed its type: start again */
    bool ok = store_scan(work->store, table, &scan, rows, &found, clock_now() + PATIENCE, error);
    page->keys = arena_alloc(arena, KEYS_PER_PAGE * sizeof *page->keys);
    for (size_t i = 0; ok && i < found; i++) {
        key.len = 0;
        if (row_key(table, row_json(rows[i]), &key))
            page->keys[page->count++] = arena_copy(arena, buf_str(&key));
        row_unref(rows[i]);
    }
    *more = found == KEYS_PER_PAGE && page->count > 0;
    buf_free(&key);
    table_unref(table);
    return ok;
}

/* Surplus entries change no answer, so their deletion need not show at once. */
static bool mend(const struct index_work *work, const struct search *page,
                 struct catch_up *catch_up, struct arena *arena, struct error *error)
{
    struct index_entry *entries = read_entries(work, page->keys, page->count, arena, error);
    enum entry_standing standings[KEYS_PER_PAGE];
    if (!entries || !engine_compare(work->engine, entries, page->count, standings,
                                    clock_now() + PATIENCE, error))
        return false;
    size_t wrong = 0;
    for (size_t i = 0; i < page->count; i++)
        if (standings[i] != ENTRY_AGREES)
            entries[wrong++] = entries[i];
    catch_up->mended += wrong;
    if (catch_up->rows_done && page->count == page->limit)
        return index_sync(work->engine, work->store, work->table, work->index, entries, wrong,
                          false, PATIENCE, error);
    return put_entries(work, entries, wrong, arena, error);
}

/* An empty table's index is emptied at one stroke. The rows are then listed again, since one that
 * came just before that has lost its entry. */
static bool list_page(const struct index_work *work, const struct catch_up *catch_up,
                      struct search *page, bool *more, struct arena *arena, struct error *error)
{
    if (catch_up->rows_done) {
        bool ok = engine_search(work->engine, page, 1, arena, clock_now() + PATIENCE, error);
        *more = page->count == page->limit;
        return ok;
    }
    if (!list_rows(work, page, more, arena, error))
        return false;
    return page->count > 0 || catch_up->has_last ||
           (engine_clear(work->engine, clock_now() + PATIENCE, error) &&
            list_rows(work, page, more, arena, error));
}

bool index_work_catch_up(const struct index_work *work, struct catch_up *catch_up, bool *done,
                         struct error *error)
{
    struct arena arena = {0};
    struct search page = {.limit = KEYS_PER_PAGE};
    if (catch_up->has_last)
        page.after = buf_str(&catch_up->last);
    bool more = false;
    bool ok = list_page(work, catch_up, &page, &more, &arena, error) &&
              (page.count == 0 || mend(work, &page, catch_up, &arena, error));
    *done = ok && !more && catch_up->rows_done;
    if (ok) {
        catch_up->rows_done |= !more;
        catch_up->has_last = more;
        catch_up->last.len = 0;
        if (more)
            buf_add_str(&catch_up->last, page.keys[page.count - 1]);
    }
    if (*done && catch_up->mended)
        log_info("mended %zu entries of %s in %s", catch_up->mended, work->table->name,
                 engine_address(work->engine));
    arena_free(&arena);
    return ok;
}
