/* What dimserve keeps under a Redis key. Pure code.
 *
 *   ds1r <check: 16 hex> <time of the read, ms: 12 hex> <space> <a row's JSON or key>
 *   ds1m <check> <time> <space>                                   no such row
 *   ds1l <holder: 24 hex> <server: 8 hex>                         a lease
 *
 * The check is a hash of the rest, the key and a seal. The seal stands for the table's shape and
 * for this run and term of this Redis server, so that a row of another shape, or one that came back
 * from a snapshot, a replica or another node after it was evicted, reads as foreign. */
#pragma once

#include "dimserve/base/buf.h"
#include "dimserve/base/clock.h"

#define ENTRY_HEADER_LEN 33
#define ENTRY_LEASE_LEN 36
#define ENTRY_FOUND_MARK "ds1r"
#define ENTRY_MISS_MARK "ds1m"

enum entry_kind {
    ENTRY_ABSENT,
    ENTRY_FOREIGN, /* counts as absent, and is to be replaced */
    ENTRY_LEASE,
    ENTRY_VALUE,
};

struct entry {
    enum entry_kind kind;
    struct str value; /* ENTRY_VALUE: NULL data for a miss; ENTRY_FOREIGN: its first bytes */
    usec_t read_at;   /* ENTRY_VALUE: by the wall clock */
};

/* A server's mark is its id XOR its term. */
static inline uint64_t entry_seal(uint64_t table_fingerprint, uint64_t server_mark)
{
    return table_fingerprint ^ server_mark;
}

/* Appends ENTRY_HEADER_LEN bytes and then the value, which is empty for a miss. */
void entry_write(struct buf *out, uint64_t seal, struct str key, struct str value, usec_t read_at);
/* `stored` has NULL data for an absent key. The result points into it. */
struct entry entry_read(uint64_t seal, struct str key, struct str stored);
/* A token that no other lease has, given a random `owner` and a serial number. */
void entry_write_lease(char token[ENTRY_LEASE_LEN], uint64_t owner, uint32_t serial,
                       uint64_t server_mark);
