import com.fasterxml.jackson.databind.JsonNode;
import dimserve.flink.BatchLookup;
import java.net.URI;
import java.time.Duration;
import java.time.LocalDateTime;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.datastream.AsyncDataStream;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;

/** The benchmark's jobs: endless keys, each joined with all of its row in dim_user, and checked. */
final class Race {
    private static final LongAdder RIGHT = new LongAdder();
    private static final LongAdder WRONG = new LongAdder();
    private static final LocalDateTime CREATED = LocalDateTime.of(2024, 1, 2, 3, 4, 5);

    /** Joins in SQL if the order has a `definition` of the table, or else in batches from `url`. */
    static Object start(JsonNode order) throws Exception {
        StreamExecutionEnvironment env = FlinkDoor.environment(order.get("parallelism").asInt());
        env.getConfig().enableObjectReuse();
        long rows = order.get("rows").asLong();
        DataStream<Integer> keys = env.fromSequence(0, Long.MAX_VALUE / 2)
                .map(number -> (int) (1 + Long.remainderUnsigned(number * 0x9E3779B97F4A7C15L >>> 20, rows)));
        DataStream<Row> joined = order.has("definition")
                ? inSql(env, keys, order.get("definition").asText())
                : inBatches(keys, order.get("url").asText());
        joined.filter(Race::count).sinkTo(new DiscardingSink<>());
        env.executeAsync();
        return null;
    }

    static long recordsSoFar() {
        if (WRONG.sum() > 0) {
            throw new IllegalStateException(WRONG.sum() + " records were joined with the wrong row");
        }
        return RIGHT.sum();
    }

    private static DataStream<Row> inSql(StreamExecutionEnvironment env, DataStream<Integer> keys, String definition) {
        StreamTableEnvironment tables = StreamTableEnvironment.create(env);
        tables.executeSql(definition);
        tables.createTemporaryView("k", keys, Schema.newBuilder().columnByExpression("seen", "PROCTIME()").build());
        return tables.toDataStream(tables.sqlQuery("""
                SELECT k.f0, u.name, u.email, u.city, u.`level`, u.active, u.created
                FROM k LEFT JOIN dim_user FOR SYSTEM_TIME AS OF k.seen AS u ON u.id = k.f0"""));
    }

    private static DataStream<Row> inBatches(DataStream<Integer> keys, String url) {
        return AsyncDataStream.orderedWait(keys, new UserLookup(url), 0, TimeUnit.SECONDS, BatchLookup.CAPACITY)
                .returns(Types.ROW(Types.INT, Types.STRING, Types.STRING, Types.STRING, Types.INT, Types.BOOLEAN,
                        Types.LOCAL_DATE_TIME));
    }

    static final class UserLookup extends BatchLookup<Integer, Row> {
        UserLookup(String url) {
            super(URI.create(url), null, Duration.ofSeconds(10));
        }

        @Override
        protected Object key(Integer id) {
            return id;
        }

        @Override
        protected Row join(Integer id, JsonNode row) {
            return Row.of(id, row.get("name").asText(), row.get("email").asText(), row.get("city").asText(),
                    row.get("level").asInt(), row.get("active").asBoolean(),
                    LocalDateTime.parse(row.get("created").asText()));
        }
    }

    private static boolean count(Row row) {
        int id = row.getFieldAs(0);
        String name = row.getFieldAs(1);
        boolean right = name != null && Integer.parseInt(name, "user-".length(), name.length(), 10) == id
                && CREATED.equals(row.getField(6));
        (right ? RIGHT : WRONG).increment();
        return right;
    }
}
