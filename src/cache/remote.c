#include "dimserve/cache/remote.h"

#include <stdlib.h>

#include "dimserve/base/metrics.h"
#include "dimserve/cache/keyspace.h"
#include "link.h"
#include "protocol.h"

/* Bounds how long one command keeps Redis from its other clients. */
#define KEYS_PER_COMMAND 500
#define KEPT_COMMAND_BYTES MIB

/* The scripts go whole with each EVAL. Redis caches them by their hash all the same, and there is
 * no NOSCRIPT to recover from.
 *
 * ARGV: the token, its life in ms, and optionally for each key the start of an entry to replace.
 * What is empty or no string is replaced too. Returns a 1 or a 0 for each key. */
static const char lease_script[] =
    "local won = {} "
    "for i, key in ipairs(KEYS) do "
    "won[i] = '1' "
    "if not redis.call('SET', key, ARGV[1], 'NX', 'PX', ARGV[2]) then "
    "local old, seen = redis.pcall('GET', key), ARGV[i + 2] or '' "
    "if type(old) ~= 'string' or old == '' or (seen ~= '' and old:sub(1, #seen) == seen) "
    "then redis.call('SET', key, ARGV[1], 'PX', ARGV[2]) else won[i] = '0' end "
    "end end "
    "return table.concat(won)";

/* ARGV: the token, then for each key an entry and its life in ms. The lease is given up where the
 * entry is empty or Redis has no room for it. Returns how many leases were gone, or -1 if it had
 * no room. */
static const char fill_script[] =
    "local held, gone, full = redis.call('MGET', unpack(KEYS)), 0, false "
    "for i, key in ipairs(KEYS) do "
    "if held[i] ~= ARGV[1] then gone = gone + 1 "
    "elseif ARGV[2 * i] == '' or redis.pcall('SET', key, ARGV[2 * i], 'PX', ARGV[2 * i + 1]).err "
    "then redis.call('DEL', key) full = full or ARGV[2 * i] ~= '' end "
    "end "
    "return full and -1 or gone";

struct remote {
    struct link *link;
    struct buf command;
    uint64_t owner;
    uint64_t leases;
    usec_t lease_life;
};

typedef void write_fn(struct remote_call *call, const struct remote_key *keys, size_t count);

static uint64_t seal_of(const struct remote_call *call)
{
    return entry_seal(call->fingerprint, link_server_id(call->remote->link));
}

static struct str lease_of(const struct remote_call *call)
{
    return (struct str){call->lease, sizeof call->lease};
}

static void on_reply(void *context, const redisReply *reply)
{
    struct remote_call *call = context;
    size_t count = size_min(call->count - call->answered, KEYS_PER_COMMAND);
    call->refused |= !reply;
    if (reply)
        call->take(call, reply, count);
    call->answered += count;
    if (call->answered == call->count)
        call->on_done(call);
}

static void send_call(struct remote *remote, struct remote_call *call, write_fn *write)
{
    call->remote = remote;
    call->answered = 0;
    call->refused = false;
    for (size_t sent = 0; sent < call->count; sent += KEYS_PER_COMMAND) {
        write(call, call->keys + sent, size_min(call->count - sent, KEYS_PER_COMMAND));
        link_send(remote->link, &remote->command, call);
    }
    if (remote->command.capacity > KEPT_COMMAND_BYTES)
        buf_free(&remote->command);
}

static void write_keys(struct buf *out, const struct remote_key *keys, size_t count)
{
    for (size_t i = 0; i < count; i++)
        protocol_word(out, keys[i].key);
}

/* Up to and including the token; `more` words follow. */
static void begin_script(struct remote_call *call, const char *script,
                         const struct remote_key *keys, size_t count, size_t more)
{
    struct buf *out = &call->remote->command;
    protocol_begin(out, 4 + count + more);
    protocol_word(out, STR("EVAL"));
    protocol_word(out, str_of(script));
    protocol_number(out, count);
    write_keys(out, keys, count);
    protocol_word(out, lease_of(call));
}

static void write_read(struct remote_call *call, const struct remote_key *keys, size_t count)
{
    struct buf *out = &call->remote->command;
    protocol_begin(out, 1 + count);
    protocol_word(out, STR("MGET"));
    write_keys(out, keys, count);
}

