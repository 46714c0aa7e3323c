/* No value's spelling is the start of another's, so a key's values can simply follow each other. */
#include "order.h"

#include <nettle/base16.h>
#include <nettle/base64.h>
#include <stdlib.h>

#define BEFORE_DIGITS '.'
#define AFTER_DIGITS 'z'

void order_add_hex(struct buf *out, struct str bytes)
{
    size_t len = BASE16_ENCODE_LENGTH(bytes.len);
    base16_encode_update(buf_reserve(out, len), bytes.len, (const uint8_t *)bytes.data);
    out->len += len;
}

static void add_bytes(struct buf *out, struct str bytes)
{
    order_add_hex(out, bytes);
    buf_add_char(out, BEFORE_DIGITS);
}

static void add_binary(struct buf *out, struct str base64, struct arena *arena)
{
    struct base64_decode_ctx decoder;
    size_t len = BASE64_DECODE_LENGTH(base64.len);
    char *bytes = arena_alloc(arena, len);
    base64_decode_init(&decoder);
    if (!base64_decode_update(&decoder, &len, (uint8_t *)bytes, base64.len, base64.data))
        abort(); /* it is canonical */
    add_bytes(out, (struct str){bytes, len});
}

static void add_signed(struct buf *out, long number)
{
    buf_printf(out, "%08x", (uint32_t)number ^ 0x80000000U);
}

/* Its class, its power of ten, and its digits; the last two turned round where it is negative. */
static void add_number(struct buf *out, const char *text, struct arena *arena)
{
    bool negative = *text == '-';
    text += negative;
    if (*text == 'N' || *text == 'I') {
        buf_add_text(out, *text == 'N' ? "6" : negative ? "1" : "5");
        return;
    }
    size_t len = strcspn(text, "eE");
    long power = (long)strcspn(text, ".eE") + (text[len] ? strtol(text + len + 1, NULL, 10) : 0);
    char *digits = arena_alloc(arena, len);
    size_t count = 0;
    for (size_t i = 0; i < len; i++) {
        if (text[i] == '0' && count == 0)
            power--;
        else if (text[i] != '.')
            digits[count++] = (char)(negative ? '9' - text[i] + '0' : text[i]);
    }
    if (count == 0) {
        buf_add_char(out, '3');
        return;
    }
    buf_add_char(out, negative ? '2' : '4');
    add_signed(out, negative ? -power : power);
    buf_add(out, digits, count);
    buf_add_char(out, negative ? AFTER_DIGITS : BEFORE_DIGITS);
}

/* Only the year varies in width or runs backwards. */
static void add_moment(struct buf *out, const char *text)
{
    if (strstr(text, "infinity")) {
        buf_add_char(out, *text == '-' ? '1' : '3');
        return;
    }
    char *rest = NULL;
    long year = strtol(text, &rest, 10);
    buf_add_char(out, '2');
    add_signed(out, strstr(rest, " BC") ? -year : year);
    add_bytes(out, (struct str){rest, strcspn(rest, "Z ")});
}

static void add_value(struct buf *out, enum type type, struct str value, struct arena *arena)
{
    switch (type) {
    case TYPE_INTEGER:
    case TYPE_DECIMAL:
    case TYPE_FLOAT32:
    case TYPE_FLOAT64:
        add_number(out, arena_text(arena, value), arena);
        break;
    case TYPE_DATE:
    case TYPE_TIMESTAMP:
    case TYPE_TIMESTAMP_TZ:
        add_moment(out, arena_text(arena, value));
        break;
    case TYPE_BINARY:
        add_binary(out, value, arena);
        break;
    default:
        add_bytes(out, value);
    }
}

void order_write(struct buf *out, const struct table *table, struct str key)
{
    struct arena arena = {0};
    struct conditions values = {0};
    if (!key_parse(table, key, &arena, &values)) {
        buf_add_char(out, AFTER_DIGITS);
        add_bytes(out, key);
    }
    for (size_t part = 0; part < table->key.count; part++)
        for (size_t i = 0; i < values.count; i++)
            if (values.at[i].column == table->key.at[part])
                add_value(out, table->columns[values.at[i].column].type, values.at[i].value,
                          &arena);
    arena_free(&arena);
}
