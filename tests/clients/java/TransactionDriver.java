import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The `transact` command that docs/testing.md describes. */
final class TransactionDriver {
  private TransactionDriver() {}

  static void run(String broker, String topic) {
    var partition = new TopicPartition(topic, 0);
    Map<String, Object> config =
        Map.of("bootstrap.servers", broker, "group.id", topic, "isolation.level", "read_committed");
    var text = new StringDeserializer();
    try (var consumer = new KafkaConsumer<>(config, text, text); var old = producer(broker, topic)) {
      long offset = 0;
      for (String value : List.of("committed", "aborted", "abandoned")) {
        old.beginTransaction();
        old.send(new ProducerRecord<>(topic, 0, null, value));
        old.sendOffsetsToTransaction(
            Map.of(partition, new OffsetAndMetadata(++offset)), consumer.groupMetadata());
        old.flush();
        switch (value) {
          case "committed" -> old.commitTransaction();
          case "aborted" -> old.abortTransaction();
          default -> { }
        }
      }
      try (var successor = producer(broker, topic)) {
        successor.beginTransaction();
        successor.send(new ProducerRecord<>(topic, 0, null, "last"));
        successor.commitTransaction();
      }
      try {
        old.commitTransaction();
      } catch (ProducerFencedException expected) {
        System.out.println("fenced");
      }
      System.out.println(consumer.committed(Set.of(partition)).get(partition).offset());
      consumer.assign(List.of(partition));
      consumer.seekToBeginning(List.of(partition));
      for (String value = ""; !value.equals("last"); ) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          value = record.value();
          System.out.println(value);
        }
      }
    }
  }

  private static KafkaProducer<String, String> producer(String broker, String id) {
    Map<String, Object> config = Map.of("bootstrap.servers", broker, "transactional.id", id);
    var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
    producer.initTransactions();
    return producer;
  }
}
