import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.zip.CRC32;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Reads a topic from its start to its end. For each partition of each poll, it prints the
 * partition, the number of records, and the sum of each value's CRC-32 xor its offset. The
 * arguments are the bootstrap servers and the topic.
 */
final class Tally {
  private Tally() {}

  public static void main(String[] args) {
    Map<String, Object> config = Map.of("bootstrap.servers", args[0]);
    try (Consumer<byte[], byte[]> consumer =
        new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      List<TopicPartition> partitions =
          consumer.partitionsFor(args[1]).stream()
              .map(info -> new TopicPartition(info.topic(), info.partition()))
              .toList();
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
      while (partitions.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
        print(consumer.poll(Duration.ofMillis(100)));
      }
    }
  }

  private static void print(ConsumerRecords<byte[], byte[]> polled) {
    CRC32 crc = new CRC32();
    for (TopicPartition partition : polled.partitions()) {
      List<ConsumerRecord<byte[], byte[]>> records = polled.records(partition);
      long sum = 0;
      for (ConsumerRecord<byte[], byte[]> record : records) {
        crc.reset();
        crc.update(record.value());
        sum += crc.getValue() ^ record.offset();
      }
      System.out.println("tally " + partition.partition() + " " + records.size() + " " + sum);
    }
  }
}