static void take_entries(struct remote_call *call, const redisReply *reply, size_t count)
{
    if (reply->type != REDIS_REPLY_ARRAY || reply->elements != count)
        return;
    uint64_t seal = seal_of(call);
    for (size_t i = 0; i < count; i++) {
        size_t index = call->answered + i;
        struct entry entry = entry_read(seal, call->keys[index].key, reply_str(reply->element[i]));
        call->on_entry(call, index, &entry);
    }
}

void remote_read(struct remote *remote, struct remote_call *call)
{
    call->take = take_entries;
    send_call(remote, call, write_read);
}

static void write_lease(struct remote_call *call, const struct remote_key *keys, size_t count)
{
    size_t replacing = count;
    while (replacing > 0 && keys[replacing - 1].value.len == 0)
        replacing--;
    struct buf *out = &call->remote->command;
    begin_script(call, lease_script, keys, count, 1 + replacing);
    protocol_number(out, (uint64_t)(call->remote->lease_life / MSEC));
    for (size_t i = 0; i < replacing; i++)
        protocol_word(out, keys[i].value);
}

static void take_leases(struct remote_call *call, const redisReply *reply, size_t count)
{
    struct str won = reply_str(reply);
    call->refused |= won.len != count;
    for (size_t i = 0; won.len == count && i < count; i++)
        call->on_lease(call, call->answered + i, won.data[i] == '1');
}

void remote_lease(struct remote *remote, struct remote_call *call)
{
    entry_write_lease(call->lease, remote->owner, remote->leases++);
    call->leased_from = link_server_id(remote->link);
    call->take = take_leases;
    send_call(remote, call, write_lease);
}

static void write_fill(struct remote_call *call, const struct remote_key *keys, size_t count)
{
    struct buf *out = &call->remote->command;
    /* On another server the token came from a snapshot, and a DEL of it may have been lost. */
    bool same_server = call->leased_from == link_server_id(call->remote->link);
    begin_script(call, fill_script, keys, count, 2 * count);
    for (const struct remote_key *key = keys; key < keys + count; key++) {
        if (key->expires_in > 0 && same_server) {
            protocol_begin_word(out, ENTRY_HEADER_LEN + key->value.len);
            entry_write(out, seal_of(call), key->key, key->value, key->read_at);
            protocol_end_word(out);
        } else {
            protocol_word(out, STR(""));
        }
        protocol_number(out, (uint64_t)(usec_max(key->expires_in + MSEC - 1, 0) / MSEC));
    }
}

static void take_fills(struct remote_call *call, const redisReply *reply, size_t count UNUSED)
{
    if (reply->type == REDIS_REPLY_INTEGER && reply->integer >= 0)
        metrics_count(COUNTER_FILLS_CANCELLED, (uint64_t)reply->integer);
    else
        call->refused = true;
}

void remote_fill(struct remote *remote, struct remote_call *call)
{
    call->take = take_fills;
    send_call(remote, call, write_fill);
}

struct remote *remote_new(const struct settings *settings, struct tracker *tracker,
                          struct loop *loop)
{
    struct remote *remote = xcalloc(1, sizeof *remote);
    remote->link = link_new(settings, tracker, loop, on_reply);
    remote->owner = random_u64();
    remote->lease_life = settings->deadline + 100 * MSEC;
    return remote;
}

void remote_free(struct remote *remote)
{
    link_free(remote->link);
    buf_free(&remote->command);
    free(remote);
}

bool remote_ready(struct remote *remote, usec_t now)
{
    return link_ready(remote->link, now);
}

bool remote_try(struct connection *connection, const char *prefix, struct error *error)
{
    char *name = xasprintf("%s" NOTE_MARK "check", prefix);
    struct str key = str_of(name);
    bool ok = connection_done(CONNECTION_CALL(connection, error, STR("EVAL"), str_of(lease_script),
                                              STR("1"), key, STR("token"), STR("1000"))) &&
              connection_done(CONNECTION_CALL(connection, error, STR("EVAL"), str_of(fill_script),
                                              STR("1"), key, STR("token"), STR(""), STR("0"))) &&
              connection_done(CONNECTION_CALL(connection, error, STR("GET"), key)) &&
              connection_done(CONNECTION_CALL(connection, error, STR("SCAN"), STR("0")));
    free(name);
    return ok;
}
