/* The thread that answers SIGHUP. A reload may wait for a store, and a SIGTERM must not wait for
 * that. The signal must be blocked in every thread. */
#pragma once

#include "dimserve/http/server.h"

struct reloader *reloader_start(struct server *server, struct service *service);
/* Lets a reload that is under way finish. Accepts NULL. */
void reloader_stop(struct reloader *reloader);
