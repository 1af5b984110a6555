import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Adds members to a busy group, one at a time, and prints a line of JSON about each arrival.
 *
 * <p>Arguments: BROKER classic|consumer MEMBERS PARTITIONS ARRIVALS PERIOD_MS QUIET_SECONDS
 */
final class RebalancePause {
  private static final long PATIENCE_MS = 240_000;

  private final String broker;
  private final String protocol;
  private final long quietMs;
  /** Of the topic and of the group. */
  private final String name = "pause-" + System.nanoTime();

  /** The rest are by partition. The reader is the member that last got one of its records. */
  private final int[] reader;

  private final long[] lastDelivery;
  private final long[] longestGap;
  private final Set<Integer> revoked = ConcurrentHashMap.newKeySet();
  private long lastChange = now();
  private int members;

  private RebalancePause(String broker, String protocol, int partitions, long quietMs) {
    this.broker = broker;
    this.protocol = protocol;
    this.quietMs = quietMs;
    reader = new int[partitions];
    lastDelivery = new long[partitions];
    longestGap = new long[partitions];
  }

  public static void main(String[] args) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler(
        (thread, error) -> {
          error.printStackTrace();
          Runtime.getRuntime().halt(1);
        });
    int[] numbers = IntStream.range(2, 7).map(index -> Integer.parseInt(args[index])).toArray();
    var group = new RebalancePause(args[0], args[1], numbers[1], numbers[4] * 1000L);
    group.writeEvery(numbers[3]);
    IntStream.range(0, numbers[0]).forEach(member -> group.addMember());
    group.awaitCalm();
    for (int arrival = 0; arrival < numbers[2]; arrival++) {
      group.measureArrival();
    }
    Runtime.getRuntime().halt(0);
  }

  private static long now() {
    return System.nanoTime() / 1_000_000;
  }

  private IntStream partitions() {
    return IntStream.range(0, reader.length);
  }

  private void writeEvery(int periodMs) throws Exception {
    Map<String, Object> config = Map.of("bootstrap.servers", broker);
    try (var admin = Admin.create(config)) {
      admin.createTopics(List.of(new NewTopic(name, reader.length, (short) 1))).all().get();
    }
    var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
    Runnable write = () -> partitions().forEach(it -> producer.send(new ProducerRecord<>(name, it, null, new byte[100])));
    Executors.newSingleThreadScheduledExecutor().scheduleAtFixedRate(write, 0, periodMs, TimeUnit.MILLISECONDS);
  }

  private synchronized void addMember() {
    int member = ++members;
    Map<String, Object> config = new HashMap<>();
    config.put("bootstrap.servers", broker);
    config.put("group.id", name);
    config.put("group.protocol", protocol);
    if (protocol.equals("classic")) {
      config.put("partition.assignment.strategy", RangeAssignor.class.getName());
    }
    new Thread(() -> consume(config, member)).start();
  }

  private void consume(Map<String, Object> config, int member) {
    var bytes = new ByteArrayDeserializer();
    try (var consumer = new KafkaConsumer<>(config, bytes, bytes)) {
      consumer.subscribe(
          List.of(name),
          new ConsumerRebalanceListener() {
            @Override
            public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

            @Override
            public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
              partitions.forEach(partition -> revoked.add(partition.partition()));
            }
          });
      while (true) {
        consumer.poll(Duration.ofSeconds(1)).partitions().forEach(it -> deliver(it.partition(), member));
      }
    }
  }

  private synchronized void deliver(int partition, int member) {
    long now = now();
    longestGap[partition] = Math.max(longestGap[partition], now - lastDelivery[partition]);
    lastDelivery[partition] = now;
    if (reader[partition] != member) {
      reader[partition] = member;
      lastChange = now;
    }
  }

  /** Waits until every member reads, every partition is read, and none has moved for a while. */
  private void awaitCalm() throws InterruptedException {
    await(
        () ->
            now() - lastChange > quietMs
                && partitions().allMatch(it -> reader[it] > 0 && lastDelivery[it] > now() - 1000)
                && IntStream.of(reader).distinct().count() == members);
  }

  private synchronized void await(BooleanSupplier condition) throws InterruptedException {
    long deadline = now() + PATIENCE_MS;
    while (!condition.getAsBoolean()) {
      if (now() > deadline) {
        throw new IllegalStateException("the group did not settle");
      }
      wait(100);
    }
  }

  private long longest(IntPredicate among) {
    return partitions().filter(among).mapToLong(it -> longestGap[it]).max().orElse(0);
  }

  private void forgetGaps() {
    partitions().forEach(it -> longestGap[it] = 0);
    revoked.clear();
  }

  private synchronized void measureArrival() throws InterruptedException {
    forgetGaps();
    long end = now() + quietMs;
    await(() -> now() > end);
    long steady = longest(it -> true);

    forgetGaps();
    int[] before = reader.clone();
    addMember();
    awaitCalm();
    IntPredicate hasMoved = it -> reader[it] != before[it];
    System.out.printf(
        "{\"steady_ms\": %d, \"unmoved_ms\": %d, \"moved_ms\": %d, \"moved\": %d, \"revoked\": %d}%n",
        steady, longest(hasMoved.negate()), longest(hasMoved), partitions().filter(hasMoved).count(), revoked.size());
  }
}
