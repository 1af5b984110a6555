import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Makes the clients of one cluster. */
record Clients(String brokers) {
  Admin admin() {
    return Admin.create(Map.of("bootstrap.servers", brokers));
  }

  KafkaProducer<String, String> producer() {
    var text = new StringSerializer();
    return new KafkaProducer<>(Map.of("bootstrap.servers", brokers), text, text);
  }

  /** Reads all that is committed to a topic. An offset out of range is an error. */
  KafkaConsumer<String, String> reader(String topic) {
    Map<String, Object> config = new HashMap<>();
    config.put("bootstrap.servers", brokers);
    config.put("isolation.level", "read_committed");
    config.put("auto.offset.reset", "none");
    config.put("allow.auto.create.topics", false);
    var text = new StringDeserializer();
    var consumer = new KafkaConsumer<>(config, text, text);
    var partitions = consumer.partitionsFor(topic).stream();
    consumer.assign(partitions.map(it -> new TopicPartition(topic, it.partition())).toList());
    consumer.seekToBeginning(consumer.assignment());
    return consumer;
  }

  static void sendAll(
      KafkaProducer<String, String> producer, List<ProducerRecord<String, String>> records)
      throws ExecutionException, InterruptedException {
    for (var result : records.stream().map(producer::send).toList()) {
      result.get();
    }
  }
}
