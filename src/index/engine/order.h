/* One string for a key, so that an engine which sorts strings sorts keys of any types. */
#pragma once

#include "dimserve/model/key.h"

/* Appends digits, lower-case letters and full stops, whose byte order is the keys' order. No two
 * keys get the same. Text that is no key of the table sorts last. */
void order_write(struct buf *out, const struct table *table, struct str key);
/* Appends two lower-case digits for each byte. */
void order_add_hex(struct buf *out, struct str bytes);
