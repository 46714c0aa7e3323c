/* What went wrong, in words for the user. */
#pragma once

#include "dimserve/base/util.h"

/* X(kind, the code in an answer, HTTP status) */
#define ERROR_KINDS(X)                                                                             \
    X(ERROR_BAD_REQUEST, "bad_request", 400)                                                       \
    X(ERROR_UNKNOWN_COLUMN, "unknown_column", 400)                                                 \
    X(ERROR_INVALID_VALUE, "invalid_value", 400)                                                   \
    X(ERROR_SCAN_REFUSED, "scan_refused", 400)                                                     \
    X(ERROR_UNAUTHORIZED, "unauthorized", 401)                                                     \
    X(ERROR_FORBIDDEN, "forbidden", 403)                                                           \
    X(ERROR_UNKNOWN_TABLE, "unknown_table", 404)                                                   \
    X(ERROR_ROW_NOT_FOUND, "row_not_found", 404)                                                   \
    X(ERROR_NOT_FOUND, "not_found", 404)                                                           \
    X(ERROR_METHOD_NOT_ALLOWED, "method_not_allowed", 405)                                         \
    X(ERROR_TOO_LARGE, "too_large", 413)                                                           \
    X(ERROR_UNREACHABLE, "unavailable", 503) /* no connection, or it broke */                      \
    X(ERROR_TIMEOUT, "unavailable", 503)     /* the deadline passed */                             \
    X(ERROR_OVERLOADED, "unavailable", 503)  /* one of our queues or budgets is full */            \
    X(ERROR_DENIED, "unavailable", 503)   /* a server refused our login: settings must change */   \
    X(ERROR_SETTINGS, "unavailable", 503) /* wrong usage or settings: exit status 2 */             \
    X(ERROR_FAILED, "unavailable", 503)   /* anything else */

enum error_kind {
    ERROR_NONE,
#define X(kind, code, status) kind,
    ERROR_KINDS(X)
#undef X
    ERROR_KIND_COUNT
};

/* The message is valid UTF-8 and never holds a password or token. */
struct error {
    enum error_kind kind;
    char message[512];
};

/* Arguments may point into the error's own message, to add context to it. */
PRINTF_LIKE(3, 4)
void error_set(struct error *error, enum error_kind kind, const char *format, ...);
/* error_set, as an expression that is false: `return fail(error, ...)`. */
#define fail(...) (error_set(__VA_ARGS__), false)

const char *error_code(enum error_kind kind);
unsigned error_status(enum error_kind kind);
