import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/**
 * The clients of scripts/rocketmq-outage: {@code NAMESRV TOPIC POLL_MS}. Once messages flow it
 * prints its entry node. After a line of input, which says that the node is dead, it waits for them
 * to flow again and prints its figures as JSON.
 */
final class Outage {
  private static final int PAUSE_MS = 10;
  /** As many messages as must be acknowledged for the flow to count as steady. */
  private static final int STEADY = 200;

  private final Map<String, Long> acknowledged = new ConcurrentHashMap<>();
  private final Map<String, Long> delivered = new ConcurrentHashMap<>();
  private final AtomicInteger failedSends = new AtomicInteger();
  private final AtomicInteger repeats = new AtomicInteger();
  private volatile boolean isSending = true;

  private Outage() {}

  public static void main(String[] arguments) {
    Scenarios.configureClients();
    int status = 0;
    try {
      new Outage().measure(arguments[0], arguments[1], Integer.parseInt(arguments[2]));
    } catch (Exception | AssertionError failure) {
      failure.printStackTrace();
      status = 1;
    }
    Runtime.getRuntime().halt(status);
  }

  private void measure(String nameServers, String topic, int pollMs) throws Exception {
    var consumer = new DefaultMQPushConsumer("outage");
    consumer.setNamesrvAddr(nameServers);
    consumer.setPollNameServerInterval(pollMs);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.subscribe(topic, "*");
    consumer.registerMessageListener(
        (MessageListenerConcurrently)
            (given, context) -> {
              if (delivered.putIfAbsent(Stage.text(given.get(0)), now()) != null) {
                repeats.incrementAndGet();
              }
              return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
    consumer.start();
    var producer = new DefaultMQProducer("outage");
    producer.setNamesrvAddr(nameServers);
    producer.setPollNameServerInterval(pollMs);
    producer.start();
    Thread sender = new Thread(() -> send(producer, topic));
    sender.start();

    Stage.await("messages to flow", () -> delivered.size() >= STEADY);
    String broker = producer.fetchPublishMessageQueues(topic).get(0).getBrokerName();
    System.out.println(Stage.instanceOf(producer).findBrokerAddressInPublish(broker));
    long announced = now();
    new Scanner(System.in).nextLine();
    int before = acknowledged.size();
    Stage.await("sends to succeed again", () -> acknowledged.size() >= before + STEADY);
    isSending = false;
    sender.join();
    Stage.await(
        "every acknowledged message", () -> delivered.keySet().containsAll(acknowledged.keySet()));

    long longestDelay =
        acknowledged.entrySet().stream()
            .filter(it -> it.getValue() >= announced)
            .mapToLong(it -> delivered.get(it.getKey()) - it.getValue())
            .max()
            .orElseThrow();
    System.out.printf(
        "{\"send_gap_ms\":%d,\"delivery_gap_ms\":%d,\"longest_delay_ms\":%d,"
            + "\"acknowledged\":%d,\"failed_sends\":%d,\"repeats\":%d}%n",
        longestGap(acknowledged, announced),
        longestGap(delivered, announced),
        longestDelay,
        acknowledged.size(),
        failedSends.get(),
        repeats.get());
  }

  private void send(DefaultMQProducer producer, String topic) {
    for (int number = 0; isSending; number++) {
      String body = Integer.toString(number);
      try {
        Thread.sleep(PAUSE_MS);
        producer.send(new Message(topic, Stage.bytes(body)));
        acknowledged.put(body, now());
      } catch (Exception failure) {
        failedSends.incrementAndGet();
      }
    }
  }

  private static long longestGap(Map<String, Long> events, long since) {
    var last = new AtomicLong(since);
    var times = events.values().stream().filter(time -> time >= since).sorted();
    return times.mapToLong(time -> time - last.getAndSet(time)).max().orElseThrow();
  }

  private static long now() {
    return System.nanoTime() / 1_000_000;
  }
}
