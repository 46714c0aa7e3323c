/* A loop's pipelined connection to Redis. It connects when it is needed, sends all of one turn's
 * commands in one write, and treats a server that falls silent as dead. */
#pragma once

#include "dimserve/base/buf.h"
#include "dimserve/base/loop.h"
#include "dimserve/cache/connection.h"
#include "dimserve/cache/tracker.h"

struct link;

/* On a later turn of the loop, in the order sent. The reply is NULL if the connection was lost. */
typedef void link_reply_fn(void *context, const redisReply *reply);

struct link *link_new(const struct settings *settings, struct tracker *tracker, struct loop *loop,
                      link_reply_fn *on_reply);
void link_free(struct link *link);

/* Whether commands can be sent now, to the server that the tracker watches. */
MUST_CHECK bool link_ready(struct link *link, usec_t now);
uint64_t link_server_id(const struct link *link);
/* After link_ready, in the same turn. Empties `command`. */
void link_send(struct link *link, struct buf *command, void *context);
