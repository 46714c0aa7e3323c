/* JSON over HTTP, as all the drivers speak it. */
#pragma once

#include "driver.h"

#define JSON_TYPE "application/json"

/* A driver's `open` and `close`. */
MUST_CHECK bool request_open(struct engine *engine, const char *url, struct error *error);
void request_close(struct engine *engine);

struct request {
    const char *method;
    const char *content_type; /* NULL: no body */
    struct buf target;
    struct buf body;
    unsigned status; /* of the reply; 0 where none came */
};

/* Sends it and frees its buffers. Returns the JSON object of a 2xx reply, or NULL. */
MUST_CHECK json_t *request_send(struct engine *engine, struct request *request, deadline_t deadline,
                                struct error *error);
/* Appends the value, on one line. */
void request_add_json(struct buf *out, const json_t *value);

/* Fails with the engine's own account of a problem, which may be NULL. The statuses that ask for
 * another try give ERROR_OVERLOADED. */
bool request_refused(const struct engine *engine, json_int_t status, const json_t *problem,
                     struct error *error);
/* Fails for a reply that lacks what a whole one has. */
bool request_incomplete(const struct engine *engine, struct error *error);

/* What lies at a path such as "hits.hits", or NULL. */
json_t *member_at(const json_t *object, const char *path);
