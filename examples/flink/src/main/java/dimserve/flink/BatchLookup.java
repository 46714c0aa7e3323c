package dimserve.flink;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.cfg.JsonNodeFeature;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.ser.std.ToStringSerializer;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.temporal.Temporal;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.streaming.api.functions.async.ResultFuture;
import org.apache.flink.streaming.api.functions.async.RichAsyncFunction;

/**
 * Joins each record with a row from dimserve, asking for many keys in one request.
 *
 * <p>There is no timer: a request takes all the keys that came while the last one was under way. So
 * a quiet stream waits for nothing, and a busy one gets full batches. Nothing is cached here, since
 * no eviction could reach it.
 */
public abstract class BatchLookup<IN, OUT> extends RichAsyncFunction<IN, OUT> {
    private static final long serialVersionUID = 1;

    private static final int BATCH = 1000;
    /** For AsyncDataStream: room for one batch under way and one being gathered. */
    public static final int CAPACITY = 2 * BATCH;

    // Longer than dimserve's `deadline`, after which it answers 503 by itself.
    private static final Duration REQUEST_TIMEOUT = Duration.ofSeconds(10);
    private static final long FIRST_PAUSE_MS = 50;
    private static final long LONGEST_PAUSE_MS = 1000;

    // Decimals keep every digit, and dates and times go out in ISO 8601.
    private static final ObjectMapper JSON = JsonMapper.builder()
            .enable(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS)
            .disable(JsonNodeFeature.STRIP_TRAILING_BIGDECIMAL_ZEROES)
            .addModule(new SimpleModule().addSerializer(Temporal.class, ToStringSerializer.instance))
            .build();

    private final URI table;
    private final String token;
    private final Duration patience;

    private transient BlockingQueue<Waiting> waiting;
    private transient HttpClient client;
    private transient Thread sender;

    /**
     * @param table such as http://127.0.0.1:8080/dim/dim_user?_invalid=miss
     * @param token the read token, or null
     * @param patience how long to retry while dimserve is away or answers 503; then the job fails
     */
    protected BatchLookup(URI table, String token, Duration patience) {
        this.table = table;
        this.token = token;
        this.patience = patience;
    }

    /** The key's value, or a Map of column names to values. A null finds no row. */
    protected abstract Object key(IN record);

    /** What to emit, or null for nothing. The row is null if there is none. */
    protected abstract OUT join(IN record, JsonNode row);

    @Override
    public void open(OpenContext context) {
        waiting = new LinkedBlockingQueue<>();
        client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
        sender = new Thread(this::sendUntilClosed, "dimserve lookups");
        sender.setDaemon(true);
        sender.start();
    }

    @Override
    public void asyncInvoke(IN record, ResultFuture<OUT> result) {
        waiting.add(new Waiting(record, key(record), result));
    }

    @Override
    public void close() {
        if (sender != null) {
            sender.interrupt();
        }
    }

    private void sendUntilClosed() {
        while (true) {
            List<Waiting> batch = new ArrayList<>();
            try {
                batch.add(waiting.take());
                waiting.drainTo(batch, BATCH - 1);
                answer(batch);
            } catch (InterruptedException closed) {
                return;
            } catch (Throwable failure) {
                // Errors too: were this thread to die unheard, the job would wait for ever.
                batch.forEach(one -> one.result.completeExceptionally(failure));
            }
        }
    }

    private void answer(List<Waiting> batch) throws IOException, InterruptedException {
        Object[] keys = batch.stream().map(one -> one.key).toArray();
        JsonNode rows = JSON.readTree(post(JSON.writeValueAsBytes(keys)));
        for (int i = 0; i < batch.size(); i++) {
            Waiting one = batch.get(i);
            OUT joined = join(one.record, rows.required(i).isNull() ? null : rows.get(i));
            one.result.complete(joined == null ? List.of() : List.of(joined));
        }
    }

    private byte[] post(byte[] keys) throws IOException, InterruptedException {
        HttpRequest.Builder request = HttpRequest.newBuilder(table)
                .timeout(REQUEST_TIMEOUT)
                .POST(HttpRequest.BodyPublishers.ofByteArray(keys));
        if (token != null) {
            request.header("Authorization", "Bearer " + token);
        }
        long giveUpAt = System.nanoTime() + patience.toNanos();
        for (long pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
            try {
                return postOnce(request.build());
            } catch (IOException passing) {
                if (System.nanoTime() - giveUpAt > 0) {
                    throw new IOException("gave up on " + table + " after " + patience, passing);
                }
            }
            Thread.sleep(pause);
        }
    }

    /** An IOException is worth retrying; any other would only come again. */
    private byte[] postOnce(HttpRequest request) throws IOException, InterruptedException {
        HttpResponse<byte[]> response = client.send(request, HttpResponse.BodyHandlers.ofByteArray());
        int status = response.statusCode();
        if (status == 200) {
            return response.body();
        }
        String problem = table + " answered " + status + ": "
                + new String(response.body(), StandardCharsets.UTF_8);
        // 502 and 504 come from a load balancer, while an instance restarts.
        if (status >= 502 && status <= 504) {
            throw new IOException(problem);
        }
        throw new IllegalStateException(problem);
    }

    private final class Waiting {
        final IN record;
        final Object key;
        final ResultFuture<OUT> result;

        Waiting(IN record, Object key, ResultFuture<OUT> result) {
            this.record = record;
            this.key = key;
            this.result = result;
        }
    }
}
