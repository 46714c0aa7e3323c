/* A blocking HTTP client that keeps one connection to one server. One thread at a time. It follows
 * no redirect, takes no proxy from the environment and raises no signal. */
#pragma once

#include "dimserve/base/buf.h"
#include "dimserve/base/clock.h"
#include "dimserve/base/error.h"

struct web;

/* Does no I/O. NULL with ERROR_SETTINGS unless the URL is
 *
 *   SCHEME://[USER:PASSWORD@]HOST[:PORT][/NAME][?tls=true&ca=FILE&cert=FILE&key=FILE&auth=basic]
 *
 * where `auth` may also be `negotiate`. The scheme is only a label. */
MUST_CHECK struct web *web_new(const char *url, unsigned default_port, struct error *error);
/* Accepts NULL. */
void web_free(struct web *web);
/* SCHEME://HOST:PORT[/NAME], for logs. */
const char *web_address(const struct web *web);
/* NAME, unescaped; "" where the URL has none. */
const char *web_name(const struct web *web);

struct web_request {
    const char *method;       /* "GET", "POST", ... */
    const char *target;       /* the path and query, escaped already: "/", "/?a=b" */
    const char *content_type; /* or NULL */
    struct str body;          /* NULL data: none */
    size_t max_reply_bytes;   /* of the reply's body */
};

struct web_reply {
    unsigned status;     /* 0 where none came */
    struct str body;     /* with a NUL after it; valid until the next call */
    bool new_connection; /* the call did not use, or not only, the connection of the one before */
};

/* True for a whole reply of any status but 401 and 403, which are ERROR_DENIED. Otherwise fails
 * with ERROR_UNREACHABLE (no connection, or it broke), ERROR_TIMEOUT, ERROR_TOO_LARGE, ERROR_DENIED
 * (also for a certificate that either side does not accept) or ERROR_FAILED. `reply` is filled in
 * either way, with as much as came. A request that finds the kept connection closed is sent once
 * more on a new one, so it must be safe to repeat. */
MUST_CHECK bool web_call(struct web *web, const struct web_request *request,
                         struct web_reply *reply, deadline_t deadline, struct error *error);
/* Sets the error for a reply that is not in the protocol of `expected`, such as "a Phoenix Query
 * Server", and is false. It is ERROR_UNREACHABLE where a gateway could not reach the server. */
bool web_fail_foreign(const struct web *web, const struct web_reply *reply, const char *expected,
                      struct error *error);
/* A header of the last reply, whatever its letter case, or NULL. Valid until the next call of
 * either function. */
const char *web_header(struct web *web, const char *name);

/* Appends the text as one segment of a path or one value of a query. */
void web_escape(struct buf *out, struct str text);
