#include "text.h"

#define QUOTED_BYTES 100

void write_quoted_excerpt(struct str text, struct buf *out)
{
    size_t len = size_min(text.len, QUOTED_BYTES);
    /* Back to the start of a character. */
    while (len > 0 && len < text.len && (text.data[len] & 0xC0) == 0x80)
        len--;
    buf_add_char(out, '"');
    for (size_t i = 0; i < len; i++) {
        if (text.data[i])
            buf_add_char(out, text.data[i]);
        else
            buf_add_text(out, "\\0");
    }
    buf_add_text(out, len < text.len ? "...\"" : "\"");
}
