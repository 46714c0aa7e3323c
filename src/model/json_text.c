/* The text of a JSON column. YAJL judges it but does not rewrite it: its generator stops at 128
 * levels, and its parser turns an escaped lone surrogate into '?' or into invalid UTF-8. */
#include <stdlib.h>
#include <yajl/yajl_gen.h>
#include <yajl/yajl_parse.h>

#include "spelling.h"

static int enter(void *context)
{
    size_t *levels_left = context;
    return (*levels_left)-- > 0;
}

static int leave(void *context)
{
    size_t *levels_left = context;
    ++*levels_left;
    return 1;
}

static bool feed(yajl_handle parser, struct str text)
{
    return yajl_parse(parser, (const unsigned char *)text.data, text.len) == yajl_status_ok;
}

bool json_text_valid(struct str text, size_t max_depth)
{
    static const yajl_callbacks callbacks = {
        .yajl_start_map = enter,
        .yajl_end_map = leave,
        .yajl_start_array = enter,
        .yajl_end_array = leave,
    };
    /* YAJL takes these two for white space; JSON allows them nowhere. */
    if (text.len == 0 || memchr(text.data, '\v', text.len) || memchr(text.data, '\f', text.len))
        return false;

    yajl_handle parser = yajl_alloc(&callbacks, NULL, &max_depth);
    if (!parser)
        abort();
    yajl_config(parser, yajl_dont_validate_strings, 1);
    /* YAJL overlooks an unfinished string after the value unless a line break ends it. */
    bool valid = feed(parser, text) && feed(parser, STR("\n")) &&
                 yajl_complete_parse(parser) == yajl_status_ok;
    yajl_free(parser);
    return valid;
}

void json_text_compact(struct str text, struct buf *out)
{
    char *to = buf_reserve(out, text.len);
    bool in_string = false;
    for (size_t i = 0; i < text.len; i++) {
        char c = text.data[i];
        if (!in_string && (unsigned char)c <= ' ')
            continue;
        *to++ = c;
        if (c == '\\')
            *to++ = text.data[++i];
        else if (c == '"')
            in_string = !in_string;
    }
    out->len = (size_t)(to - out->data);
}

static void print_to_buf(void *out, const char *text, size_t len)
{
    buf_add(out, text, len);
}

void json_text_quote(struct str text, struct buf *out)
{
    yajl_gen generator = yajl_gen_alloc(NULL);
    if (!generator)
        abort();
    yajl_gen_config(generator, yajl_gen_print_callback, print_to_buf, out);
    yajl_gen_string(generator, (const unsigned char *)text.data, text.len);
    yajl_gen_free(generator);
}
