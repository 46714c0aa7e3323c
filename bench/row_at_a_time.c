/* The usual hand-written consumer: for each Maxwell event one upsert, which commits, and one DEL.
 * It is as fast as that design allows: in C, with a prepared statement, and with its offsets
 * committed in the background. */

#include <err.h>
#include <hiredis.h>
#include <jansson.h>
#include <libpq-fe.h>
#include <librdkafka/rdkafka.h>
#include <stdlib.h>

#define MAX_COLUMNS 16

static rd_kafka_t *subscribe(const char *brokers, const char *topic, const char *group)
{
    const char *const properties[][2] = {
        {"bootstrap.servers", brokers},        {"group.id", group},
        {"auto.offset.reset", "earliest"},     {"auto.commit.interval.ms", "50"},
        {"enable.auto.offset.store", "false"},
    };
    char problem[256];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    for (size_t i = 0; i < sizeof properties / sizeof *properties; i++)
        if (rd_kafka_conf_set(conf, properties[i][0], properties[i][1], problem, sizeof problem))
            errx(1, "%s", problem);
    rd_kafka_t *consumer = rd_kafka_new(RD_KAFKA_CONSUMER, conf, problem, sizeof problem);
    if (!consumer)
        errx(1, "%s", problem);

    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(topics, topic, RD_KAFKA_PARTITION_UA);
    if (rd_kafka_poll_set_consumer(consumer) || rd_kafka_subscribe(consumer, topics))
        errx(1, "cannot subscribe to %s", topic);
    rd_kafka_topic_partition_list_destroy(topics);
    return consumer;
}

static void expect_done(PGconn *database, PGresult *result)
{
    if (PQresultStatus(result) != PGRES_COMMAND_OK)
        errx(1, "%s", PQerrorMessage(database));
    PQclear(result);
}

/* The row's members are in the order of the statement's parameters. */
static void upsert(PGconn *database, json_t *row)
{
    char spelled[MAX_COLUMNS][32] = {0};
    const char *values[MAX_COLUMNS];
    int count = 0;
    for (void *at = json_object_iter(row); at && count < MAX_COLUMNS;
         at = json_object_iter_next(row, at), count++) {
        json_t *value = json_object_iter_value(at);
        if (!json_is_string(value))
            json_dumpb(value, spelled[count], sizeof *spelled - 1, JSON_ENCODE_ANY);
        values[count] = json_is_string(value) ? json_string_value(value) : spelled[count];
    }
    expect_done(database, PQexecPrepared(database, "upsert", count, values, NULL, NULL, 0));
}

static void evict(redisContext *redis, const char *prefix, json_t *row)
{
    void *reply =
        redisCommand(redis, "DEL %s%lld", prefix, json_integer_value(json_object_get(row, "id")));
    if (!reply)
        errx(1, "%s", redis->errstr);
    freeReplyObject(reply);
}

int main(int argc, char **argv)
{
    if (argc != 9)
        errx(2, "usage: row-at-a-time BROKERS TOPIC GROUP DATABASE UPSERT REDIS PORT KEY_PREFIX");
    PGconn *database = PQconnectdb(argv[4]);
    expect_done(database, PQprepare(database, "upsert", argv[5], 0, NULL));
    redisContext *redis = redisConnect(argv[6], (int)strtol(argv[7], NULL, 10));
    if (!redis || redis->err)
        errx(1, "cannot connect to Redis");
    rd_kafka_t *consumer = subscribe(argv[1], argv[2], argv[3]);
    warnx("subscribed");

    for (;;) {
        rd_kafka_message_t *message = rd_kafka_consumer_poll(consumer, -1);
        if (!message)
            continue;
        if (message->err)
            errx(1, "%s", rd_kafka_message_errstr(message));
        json_t *event = json_loadb(message->payload, message->len, 0, NULL);
        upsert(database, json_object_get(event, "data"));
        evict(redis, argv[8], json_object_get(event, "data"));
        rd_kafka_offset_store(message->rkt, message->partition, message->offset);
        json_decref(event);
        rd_kafka_message_destroy(message);
    }
}
