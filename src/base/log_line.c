#include "log_line.h"

#include <stdlib.h>
#include <time.h>

#include "dimserve/base/clock.h"

/* ASCII, since some readers end a line at U+0085 or U+2028 too. */
#define DUMP_FLAGS (JSON_COMPACT | JSON_ENCODE_ANY | JSON_ENSURE_ASCII)

static char *time_now(void)
{
    usec_t now = clock_wall();
    struct tm parts;
    char date[sizeof "2000-01-01T00:00:00"] = "";
    (void)strftime(date, sizeof date, "%FT%T", gmtime_r(&(time_t){now / SECOND}, &parts));
    return xasprintf("%s.%03dZ", date, (int)(now % SECOND / MSEC));
}

static int add_dumped(const char *bytes, size_t len, void *out)
{
    buf_add(out, bytes, len);
    return 0;
}

static void add_escaped(struct buf *out, const char *message)
{
    for (const char *c = message; *c; c++) {
        if (*c == '\n')
            buf_add_text(out, "\\n");
        else if ((unsigned char)*c < ' ' || *c == '\x7f')
            buf_printf(out, "\\x%02x", (unsigned)*c);
        else
            buf_add_char(out, *c);
    }
}

static void add_text(struct buf *out, const char *time, const char *level, const char *message,
                     json_t *fields)
{
    buf_printf(out, "%s %-5s ", time, level);
    add_escaped(out, message);
    for (void *at = json_object_iter(fields); at; at = json_object_iter_next(fields, at)) {
        buf_printf(out, " %s=", json_object_iter_key(at));
        json_dump_callback(json_object_iter_value(at), add_dumped, out, DUMP_FLAGS);
    }
}

static void add_json(struct buf *out, const char *time, const char *level, const char *message,
                     json_t *fields)
{
    json_t *line = json_pack("{s:s, s:s, s:s}", "time", time, "level", level, "message", message);
    if (fields)
        json_object_update(line, fields);
    json_dump_callback(line, add_dumped, out, DUMP_FLAGS);
    json_decref(line);
}

void log_line_add(struct buf *out, bool json, const char *level, struct str message, json_t *fields)
{
    char *time = time_now();
    char *text = xstrndup(message.data, message.len);
    mend_utf8(text);
    (json ? add_json : add_text)(out, time, level, text, fields);
    buf_add_char(out, '\n');
    free(text);
    free(time);
}
