import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * As the user "shop", copies one record from "in" to "out" in a transaction, with each client on
 * another mechanism. Then it prints what it sees and what it is refused. The arguments are the
 * bootstrap servers, the CA's file and the password.
 */
final class Secured {
  private static final String SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule";
  private static final String PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule";

  private Secured() {}

  public static void main(String[] args) throws ExecutionException, InterruptedException {
    Map<String, Object> reading = config(args, "SCRAM-SHA-512", args[2]);
    reading.putAll(
        Map.of("group.id", "java", "auto.offset.reset", "earliest", "enable.auto.commit", false));
    Map<String, Object> writing = config(args, "SCRAM-SHA-256", args[2]);
    writing.put("transactional.id", "java");
    try (Consumer<String, String> consumer =
            new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
        Producer<String, String> producer =
            new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer())) {
      consumer.subscribe(List.of("in"));
      producer.initTransactions();
      ConsumerRecords<String, String> records = consumer.poll(Duration.ofMinutes(1));
      producer.beginTransaction();
      producer.send(new ProducerRecord<>("out", records.iterator().next().value() + " by Java"));
      producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
      producer.commitTransaction();
    }
    try (Admin admin = Admin.create(config(args, "PLAIN", args[2]))) {
      System.out.println(admin.listTopics().names().get().stream().sorted().toList());
      printRefusal(admin.deleteTopics(List.of("in")).all());
      printRefusal(admin.listConsumerGroupOffsets("private").all());
    }
    try (Admin admin = Admin.create(config(args, "SCRAM-SHA-512", "the wrong password"))) {
      printRefusal(admin.listTopics().names());
    }
  }

  private static Map<String, Object> config(String[] args, String mechanism, String password) {
    String module = mechanism.equals("PLAIN") ? PLAIN : SCRAM;
    String login = "%s required username=\"shop\" password=\"%s\";".formatted(module, password);
    return new HashMap<>(
        Map.of(
            "bootstrap.servers", args[0],
            "security.protocol", "SASL_SSL",
            "ssl.truststore.type", "PEM",
            "ssl.truststore.location", args[1],
            "sasl.mechanism", mechanism,
            "sasl.jaas.config", login));
  }

  private static void printRefusal(Future<?> outcome) throws InterruptedException {
    try {
      System.out.println("allowed: " + outcome.get());
    } catch (ExecutionException e) {
      System.out.println(e.getCause().getClass().getSimpleName());
    }
  }
}
