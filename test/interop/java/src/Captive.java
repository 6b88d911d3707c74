import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * For each line of its input: writes it to the topics, writes it to the first in a transaction,
 * reads both copies from that in a group, commits, and prints it. The arguments are the bootstrap
 * servers, a name for the group and the transactional id, and the topics.
 */
final class Captive {
  private Captive() {}

  public static void main(String[] args)
      throws ExecutionException, InterruptedException, IOException {
    Map<String, Object> plain = Map.of("bootstrap.servers", args[0]);
    Map<String, Object> named = new HashMap<>(plain);
    named.putAll(
        Map.of("group.id", args[1], "transactional.id", args[1], "auto.offset.reset", "earliest"));
    List<String> topics = List.of(args).subList(2, args.length);
    try (BufferedReader input =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Producer<String, String> producer = producer(plain);
        Producer<String, String> transactional = producer(named);
        Consumer<String, String> consumer =
            new KafkaConsumer<>(named, new StringDeserializer(), new StringDeserializer())) {
      transactional.initTransactions();
      consumer.subscribe(topics.subList(0, 1));
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        for (String topic : topics.subList(1, topics.size())) {
          producer.send(new ProducerRecord<>(topic, line)).get();
        }
        producer.send(new ProducerRecord<>(topics.get(0), line)).get();
        transactional.beginTransaction();
        transactional.send(new ProducerRecord<>(topics.get(0), line));
        transactional.commitTransaction();
        for (int copies = 0; copies < 2; ) {
          for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(100))) {
            copies += record.value().equals(line) ? 1 : 0;
          }
        }
        consumer.commitSync();
        System.out.println(line);
      }
    }
  }

  private static Producer<String, String> producer(Map<String, Object> config) {
    return new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
  }
}
