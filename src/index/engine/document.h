/* How entries are spelt in an engine; docs/search-engines.md shows it. Whatever an engine could
 * drop, cut short or refuse is replaced by its SHA-256. The suffixes _s (an exact string) and _t
 * (stored text of any length) are those of Solr's default schema. */
#pragma once

#include "driver.h"

#define ID_FIELD "id"
#define ORDER_FIELD "dimserve_order_s"
#define KEY_FIELD "key_t" /* only where the id is not the key */

/* No key has this id. */
#define NOTE_ID "#note"
#define SHAPE_FIELD "shape_s"
#define STATE_FIELD "state_s"
#define BOOKMARK_FIELD "bookmark_t"

/* Both from malloc. */
char *document_field(const struct column *column);
char *document_shape(const struct table *table, const struct column_list *columns);

/* Each returns a new reference. Ids and orders need no escaping inside quotes, and have no comma.
 */
json_t *document_id(struct str key);
json_t *document_order(const struct table *table, struct str key);
json_t *document_value(struct str value);
json_t *document_of(const struct engine *engine, const struct index_entry *entry);

static inline bool document_is_deletion(const json_t *document)
{
    return json_object_size(document) == 1;
}

/* Both borrow from the document. A field that it lacks is empty. */
struct str document_text(const json_t *document, const char *field);
struct str document_key(const json_t *document);
/* Whether they agree in all that an entry has. */
bool document_equal(const struct engine *engine, const json_t *a, const json_t *b);
