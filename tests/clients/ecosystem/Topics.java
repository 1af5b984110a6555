import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** Prepares and examines topics: {@code Topics BROKERS COMMAND ARGUMENT...}. */
public final class Topics {
  private final Clients clients;

  private Topics(Clients clients) {
    this.clients = clients;
  }

  public static void main(String[] args) throws Exception {
    var topics = new Topics(new Clients(args[0]));
    String topic = args[2];
    switch (args[1]) {
      case "create" -> topics.create(topic, number(args[3]), Arrays.copyOfRange(args, 4, args.length));
      case "set" -> topics.set(topic, args[3], args[4]);
      case "fill" -> topics.fill(topic, number(args[3]), number(args[4]));
      case "commit" -> topics.commit(topic, args[3], number(args[4]));
      case "read" -> topics.read(topic);
      case "settings" -> topics.settings(topic);
      case "offsets" -> topics.offsets(topic, args[3]);
      default -> throw new IllegalArgumentException(args[1]);
    }
  }

  private static int number(String text) {
    return Integer.parseInt(text);
  }

  private void create(String topic, int partitions, String[] settings) throws Exception {
    var pairs = Arrays.stream(settings).map(setting -> setting.split("=", 2));
    var definition = new NewTopic(topic, Optional.of(partitions), Optional.empty());
    definition.configs(pairs.collect(Collectors.toMap(pair -> pair[0], pair -> pair[1])));
    try (var admin = clients.admin()) {
      admin.createTopics(List.of(definition)).all().get();
    }
  }

  private void set(String topic, String key, String value) throws Exception {
    var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
    var edit = new AlterConfigOp(new ConfigEntry(key, value), AlterConfigOp.OpType.SET);
    try (var admin = clients.admin()) {
      admin.incrementalAlterConfigs(Map.of(resource, List.of(edit))).all().get();
    }
  }

  /** Adds {@code count} records to each partition, and trims it to {@code start}. */
  private void fill(String topic, int start, int count) throws Exception {
    try (var producer = clients.producer();
        var admin = clients.admin()) {
      for (var info : producer.partitionsFor(topic)) {
        int partition = info.partition();
        var values = IntStream.range(0, count).mapToObj(Integer::toString);
        Clients.sendAll(
            producer, values.map(it -> new ProducerRecord<>(topic, partition, "k" + it, it)).toList());
        var trim = Map.of(new TopicPartition(topic, partition), RecordsToDelete.beforeOffset(start));
        admin.deleteRecords(trim).all().get();
      }
    }
  }

  private void commit(String topic, String group, int offset) throws Exception {
    try (var admin = clients.admin();
        var consumer = clients.reader(topic)) {
      var partitions = consumer.assignment().stream();
      var offsets = partitions.collect(Collectors.toMap(it -> it, it -> new OffsetAndMetadata(offset)));
      admin.alterConsumerGroupOffsets(group, offsets).all().get();
    }
  }

  /** Prints the partition, offset, time, key and value of each committed record. */
  private void read(String topic) {
    try (var consumer = clients.reader(topic)) {
      var ends = consumer.endOffsets(consumer.assignment());
      while (ends.keySet().stream().anyMatch(it -> consumer.position(it) < ends.get(it))) {
        for (var it : consumer.poll(Duration.ofSeconds(1))) {
          System.out.printf(
              "%d %d %d %s %s%n", it.partition(), it.offset(), it.timestamp(), it.key(), it.value());
        }
      }
    }
  }

  private void settings(String topic) throws Exception {
    var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
    try (var admin = clients.admin()) {
      var config = admin.describeConfigs(List.of(resource)).all().get().get(resource);
      config.entries().forEach(entry -> System.out.println(entry.name() + "=" + entry.value()));
    }
  }

  /** Prints each partition in which the group has an offset, and that offset. */
  private void offsets(String topic, String group) throws Exception {
    try (var admin = clients.admin()) {
      var offsets = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
      for (var entry : offsets.entrySet()) {
        if (entry.getKey().topic().equals(topic)) {
          System.out.println(entry.getKey().partition() + " " + entry.getValue().offset());
        }
      }
    }
  }
}
