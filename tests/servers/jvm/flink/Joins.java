import com.fasterxml.jackson.databind.JsonNode;
import dimserve.flink.BatchLookup;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.LocalDate;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.TextLineInputFormat;
import org.apache.flink.streaming.api.datastream.AsyncDataStream;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.util.ExceptionUtils;

/** The tests' jobs. Each writes JSON lines to `results` in its folder, or else why to `failure`. */
final class Joins {
    /** The results are those of the last statement. */
    static Object startSql(JsonNode order) {
        StreamTableEnvironment tables = StreamTableEnvironment.create(FlinkDoor.environment(1));
        TableResult result = null;
        for (JsonNode statement : order.get("statements")) {
            result = tables.executeSql(statement.asText());
        }
        keep(order, result.collect(), Joins::toJson);
        return null;
    }

    /** Each line of each file that comes into `input` is a key in JSON. */
    static Object startBatching(JsonNode order) throws Exception {
        var input = new org.apache.flink.core.fs.Path(order.get("folder").asText(), "input");
        var source = FileSource.forRecordStreamFormat(new TextLineInputFormat(), input)
                .monitorContinuously(Duration.ofMillis(50)).build();
        var keys = FlinkDoor.environment(1).fromSource(source, WatermarkStrategy.noWatermarks(), "keys");
        var rows = AsyncDataStream.orderedWait(keys, new RowOfKey(order), 0, TimeUnit.SECONDS,
                BatchLookup.CAPACITY);
        keep(order, rows.executeAndCollect(), row -> row);
        return null;
    }

    static final class RowOfKey extends BatchLookup<String, String> {
        private final boolean dropMisses;

        RowOfKey(JsonNode order) {
            super(URI.create(order.get("url").asText()), order.get("token").textValue(),
                    Duration.ofMillis(order.get("patience_ms").asLong()));
            dropMisses = order.get("drop_misses").asBoolean();
        }

        /** A member named "day" becomes a LocalDate, as a job would have it. */
        @Override
        @SuppressWarnings("unchecked")
        protected Object key(String line) {
            try {
                Object key = FlinkDoor.JSON.readValue(line, Object.class);
                if (key instanceof Map) {
                    ((Map<String, Object>) key).computeIfPresent("day", (name, day) -> LocalDate.parse((String) day));
                }
                return key;
            } catch (IOException failure) {
                throw new UncheckedIOException(failure);
            }
        }

        @Override
        protected String join(String line, JsonNode row) {
            return row == null && dropMisses ? null : String.valueOf(row);
        }
    }

    private static String toJson(Row row) {
        Map<String, Object> fields = new LinkedHashMap<>();
        row.getFieldNames(true).forEach(name -> fields.put(name, row.getField(name)));
        try {
            return FlinkDoor.JSON.writeValueAsString(fields);
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }

    private static <T> void keep(JsonNode order, Iterator<T> results, Function<T, String> spell) {
        Path folder = Path.of(order.get("folder").asText());
        new Thread(() -> {
            try (var out = Files.newBufferedWriter(folder.resolve("results"))) {
                try {
                    while (results.hasNext()) {
                        out.write(spell.apply(results.next()) + "\n");
                        out.flush();
                    }
                } catch (RuntimeException failure) {
                    Path draft = Files.writeString(folder.resolve("draft"), ExceptionUtils.stringifyException(failure));
                    Files.move(draft, folder.resolve("failure"));
                }
            } catch (IOException failure) {
                throw new UncheckedIOException(failure);
            }
        }).start();
    }
}
