/* Versions. A write's is above every one in the table, so the last change wins whichever instance
 * made the one before, and whatever its clock said. It is also no less than the time, in
 * microseconds, which orders it after an insert that was given up but is still on its way.
 *
 * Parts never change, so each is searched for its highest version only once. */
#include <stdlib.h>

#include "clickhouse.h"

/* Names of parts that were merged away pile up. Past this, all are forgotten. */
#define MAX_PARTS_BYTES (8 * KIB)

static struct ch_history *history_of(struct ch_store *self, const struct table *table)
{
    struct buf name = {0};
    ch_add_relation(&name, table);
    struct ch_history *history = self->histories;
    while (history && strcmp(history->name, buf_text(&name)) != 0)
        history = history->next;
    if (!history) {
        history = xmalloc(sizeof *history);
        *history = (struct ch_history){self->histories, xstrdup(buf_text(&name)), xstrdup("")};
        self->histories = history;
    }
    buf_free(&name);
    return history;
}

struct ch_history *ch_catch_up(struct ch_call *call, const struct table *table)
{
    struct ch_history *history = history_of(call->self, table);
    if (strcmp(history->identity, table->identity) != 0) {
        free(history->identity);
        history->identity = xstrdup(table->identity);
        history->shape.len = 0;
        history->parts.len = 0;
    }
    if (history->parts.len > MAX_PARTS_BYTES)
        history->parts.len = 0;
    buf_printf(&call->sql,
               "SELECT _part, max(" CH_VERSION ") FROM %s WHERE _part NOT IN (''%s) GROUP BY _part",
               history->name, buf_text(&history->parts));
    struct ch_texts parts;
    if (!ch_select_texts(call, 2, &parts))
        return NULL;
    uint64_t highest = (uint64_t)clock_wall();
    for (size_t i = 0; i < parts.rows; i++) {
        uint64_t version = strtoull(parts.cells[2 * i + 1], NULL, 10);
        highest = version > highest ? version : highest;
        buf_add_text(&history->parts, ", ");
        ch_add_string(&history->parts, str_of(parts.cells[2 * i]));
    }
    if (highest > history->version)
        history->version = highest;
    return history;
}

void ch_free_histories(struct ch_store *self)
{
    while (self->histories) {
        struct ch_history *history = self->histories;
        self->histories = history->next;
        buf_free(&history->parts);
        buf_free(&history->shape);
        free(history->identity);
        free(history->name);
        free(history);
    }
}
