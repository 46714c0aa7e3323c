/* Linked over memory_report: what Redis reports as changed stays in memory. */
#include "dimserve/cache/memory.h"

void wrap_report(struct memory *memory, struct str key, usec_t now) __asm__("__wrap_memory_report");

void wrap_report(struct memory *memory UNUSED, struct str key UNUSED, usec_t now UNUSED)
{
}
