import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListTransactionsOptions;
import org.apache.kafka.clients.admin.ProducerState;
import org.apache.kafka.clients.admin.TransactionListing;
import org.apache.kafka.clients.admin.TransactionState;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes transactions to the topic "epochs", and prints what the admin client sees of them. One
 * runs past its timeout, after which the same producer goes on. The argument is the bootstrap
 * servers.
 */
final class Epochs {
  private static final TopicPartition PARTITION = new TopicPartition("epochs", 0);

  private Epochs() {}

  public static void main(String[] args) throws ExecutionException, InterruptedException {
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", args[0]));
        Producer<String, String> steady = open(args[0], "steady", 60_000);
        Producer<String, String> slow = open(args[0], "slow", 3_000)) {
      for (String value : List.of("first", "second")) {
        steady.beginTransaction();
        send(steady, value);
        System.out.println("open: " + openTransactions(admin));
        steady.commitTransaction();
        var described = admin.describeTransactions(List.of("steady")).description("steady").get();
        System.out.println("epoch " + described.producerEpoch());
      }

      slow.beginTransaction();
      send(slow, "too slow");
      while (!openTransactions(admin).isEmpty()) {
        Thread.sleep(100);
      }
      try {
        send(slow, "too late");
      } catch (ExecutionException e) {
        System.out.println(e.getCause().getClass().getSimpleName());
        slow.abortTransaction();
      }
      slow.beginTransaction();
      send(slow, "in time");
      slow.commitTransaction();
    }
  }

  private static Producer<String, String> open(String bootstrap, String id, int timeoutMs) {
    Map<String, Object> config =
        Map.of(
            "bootstrap.servers", bootstrap,
            "transactional.id", id,
            "transaction.timeout.ms", timeoutMs);
    Producer<String, String> producer =
        new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
    producer.initTransactions();
    return producer;
  }

  private static void send(Producer<String, String> producer, String value)
      throws ExecutionException, InterruptedException {
    producer.send(new ProducerRecord<>(PARTITION.topic(), value)).get();
  }

  /** Finds the ids that hold up the topic, with the calls that Flink's POOLING sink relies on. */
  private static List<String> openTransactions(Admin admin)
      throws ExecutionException, InterruptedException {
    List<ProducerState> producers =
        admin.describeProducers(List.of(PARTITION)).all().get().get(PARTITION).activeProducers();
    ListTransactionsOptions filter =
        new ListTransactionsOptions()
            .filterProducerIds(producers.stream().map(ProducerState::producerId).toList())
            .filterStates(List.of(TransactionState.ONGOING));
    return admin.listTransactions(filter).all().get().stream()
        .map(TransactionListing::transactionalId)
        .toList();
  }
}
