import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Prints each value of a topic's first partition, with the follower that it reads from or -1, until
 * it is killed. The arguments are the bootstrap servers, the topic and the consumer's rack.
 */
final class Tail {
  private Tail() {}

  public static void main(String[] args) {
    Map<String, Object> config =
        Map.of(
            "bootstrap.servers", args[0], "client.rack", args[2], "auto.offset.reset", "earliest");
    try (Consumer<String, String> consumer =
        new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.assign(List.of(new TopicPartition(args[1], 0)));
      while (true) {
        for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(100))) {
          System.out.println(record.value() + " " + follower(consumer));
        }
      }
    }
  }

  private static Object follower(Consumer<String, String> consumer) {
    for (var metric : consumer.metrics().values()) {
      if (metric.metricName().name().equals("preferred-read-replica")) {
        return metric.metricValue();
      }
    }
    return -1;
  }
}
