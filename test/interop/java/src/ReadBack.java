import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Writes one record to each topic with zstd's highest level, and then prints all of the topic's
 * values in hex. The arguments are the bootstrap servers and the topics.
 */
final class ReadBack {
  private ReadBack() {}

  public static void main(String[] args) throws ExecutionException, InterruptedException {
    Map<String, Object> reading = Map.of("bootstrap.servers", args[0]);
    Map<String, Object> writing =
        Map.of(
            "bootstrap.servers", args[0], "compression.type", "zstd", "compression.zstd.level", 22);
    try (Producer<byte[], byte[]> producer =
            new KafkaProducer<>(writing, new ByteArraySerializer(), new ByteArraySerializer());
        Consumer<byte[], byte[]> consumer =
            new KafkaConsumer<>(
                reading, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      for (String topic : List.of(args).subList(1, args.length)) {
        long last = producer.send(new ProducerRecord<>(topic, new byte[100])).get().offset();
        TopicPartition partition = new TopicPartition(topic, 0);
        consumer.assign(List.of(partition));
        consumer.seek(partition, 0);
        while (consumer.position(partition) <= last) {
          for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(100))) {
            byte[] value = record.value() == null ? new byte[0] : record.value();
            System.out.println(topic + " " + HexFormat.of().formatHex(value));
          }
        }
      }
    }
  }
}
