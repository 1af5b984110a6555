import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.RoundRobinAssignor;
import org.apache.kafka.clients.consumer.StickyAssignor;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Drives the Java consumer as a member of a group, until its input ends. */
final class GroupDriver implements ConsumerRebalanceListener {
  /** How often a member sends a heartbeat and commits. */
  private static final int TICK_MS = 200;

  private static final Map<String, Class<?>> ASSIGNORS =
      Map.of(
          "range", RangeAssignor.class,
          "roundrobin", RoundRobinAssignor.class,
          "sticky", StickyAssignor.class,
          "cooperative-sticky", CooperativeStickyAssignor.class);

  private GroupDriver() {}

  static void run(String broker, String[] args) {
    Map<String, Object> config = new HashMap<>();
    config.put("bootstrap.servers", broker);
    config.put("group.id", args[1]);
    if (args[2].equals("uniform")) {
      // The broker assigns, and sets the timeouts.
      config.put("group.protocol", "consumer");
    } else {
      config.put("partition.assignment.strategy", ASSIGNORS.get(args[2]).getName());
      config.put("session.timeout.ms", args[3]);
      config.put("heartbeat.interval.ms", TICK_MS);
    }
    config.put("auto.commit.interval.ms", TICK_MS);
    config.put("auto.offset.reset", "earliest");
    if (args.length > 4) {
      config.put("group.instance.id", args[4]);
    }
    var inputEnded = CompletableFuture.runAsync(() -> new Scanner(System.in).tokens().count());
    var bytes = new ByteArrayDeserializer();
    try (var consumer = new KafkaConsumer<>(config, bytes, bytes)) {
      consumer.subscribe(List.of(args[0]), new GroupDriver());
      while (!inputEnded.isDone()) {
        consumer.poll(Duration.ofMillis(TICK_MS)).forEach(record -> System.out.println(Driver.format(record)));
      }
    }
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
    partitions.forEach(partition -> System.out.println("assigned " + partition.partition()));
  }

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
    partitions.forEach(partition -> System.out.println("revoked " + partition.partition()));
  }
}
