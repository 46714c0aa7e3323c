/* The two forms of a line in the log. */
#pragma once

#include <jansson.h>

#include "dimserve/base/buf.h"

/* Appends one line, with its end, whatever bytes the message has. `fields` is an object or NULL. */
void log_line_add(struct buf *out, bool json, const char *level, struct str message,
                  json_t *fields);
