/* One Avatica request and its response, over HTTP. */
#pragma once

#include "avatica.pb-c.h"
#include "dimserve/base/arena.h"
#include "dimserve/store/web.h"

struct wire {
    struct web *web;
    struct arena arena; /* the responses, until its owner resets it */
    deadline_t deadline;
    struct error *error;
    bool kept_alive; /* the next request should find the last one's TCP connection */

    /* Of the last call. */
    bool may_have_repeated; /* that connection broke, and the request went out on another */
    bool forgotten;         /* it failed as the server no longer knows our Avatica connection */
    int code;               /* it failed with this error number of Phoenix's; else 0 */
    char state[6];          /* and this SQLSTATE; else "" */
};

/* `name` is the request's class without "Request". Returns the response, read as `expected`, or
 * NULL with the error set. */
void *wire_call(struct wire *wire, const char *name, const void *request,
                const ProtobufCMessageDescriptor *expected);
