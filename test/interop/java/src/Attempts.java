import java.io.IOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.Callable;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.DescribeTopicsOptions;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.Utils;

/**
 * Describes, writes and reads each topic, and prints what came of the three. The arguments are the
 * bootstrap servers, a file of client properties, a group and the topics.
 */
final class Attempts {
  private Attempts() {}

  public static void main(String[] args) throws IOException {
    Properties config = Utils.loadProps(args[1]);
    config.put("bootstrap.servers", args[0]);
    for (String topic : Arrays.copyOfRange(args, 3, args.length)) {
      System.out.printf(
          "%s: %s, %s, %s%n",
          topic,
          outcome(() -> describe(config, topic)),
          outcome(() -> write(config, topic)),
          outcome(() -> read(config, args[2], topic)));
    }
  }

  private static String describe(Properties config, String topic) throws Exception {
    try (Admin admin = Admin.create(config)) {
      DescribeTopicsOptions options = new DescribeTopicsOptions().includeAuthorizedOperations(true);
      return admin.describeTopics(List.of(topic), options).allTopicNames().get().get(topic)
          .authorizedOperations().stream().map(Enum::name).sorted().toList().toString();
    }
  }

  private static String write(Properties config, String topic) throws Exception {
    try (Producer<String, String> producer =
        new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
      producer.send(new ProducerRecord<>(topic, "attempt")).get();
      return "wrote";
    }
  }

  private static String read(Properties shared, String group, String topic) {
    Properties config = new Properties();
    config.putAll(shared);
    config.put("group.id", group);
    config.put("auto.offset.reset", "earliest");
    try (Consumer<String, String> consumer =
        new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(topic));
      return "read " + consumer.poll(Duration.ofMinutes(1)).iterator().next().value();
    }
  }

  private static String outcome(Callable<String> attempt) {
    try {
      return attempt.call();
    } catch (Exception e) {
      return (e.getCause() == null ? e : e.getCause()).getClass().getSimpleName();
    }
  }
}
