/* A thread that does one thing again and again, with a pause in between. */
#pragma once

#include "dimserve/base/clock.h"

/* The first tick is at once. */
struct ticker *ticker_start(const char *name, usec_t pause, void (*tick)(void *context),
                            void *context);
/* Waits for a tick that is under way. */
void ticker_stop(struct ticker *ticker);
