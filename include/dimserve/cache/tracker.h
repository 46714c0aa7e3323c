/* The thread that watches Redis: whether it answers, which server it is, and which keys change. It
 * drops each changed key from memory. Safe from any thread; the getters do no I/O. */
#pragma once

#include <netdb.h>

#include "dimserve/cache/evictor.h"

struct tracker;

/* Makes the first attempt to connect before it returns. NULL only with ERROR_DENIED. */
MUST_CHECK struct tracker *tracker_start(const struct settings *settings, struct memory *memory,
                                         struct evictor *evictor, struct error *error);
void tracker_stop(struct tracker *tracker);

/* Memory entries read at `since` or later have had all their reports, if it is not yet `until`. */
struct watch {
    usec_t since;
    usec_t until;
};

struct watch tracker_watch(const struct tracker *tracker);
/* Every change before this moment has been reported. */
usec_t tracker_reported_until(const struct tracker *tracker);
/* Whether Redis has answered a heartbeat lately. */
bool tracker_alive(const struct tracker *tracker, usec_t now);
uint64_t tracker_server_id(const struct tracker *tracker);
/* The numeric address that last worked: loops connect to this, since resolving a name blocks. */
void tracker_address(struct tracker *tracker, char address[NI_MAXHOST]);
/* Why Redis is away or does not report; ERROR_NONE if all is well. */
void tracker_why(struct tracker *tracker, struct error *why);
