/* The Redis tier as a loop sees it: a pipelined connection to each primary, which reads, leases and
 * fills many keys at a time. Everything is called on the loop's thread and never blocks. */
#pragma once

#include "dimserve/base/loop.h"
#include "dimserve/cache/entry.h"
#include "dimserve/cache/tracker.h"

struct client;
struct redisReply;
struct remote;

struct remote_key {
    struct str key;
    /* To lease: the first bytes of an entry to replace, or NULL data.
     * To fill: the value, empty for a miss. */
    struct str value;
    usec_t read_at;    /* to fill: by the wall clock */
    usec_t expires_in; /* to fill: 0 or less only gives the lease up */
};

/* remote.c's own: the keys of a call that go in one command. */
struct remote_part {
    struct remote_call *call;
    size_t first;
    size_t count;
    uint64_t mark; /* of the server that it was sent to */
    unsigned redirects;
};

/* One step for some keys of a table. The keys are needed until it is done. */
struct remote_call {
    const struct remote_key *keys;
    size_t count;
    uint64_t fingerprint;

    /* For each key that Redis answered. The entry's bytes last only for the callback. */
    void (*on_entry)(struct remote_call *call, size_t index, const struct entry *entry);
    void (*on_lease)(struct remote_call *call, size_t index, bool won);
    /* Once, on a later turn of the loop, whether or not Redis answered. */
    void (*on_done)(struct remote_call *call);
    bool refused; /* by then: for some keys Redis gave no answer, an error, or had no room */

    /* remote.c's own. The lease outlasts the call that took it, for the fill that follows. */
    struct remote *remote;
    void (*write)(const struct remote_part *part);
    void (*take)(const struct remote_part *part, const struct redisReply *reply);
    uint32_t lease;
    struct remote_part *parts;
    struct remote_part only_part;
    size_t unanswered;
};

struct remote *remote_new(const struct settings *settings, struct tracker *tracker,
                          struct loop *loop);
/* With no call outstanding. */
void remote_free(struct remote *remote);

/* Whether a call can be sent now. Begins to connect, if that is due. */
MUST_CHECK bool remote_ready(struct remote *remote, usec_t now);

/* Each of these follows remote_ready in the same turn. */
void remote_read(struct remote *remote, struct remote_call *call);
/* Puts a token under each key that is absent or holds what is to be replaced. */
void remote_lease(struct remote *remote, struct remote_call *call);
/* Replaces the tokens of this call's last remote_lease, where they are still there. */
void remote_fill(struct remote *remote, struct remote_call *call);

/* Takes and gives up a lease on a blocking client, to see that Redis allows it. */
MUST_CHECK bool remote_try(struct client *client, const char *prefix, struct error *error);
