#include "wire.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "dimserve/base/limits.h"

#define REQUESTS "org.apache.calcite.avatica.proto.Requests$"
#define RESPONSES "org.apache.calcite.avatica.proto.Responses$"
/* A response has each value twice, and a binary one also in base64. */
#define MAX_RESPONSE_BYTES (4 * MAX_ANSWER_BYTES)
#define AVATICA_NO_CONNECTION 1
#define PHOENIX_CONNECTION_CLOSED 1111

static void *allocate(void *arena, size_t size)
{
    return arena_alloc(arena, size);
}

static void release(UNUSED void *arena, UNUSED void *memory)
{
}

static void *unpack(struct wire *wire, const ProtobufCMessageDescriptor *type, const void *bytes,
                    size_t len)
{
    ProtobufCAllocator allocator = {allocate, release, &wire->arena};
    return protobuf_c_message_unpack(type, &allocator, len, bytes);
}

static ProtobufCBinaryData pack(struct wire *wire, const void *message)
{
    uint8_t *bytes = arena_alloc(&wire->arena, protobuf_c_message_get_packed_size(message));
    return (ProtobufCBinaryData){protobuf_c_message_pack(message, bytes), bytes};
}

/* Phoenix's own number and state are only in the text: "ERROR 1012 (42M03): Table undefined". */
static const char *find_code(struct wire *wire, const char *text)
{
    for (const char *at = text; (at = strstr(at, "ERROR ")); at++) {
        char *end;
        long code = strtol(at + strlen("ERROR "), &end, 10);
        if (code > 0 && sscanf(end, " (%5[0-9A-Z])", wire->state) == 1) {
            wire->code = (int)code;
            return at;
        }
    }
    return text;
}

static void explain(struct wire *wire, const Avatica__Failure *failure)
{
    const char *text = find_code(wire, failure->message);
    for (size_t i = 0; !wire->code && i < failure->n_traces; i++) {
        const char *found = find_code(wire, failure->traces[i]);
        text = wire->code ? found : text;
    }
    wire->forgotten =
        failure->code == AVATICA_NO_CONNECTION || wire->code == PHOENIX_CONNECTION_CLOSED;
    /* The message goes on to repeat itself for each exception that wraps it. */
    const char *cause = wire->code ? strstr(text, " -> ") : NULL;
    size_t len = size_min(strcspn(text, "\n"), cause ? (size_t)(cause - text) : SIZE_MAX);
    error_set(wire->error, strstr(text, "AccessDeniedException") ? ERROR_DENIED : ERROR_FAILED,
              "Phoenix: %.*s", (int)len, text);
}

static void *read_response(struct wire *wire, const struct web_reply *reply,
                           const ProtobufCMessageDescriptor *expected)
{
    Avatica__Envelope *envelope =
        unpack(wire, &avatica__envelope__descriptor, reply->body.data, reply->body.len);
    void *message = NULL;
    if (envelope && strcmp(envelope->class_name, RESPONSES "ErrorResponse") == 0) {
        message = unpack(wire, &avatica__failure__descriptor, envelope->message.data,
                         envelope->message.len);
        if (message) {
            explain(wire, message);
            return NULL;
        }
    } else if (envelope && reply->status == 200 &&
               str_starts_with(str_of(envelope->class_name), STR(RESPONSES))) {
        message = unpack(wire, expected, envelope->message.data, envelope->message.len);
    }
    if (!message)
        web_fail_foreign(wire->web, reply, "a Phoenix Query Server with PROTOBUF serialization",
                         wire->error);
    return message;
}

void *wire_call(struct wire *wire, const char *name, const void *request,
                const ProtobufCMessageDescriptor *expected)
{
    char class_name[sizeof REQUESTS + 32];
    snprintf(class_name, sizeof class_name, REQUESTS "%sRequest", name);
    Avatica__Envelope envelope = AVATICA__ENVELOPE__INIT;
    envelope.class_name = class_name;
    envelope.message = pack(wire, request);
    ProtobufCBinaryData body = pack(wire, &envelope);
    struct web_request post = {
        "POST", "/", "application/octet-stream", {(char *)body.data, body.len}, MAX_RESPONSE_BYTES};
    struct web_reply reply;
    bool ok = web_call(wire->web, &post, &reply, wire->deadline, wire->error);

    wire->may_have_repeated = wire->kept_alive && reply.new_connection;
    const char *connection = ok ? web_header(wire->web, "Connection") : "close";
    wire->kept_alive = !connection || strcasecmp(connection, "close") != 0;
    wire->forgotten = false;
    wire->code = 0;
    wire->state[0] = '\0';
    return ok ? read_response(wire, &reply, expected) : NULL;
}
