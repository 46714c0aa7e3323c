#include "dimserve/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistr.h>

static const struct {
    const char *code;
    unsigned status;
} kinds[ERROR_KIND_COUNT] = {
#define X(kind, code, status) [kind] = {code, status},
    ERROR_KINDS(X)
#undef X
};

void error_set(struct error *error, enum error_kind kind, const char *format, ...)
{
    char message[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    /* Messages quote users' bytes, and may be cut in the middle of a character. */
    size_t len = strlen(message);
    for (const uint8_t *bad = (const uint8_t *)message;
         (bad = u8_check(bad, len - (size_t)((const char *)bad - message)));)
        message[(const char *)bad - message] = '?';

    error->kind = kind;
    memcpy(error->message, message, len + 1);
}

const char *error_code(enum error_kind kind)
{
    return kinds[kind].code;
}

unsigned error_status(enum error_kind kind)
{
    return kinds[kind].status;
}
