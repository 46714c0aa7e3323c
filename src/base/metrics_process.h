/* The process's own figures, under the names that Prometheus's client libraries give them. */
#pragma once

#include "dimserve/base/buf.h"

double process_cpu_seconds(void);
void process_write_gauges(struct buf *out);
