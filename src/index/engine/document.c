#include "document.h"

#include <nettle/sha2.h>
#include <unistr.h>

#include "order.h"

#define DIGEST_MARK '#'
#define MAX_ID_BYTES 128
#define MAX_VALUE_BYTES 256
/* Lucene takes 32,766 bytes in a term. */
#define MAX_ORDER_BYTES (16 * KIB)

static void add_digest(struct buf *out, struct str text)
{
    struct sha256_ctx hash;
    char digest[SHA256_DIGEST_SIZE];
    sha256_init(&hash);
    sha256_update(&hash, text.len, (const uint8_t *)text.data);
    sha256_digest(&hash, sizeof digest, (uint8_t *)digest);
    order_add_hex(out, (struct str){digest, sizeof digest});
}

static json_t *take_string(struct buf *text)
{
    json_t *string = json_stringn(buf_str(text).data, text->len);
    buf_free(text);
    return string;
}

static json_t *digest_of(struct str text)
{
    struct buf out = {0};
    buf_add_char(&out, DIGEST_MARK);
    add_digest(&out, text);
    return take_string(&out);
}

/* Whether it has only ASCII letters and digits, and these others. */
static bool is_plain(struct str text, const char *others)
{
    for (size_t i = 0; i < text.len; i++) {
        char c = text.data[i];
        bool letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
        if (!letter && !(c >= '0' && c <= '9') && !(c && strchr(others, c)))
            return false;
    }
    return true;
}

char *document_field(const struct column *column)
{
    if (is_plain(str_of(column->name), "_"))
        return xasprintf("col_%s_s", column->name);
    struct buf out = {0};
    buf_add_text(&out, "hex_");
    order_add_hex(&out, str_of(column->name));
    buf_add(&out, "_s", sizeof "_s");
    return out.data;
}

static void describe_name(struct buf *out, const char *name)
{
    buf_add_text(out, name ? name : "");
    buf_add_char(out, '\0');
}

static void describe_columns(struct buf *out, const struct table *table,
                             const struct column_list *columns)
{
    for (size_t i = 0; i < columns->count; i++) {
        describe_name(out, table->columns[columns->at[i]].name);
        describe_name(out, type_name(table->columns[columns->at[i]].type));
    }
    describe_name(out, NULL);
}

char *document_shape(const struct table *table, const struct column_list *columns)
{
    struct buf facts = {0};
    describe_name(&facts, table->schema);
    describe_name(&facts, table->relation);
    describe_name(&facts, table->identity);
    describe_columns(&facts, table, &table->key);
    describe_columns(&facts, table, columns);
    struct buf out = {0};
    add_digest(&out, buf_str(&facts));
    buf_add_char(&out, '\0');
    buf_free(&facts);
    return out.data;
}

static bool is_own_id(struct str key)
{
    return key.len > 0 && key.len <= MAX_ID_BYTES && is_plain(key, "_-.:@%");
}

json_t *document_id(struct str key)
{
    return is_own_id(key) ? json_stringn(key.data, key.len) : digest_of(key);
}

json_t *document_order(const struct table *table, struct str key)
{
    struct buf out = {0};
    order_write(&out, table, key);
    if (out.len > MAX_ORDER_BYTES) {
        out.len = MAX_ORDER_BYTES;
        add_digest(&out, key);
    }
    return take_string(&out);
}

json_t *document_value(struct str value)
{
    bool literal = value.len > 0 && value.len <= MAX_VALUE_BYTES && value.data[0] != DIGEST_MARK &&
                   !u8_check((const uint8_t *)value.data, value.len);
    for (size_t i = 0; literal && i < value.len; i++)
        literal = (unsigned char)value.data[i] >= ' ';
    return literal ? json_stringn(value.data, value.len) : digest_of(value);
}

json_t *document_of(const struct engine *engine, const struct index_entry *entry)
{
    json_t *document = json_pack("{so}", ID_FIELD, document_id(entry->key));
    if (!entry->values)
        return document;
    json_object_set_new(document, ORDER_FIELD, document_order(engine->table, entry->key));
    if (entry->key.len > 0 && !is_own_id(entry->key))
        json_object_set_new(document, KEY_FIELD, json_stringn(entry->key.data, entry->key.len));
    for (size_t i = 0; i < engine->columns.count; i++)
        if (entry->values[i].data)
            json_object_set_new(document, engine->fields[i], document_value(entry->values[i]));
    return document;
}

struct str document_text(const json_t *document, const char *field)
{
    const json_t *text = json_object_get(document, field);
    if (!json_is_string(text))
        return STR("");
    return (struct str){json_string_value(text), json_string_length(text)};
}

struct str document_key(const json_t *document)
{
    struct str id = document_text(document, ID_FIELD);
    return id.data[0] == DIGEST_MARK ? document_text(document, KEY_FIELD) : id;
}

static bool agree_in(const json_t *a, const json_t *b, const char *field)
{
    return str_equal(document_text(a, field), document_text(b, field));
}

bool document_equal(const struct engine *engine, const json_t *a, const json_t *b)
{
    for (size_t i = 0; i < engine->columns.count; i++)
        if (!agree_in(a, b, engine->fields[i]))
            return false;
    return agree_in(a, b, ORDER_FIELD) && agree_in(a, b, KEY_FIELD);
}
