import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Kafka's client and RocketMQ's on one topic. $KAFKA is the node's Kafka address. */
final class OneLog {
  private OneLog() {}

  static void bothWays(Stage stage) throws Exception {
    Stage.check(System.getenv("KAFKA") != null, "no Kafka listener is named");
    Map<String, Object> settings = Map.of("bootstrap.servers", System.getenv("KAFKA"));
    MessageQueue queue = stage.createTopic(2).get(1);
    String large = "compressed by RocketMQ ".repeat(500);
    Message message = new Message(stage.topic, "TagA", "order-1", Stage.bytes(large));
    message.putUserProperty("region", "east");
    stage.producer().send(message, queue);

    try (var producer =
        new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
      var record = new ProducerRecord<>(stage.topic, 1, "order-2", "from Kafka");
      record.headers().add("TAGS", Stage.bytes("TagB")).add("region", Stage.bytes("west"));
      Stage.equal(producer.send(record).get().offset(), 1L);
    }
    DefaultMQPushConsumer western = stage.consumer(stage.group, null);
    western.subscribe(stage.topic, MessageSelector.bySql("region = 'west'"));
    Inbox inbox = Inbox.of(western);
    inbox.expect("from Kafka");
    MessageExt read = inbox.await("from Kafka");
    Stage.equal(
        List.of(read.getTags(), read.getKeys(), read.getQueueId(), read.getQueueOffset()),
        List.of("TagB", "order-2", 1, 1L));

    List<ConsumerRecord<String, String>> records = new ArrayList<>();
    try (var consumer =
        new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
      var partition = new TopicPartition(stage.topic, 1);
      consumer.assign(List.of(partition));
      consumer.seek(partition, 0);
      Stage.await(
          "Kafka's consumer",
          () -> {
            consumer.poll(Duration.ofMillis(100)).forEach(records::add);
            return !records.isEmpty();
          });
    }
    var first = records.get(0);
    Stage.equal(
        List.of(first.key(), first.value(), header(first, "TAGS"), header(first, "region")),
        List.of("order-1", large, "TagA", "east"));
  }

  private static String header(ConsumerRecord<?, ?> record, String name) {
    return new String(record.headers().lastHeader(name).value(), StandardCharsets.UTF_8);
  }
}
