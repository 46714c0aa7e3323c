import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileReader;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Runs Debezium's engine, and sends each event to its topic. Arguments: SETTINGS_FILE BROKER. */
public class DebeziumToKafka {
    public static void main(String[] arguments) throws Exception {
        var settings = new Properties();
        settings.load(new FileReader(arguments[0]));
        var kafka = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", arguments[1]),
                new StringSerializer(), new StringSerializer());

        DebeziumEngine.create(Json.class)
                .using(settings)
                .using((success, message, error) -> end(message))
                .notifying((events, committer) -> {
                    for (ChangeEvent<String, String> event : events) {
                        send(kafka, event);
                        committer.markProcessed(event);
                    }
                    committer.markBatchFinished();
                })
                .build()
                .run();
    }

    private static void send(Producer<String, String> kafka, ChangeEvent<String, String> event) {
        try {
            kafka.send(new ProducerRecord<>(event.destination(), event.key(), event.value())).get();
        } catch (Exception error) {
            end(error.toString());
        }
    }

    private static void end(String reason) {
        System.err.println(reason);
        Runtime.getRuntime().halt(1);
    }
}
