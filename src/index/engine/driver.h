/* What each kind of search engine supplies. A driver moves documents (document.h) and does not
 * know what they mean. */
#pragma once

#include <jansson.h>

#include "dimserve/index/engine.h"

struct engine {
    const struct engine_driver *driver;
    struct table *table;
    struct column_list columns;
    char *fields[MAX_CONDITIONS]; /* one for each of `columns` */
    char *shape;                  /* of the table and the columns, as the note has it */

    /* From the driver's `open`. */
    struct web *web;
    const char *address;
    const char *name; /* needs no escaping */
};

struct query {
    json_t *terms; /* an object: the fields that must hold exactly these strings */
    json_t *after; /* a value of ORDER_FIELD, or NULL */
    size_t limit;
    json_t *hits; /* the outcome: documents in order, with at least their ids and KEY_FIELD */
};

/* A document is an object of strings, with its id under ID_FIELD. One with nothing else stands for
 * a deletion. */
struct engine_driver {
    const char *kind;
    unsigned default_port;
    size_t max_queries; /* in one `search` */

    bool (*open)(struct engine *engine, const char *url, struct error *error);
    void (*close)(struct engine *engine);

    /* Adds to the object `found`, by id, the latest version of those that exist, visible or not.
     * Fails with ERROR_NOT_FOUND only where the engine says that there is no such index, and with
     * ERROR_OVERLOADED as `put` does. */
    bool (*get)(struct engine *engine, const json_t *ids, json_t *found, deadline_t deadline,
                struct error *error);
    /* In order. Fails with ERROR_OVERLOADED where the engine asks to be tried again. */
    bool (*put)(struct engine *engine, const json_t *documents, bool visible, deadline_t deadline,
                struct error *error);
    /* Makes all earlier puts visible. */
    bool (*refresh)(struct engine *engine, deadline_t deadline, struct error *error);
    /* Deletes, visibly, the documents that have ORDER_FIELD. */
    bool (*clear)(struct engine *engine, deadline_t deadline, struct error *error);
    /* Answers each query from the documents that have ORDER_FIELD, and says in the same round trip
     * whether any document at all has the `witness` terms. */
    bool (*search)(struct engine *engine, struct query *queries, size_t count, json_t *witness,
                   bool *witnessed, deadline_t deadline, struct error *error);

    bool (*create)(struct engine *engine, deadline_t deadline, struct error *error);
    /* Whether a visible document is neither the note nor has ORDER_FIELD. */
    bool (*find_foreign)(struct engine *engine, bool *found, deadline_t deadline,
                         struct error *error);
    /* Makes an index that exists take the fields. NULL where there is nothing to do. */
    bool (*adopt)(struct engine *engine, deadline_t deadline, struct error *error);
};

extern const struct engine_driver opensearch_driver;
extern const struct engine_driver elasticsearch_driver;
extern const struct engine_driver solr_driver;
