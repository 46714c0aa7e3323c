/* Lines on standard error, as text or JSON. Control characters in a message are escaped, so users'
 * text cannot forge a line. Safe from any thread. */
#pragma once

#include <jansson.h>

#include "dimserve/base/util.h"

/* Between these two, lines are written by a thread of their own, and are dropped and counted when
 * it falls behind: a blocked standard error never blocks a loop. Otherwise they go out at once.
 * Meanwhile, what anyone prints to `stderr` becomes warnings. Call both with no other thread. */
void log_start(void);
void log_stop(void);
/* For a command with output of its own: log_info writes nothing. Before any thread starts. */
void log_quiet(void);
/* Whether each line is a JSON object from now on. */
void log_set_json(bool json);

PRINTF_LIKE(1, 2) void log_info(const char *format, ...);
PRINTF_LIKE(1, 2) void log_warn(const char *format, ...);
PRINTF_LIKE(1, 2) void log_error(const char *format, ...);
/* Takes `fields`, an object. Its members join a JSON line's, or follow the text as name=value. */
void log_warn_fields(const char *message, json_t *fields);
/* Why a command failed: "dimserve: MESSAGE", or an error line if the log is JSON. */
void log_failure(const char *message);
