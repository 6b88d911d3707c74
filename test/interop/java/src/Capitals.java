import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TransactionAbortableException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Copies the topic "input" to "output" in capitals, exactly once, as a member of the group
 * "transform". It leaves when its input is closed. The arguments are the bootstrap servers, a
 * transactional id and the group protocol.
 */
final class Capitals {
  private static final Duration POLL = Duration.ofMillis(100);

  private Capitals() {}

  public static void main(String[] args) {
    Thread input = new Thread(Capitals::awaitEndOfInput);
    input.setDaemon(true);
    input.start();
    Map<String, Object> reading =
        Map.of(
            "bootstrap.servers", args[0],
            "group.id", "transform",
            "group.protocol", args[2],
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false);
    Map<String, Object> writing = Map.of("bootstrap.servers", args[0], "transactional.id", args[1]);
    try (Consumer<String, String> consumer =
            new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
        Producer<String, String> producer =
            new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer())) {
      producer.initTransactions();
      consumer.subscribe(List.of("input"));
      while (input.isAlive()) {
        ConsumerRecords<String, String> records = consumer.poll(POLL);
        if (!records.isEmpty()) {
          copy(records, consumer, producer);
        }
      }
    }
  }

  private static void copy(
      ConsumerRecords<String, String> records,
      Consumer<String, String> consumer,
      Producer<String, String> producer) {
    producer.beginTransaction();
    try {
      for (ConsumerRecord<String, String> record : records) {
        String value = record.value().toUpperCase(Locale.ROOT);
        producer.send(new ProducerRecord<>("output", record.key(), value));
      }
      producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
      producer.commitTransaction();
    } catch (CommitFailedException | TransactionAbortableException e) {
      producer.abortTransaction();
      for (TopicPartition partition : records.partitions()) {
        consumer.seek(partition, records.records(partition).get(0).offset());
      }
    }
  }

  private static void awaitEndOfInput() {
    try {
      System.in.readAllBytes();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
