#include "admin.h"

#include "dimserve/lookup/evict.h"
#include "query.h"

static void reply_evicted(struct request *request, size_t count)
{
    reply_json(request, MHD_HTTP_OK, json_pack("{s:I}", "evicted", (json_int_t)count));
}

void admin_evict_all(struct request *request)
{
    size_t evicted = 0;
    /* Whoever sends conditions does not mean to empty the whole cache. */
    if (request->target.argument_count)
        error_set(&request->error, ERROR_BAD_REQUEST,
                  "conditions need a table: /admin/cache/TABLE?column=value");
    else if (evict_all(request->http->site->service, &evicted, &request->error))
        reply_evicted(request, evicted);
}

void admin_evict_in_table(struct request *request)
{
    struct service *service = request->http->site->service;
    struct table *table = request->table;
    struct error *error = &request->error;
    struct typed_conditions typed = {0};
    for (size_t i = 0; i < request->target.argument_count; i++)
        if (!typed_add_argument(&typed, table, &request->target.arguments[i], error))
            return;

    size_t evicted = 0;
    if (typed.count ? evict_where(service, table, typed.at, typed.count, &evicted, error)
                    : evict_table(service, table, &evicted, error))
        reply_evicted(request, evicted);
}
