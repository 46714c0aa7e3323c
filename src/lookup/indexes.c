/* The service's index keepers: one for each index in the settings. */
#include <stdio.h>
#include <stdlib.h>

#include "index_keeper.h"
#include "parts.h"

bool indexes_start(struct service *service, struct error *error)
{
    const struct settings *settings = service->settings;
    size_t count = 0;
    for (size_t i = 0; i < settings->table_count; i++)
        count += settings->tables[i].index_count;
    service->indexes = xcalloc(count, sizeof(struct index_keeper *));
    for (size_t i = 0; i < settings->table_count; i++)
        for (size_t j = 0; j < settings->tables[i].index_count; j++)
            service->indexes[service->index_count++] =
                index_keeper_start(service, &settings->tables[i], j);
    for (size_t i = 0; i < count; i++)
        if (!index_keeper_await_start(service->indexes[i], error))
            return false;
    return true;
}

void indexes_stop(struct service *service)
{
    for (size_t i = 0; i < service->index_count; i++)
        index_keeper_stop(service->indexes[i]);
    free(service->indexes);
}

struct index_keeper *indexes_keeper(const struct service *service, const struct table *table,
                                    const struct declared_index *index)
{
    for (size_t i = 0; i < service->index_count; i++)
        if (index_keeper_index(service->indexes[i], table) == index)
            return service->indexes[i];
    abort(); /* a table's indexes come from the same settings */
}

void indexes_report(struct service *service, struct table *table,
                    const struct declared_index *index, struct index_report *report)
{
    struct index_keeper *keeper = indexes_keeper(service, table, index);
    *report = (struct index_report){.engine = index->engine ? "unknown" : "store"};
    report->state = index_keeper_explain(keeper, &report->why);
    struct loan loan;
    if (!index->engine || !index_keeper_lend(keeper, table, &loan, &report->why))
        return;
    report->engine = engine_kind(loan.engine);
    (void)snprintf(report->name, sizeof report->name, "%s", engine_address(loan.engine));
    index_keeper_take_back(keeper, loan);
}

bool indexes_require(struct service *service, const struct table *table, struct error *error)
{
    for (size_t i = 0; i < table->declared_count; i++)
        if (!index_keeper_require(indexes_keeper(service, table, &table->declared[i]), error))
            return false;
    return true;
}

uint64_t indexes_mark(const struct service *service)
{
    return service->index_marks;
}

bool indexes_reached(struct service *service, uint64_t mark)
{
    for (size_t i = 0; i < service->index_count; i++)
        if (!index_keeper_reached(service->indexes[i], mark))
            return false;
    return true;
}

bool indexes_catching_up(struct service *service, const struct table *table)
{
    for (size_t i = 0; i < table->declared_count; i++)
        if (index_keeper_catching_up(indexes_keeper(service, table, &table->declared[i])))
            return true;
    return false;
}
