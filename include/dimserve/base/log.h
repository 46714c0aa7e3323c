/* Lines on standard error. Control characters in a message are escaped, so users' text cannot
 * forge a line. Safe from any thread. */
#pragma once

#include "dimserve/base/util.h"

/* Between these two, lines are written by a thread of their own, and are dropped and counted when
 * it falls behind: a blocked standard error never blocks a loop. Otherwise they go out at once. */
void log_start(void);
void log_stop(void);
/* For a command with output of its own: log_info writes nothing. Before any thread starts. */
void log_quiet(void);

PRINTF_LIKE(1, 2) void log_info(const char *format, ...);
PRINTF_LIKE(1, 2) void log_warn(const char *format, ...);
PRINTF_LIKE(1, 2) void log_error(const char *format, ...);
