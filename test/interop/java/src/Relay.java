import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Creates the topic "relay", writes the lines of its input to it, and prints what the group "relay"
 * reads back. Each client has only the settings that it cannot do without. The argument is the
 * bootstrap servers.
 */
final class Relay {
  private static final String TOPIC = "relay";
  private static final Duration POLL = Duration.ofMillis(100);

  private Relay() {}

  public static void main(String[] args) throws ExecutionException, InterruptedException {
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
      NewTopic topic = new NewTopic(TOPIC, Optional.of(3), Optional.empty());
      admin.createTopics(List.of(topic)).all().get();
    }
    Map<String, Object> config = Map.of("bootstrap.servers", args[0], "group.id", TOPIC);
    try (Consumer<String, String> consumer =
        new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(TOPIC));
      // A new group starts at the end, so nothing may be written until it has found that.
      while (consumer.assignment().isEmpty()) {
        consumer.poll(POLL);
      }
      consumer.assignment().forEach(consumer::position);

      FutureTask<Integer> written = new FutureTask<>(() -> produce(args[0]));
      new Thread(written).start();
      int read = 0;
      while (!written.isDone() || read < written.get()) {
        for (ConsumerRecord<String, String> record : consumer.poll(POLL)) {
          System.out.println(record.value());
          read++;
        }
      }
      consumer.commitSync();
    }
  }

  private static int produce(String bootstrap)
      throws ExecutionException, InterruptedException, IOException {
    List<Future<RecordMetadata>> sends = new ArrayList<>();
    Map<String, Object> config = Map.of("bootstrap.servers", bootstrap);
    try (BufferedReader input =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Producer<String, String> producer =
            new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        sends.add(producer.send(new ProducerRecord<>(TOPIC, line, line)));
      }
    }
    for (Future<RecordMetadata> send : sends) {
      send.get();
    }
    return sends.size();
  }
}
