/* Values that are bytes underneath: binary strings and UUIDs. */
#include <nettle/base16.h>
#include <nettle/base64.h>

#include "spelling.h"
#include "text.h"

#define UUID_DIGITS 32
#define UUID_LEN 36

enum value_outcome uuid_canonical(struct str text, struct buf *out)
{
    if (text.len > 2 && text.data[0] == '{' && text.data[text.len - 1] == '}')
        text = (struct str){text.data + 1, text.len - 2};

    char spelt[UUID_LEN];
    size_t len = 0;
    for (size_t digit = 0; digit < UUID_DIGITS; digit++) {
        /* As in PostgreSQL, a hyphen may follow any group of four. */
        if (digit > 0 && digit % 4 == 0)
            take_char(&text, '-');
        if (digit == 8 || digit == 12 || digit == 16 || digit == 20)
            spelt[len++] = '-';
        if (text.len == 0)
            return VALUE_INVALID;
        char c = ascii_lower(text.data[0]);
        if (!is_digit(c) && (c < 'a' || c > 'f'))
            return VALUE_INVALID;
        spelt[len++] = c;
        text = str_skip(text, 1);
    }
    if (text.len)
        return VALUE_INVALID;
    buf_add(out, spelt, len);
    return VALUE_OK;
}

void binary_write_base64(struct str bytes, struct buf *out)
{
    if (bytes.len == 0)
        return;
    size_t len = BASE64_ENCODE_RAW_LENGTH(bytes.len);
    base64_encode_raw(buf_reserve(out, len), bytes.len, (const uint8_t *)bytes.data);
    out->len += len;
}

static bool decode_hex(struct str text, struct buf *bytes)
{
    struct base16_decode_ctx decoder;
    base16_decode_init(&decoder);
    uint8_t *room = (uint8_t *)buf_reserve(bytes, BASE16_DECODE_LENGTH(text.len));
    return base16_decode_update(&decoder, &bytes->len, room, text.len, text.data) &&
           base16_decode_final(&decoder);
}

/* From the URL-safe alphabet, and from a + that a query turned into a space. */
static char standard_base64_digit(char c)
{
    if (c == '-' || c == ' ')
        return '+';
    if (c == '_')
        return '/';
    return c;
}

bool binary_read_base64(struct str text, struct buf *bytes)
{
    struct str digits = trim_end(text, '=');
    size_t padding = (4 - digits.len % 4) % 4;
    if (padding == 3 || text.len - digits.len > padding)
        return false;

    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    uint8_t *room = (uint8_t *)buf_reserve(bytes, digits.len + padding);
    for (size_t i = 0; i < digits.len + padding; i++) {
        char c = '=';
        if (i < digits.len)
            c = standard_base64_digit(digits.data[i]);
        int made = base64_decode_single(&decoder, room + bytes->len, c);
        if (made < 0)
            return false;
        bytes->len += (size_t)made;
    }
    /* The decoder passes over white space, which shows here as missing bytes. */
    return base64_decode_final(&decoder) && bytes->len == digits.len * 3 / 4;
}

enum value_outcome binary_canonical(struct str text, struct buf *out)
{
    struct buf bytes = {0};
    bool valid =
        take_word(&text, "\\x") ? decode_hex(text, &bytes) : binary_read_base64(text, &bytes);
    if (valid)
        binary_write_base64(buf_str(&bytes), out);
    buf_free(&bytes);
    return valid ? VALUE_OK : VALUE_INVALID;
}
