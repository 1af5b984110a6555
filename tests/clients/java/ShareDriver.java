import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ListShareGroupOffsetsSpec;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The `share` command that docs/testing.md describes. The group has the topic's name. */
final class ShareDriver {
  private ShareDriver() {}

  static void run(String broker, String topic) throws Exception {
    Map<String, Object> plain = Map.of("bootstrap.servers", broker);
    var text = new StringSerializer();
    try (var admin = Admin.create(plain); var producer = new KafkaProducer<>(plain, text, text)) {
      var earliest = new ConfigEntry("share.auto.offset.reset", "earliest");
      var group = new ConfigResource(ConfigResource.Type.GROUP, topic);
      var edit = new AlterConfigOp(earliest, AlterConfigOp.OpType.SET);
      admin.incrementalAlterConfigs(Map.of(group, List.of(edit))).all().get();
      for (String value : List.of("accept", "release", "reject", "renew")) {
        producer.send(new ProducerRecord<>(topic, value)).get();
      }
      consume(broker, topic, admin);
      awaitLag(admin, topic, 0);
      admin.alterShareGroupOffsets(topic, Map.of(new TopicPartition(topic, 0), 1L)).all().get();
      awaitLag(admin, topic, 3);
      admin.deleteShareGroupOffsets(topic, Set.of(topic)).all().get();
      admin.deleteShareGroups(List.of(topic)).all().get();
      System.out.println("deleted");
    }
  }

  /** Does to each record what its value says the first time, and accepts it the second. */
  private static void consume(String broker, String topic, Admin admin) throws Exception {
    Map<String, Object> config =
        Map.of("bootstrap.servers", broker, "group.id", topic, "share.acknowledgement.mode", "explicit");
    var text = new StringDeserializer();
    try (var consumer = new KafkaShareConsumer<>(config, text, text)) {
      consumer.subscribe(List.of(topic));
      Set<String> seen = new HashSet<>();
      for (int deliveries = 0; deliveries < 6; ) {
        for (var record : consumer.poll(Duration.ofMillis(200))) {
          String value = record.value();
          boolean isNew = seen.add(value);
          System.out.println(value + " " + record.deliveryCount().orElseThrow());
          var type = isNew ? AcknowledgeType.valueOf(value.toUpperCase()) : AcknowledgeType.ACCEPT;
          consumer.acknowledge(record, type);
          deliveries++;
        }
        for (var failure : consumer.commitSync().values()) {
          if (failure.isPresent()) {
            throw failure.get();
          }
        }
      }
      var described = admin.describeShareGroups(List.of(topic)).all().get().get(topic);
      System.out.println(described.groupState() + " " + described.members().size());
    }
  }

  private static void awaitLag(Admin admin, String topic, long lag)
      throws ExecutionException, InterruptedException {
    while (true) {
      var offsets = admin.listShareGroupOffsets(Map.of(topic, new ListShareGroupOffsetsSpec()));
      var found = offsets.all().get().get(topic).get(new TopicPartition(topic, 0));
      if (found != null && found.lag().equals(Optional.of(lag))) {
        System.out.println("lag " + lag);
        return;
      }
    }
  }
}
