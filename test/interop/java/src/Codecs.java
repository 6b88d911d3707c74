import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * For each codec, aborts one transaction and commits another in the topic "codecs". Then it prints
 * the committed records between two times. The arguments are the bootstrap servers, the time of the
 * first record, and those two times.
 */
final class Codecs {
  private static final TopicPartition PARTITION = new TopicPartition("codecs", 0);

  private Codecs() {}

  public static void main(String[] args) {
    long timeMs = Long.parseLong(args[1]);
    for (String codec : List.of("gzip", "snappy", "lz4", "zstd")) {
      produce(args[0], codec, timeMs);
      timeMs += 1000;
    }
    print(args[0], Long.parseLong(args[2]), Long.parseLong(args[3]));
  }

  private static void produce(String bootstrap, String codec, long timeMs) {
    Map<String, Object> config =
        Map.of(
            "bootstrap.servers", bootstrap,
            "compression.type", codec,
            "transactional.id", "codecs",
            "linger.ms", 10_000);
    try (Producer<String, String> producer =
        new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
      producer.initTransactions();
      producer.beginTransaction();
      producer.send(new ProducerRecord<>(PARTITION.topic(), 0, timeMs, codec, "aborted"));
      producer.flush();
      producer.abortTransaction();

      producer.beginTransaction();
      for (int i = 0; i < 3; i++) {
        ProducerRecord<String, String> record =
            new ProducerRecord<>(PARTITION.topic(), 0, timeMs + i, codec, "value-" + i);
        record.headers().add("from", "java".getBytes(StandardCharsets.UTF_8));
        producer.send(record);
      }
      producer.commitTransaction();
    }
  }

  private static void print(String bootstrap, long fromMs, long lastMs) {
    Map<String, Object> config =
        Map.of("bootstrap.servers", bootstrap, "isolation.level", "read_committed");
    try (Consumer<String, String> consumer =
        new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.assign(List.of(PARTITION));
      long start = consumer.offsetsForTimes(Map.of(PARTITION, fromMs)).get(PARTITION).offset();
      consumer.seek(PARTITION, start);
      // Not up to the end offset: a commit may be acknowledged before readers can see it.
      long timeMs = fromMs;
      while (timeMs < lastMs) {
        for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(100))) {
          byte[] header = record.headers().lastHeader("from").value();
          String from = new String(header, StandardCharsets.UTF_8);
          timeMs = record.timestamp();
          System.out.println(timeMs + " " + record.key() + " " + record.value() + " from=" + from);
        }
      }
    }
  }
}
