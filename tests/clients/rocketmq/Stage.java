import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.consumer.store.RemoteBrokerOffsetStore;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;

/** One scenario's clients, with a topic and a group of its own. */
final class Stage implements AutoCloseable {
  /** Only ends a scenario that hangs. */
  static final long PATIENCE_MS =
      1000 * Long.parseLong(System.getenv().getOrDefault("PATIENCE", "40"));

  private static final String RUN = Long.toString(System.currentTimeMillis(), 36);
  private static final AtomicInteger CLIENTS = new AtomicInteger();

  final String nameServer;
  final String topic;
  final String group;
  private final Deque<Runnable> endings = new ArrayDeque<>();
  private DefaultMQProducer producer;

  Stage(String nameServer, String name) {
    this.nameServer = nameServer;
    topic = name + "-" + RUN;
    group = "g-" + topic;
  }

  static void check(boolean holds, String otherwise) {
    if (!holds) {
      throw new AssertionError(otherwise);
    }
  }

  static void equal(Object found, Object wanted) {
    check(Objects.equals(found, wanted), "found " + found + " in place of " + wanted);
  }

  /** Polls until the probe gives something other than null, false or a client's error. */
  static <T> T await(String what, Callable<T> probe) throws Exception {
    long deadline = System.currentTimeMillis() + PATIENCE_MS;
    MQClientException last = null;
    while (System.currentTimeMillis() < deadline) {
      try {
        T found = probe.call();
        if (found != null && !found.equals(false)) {
          return found;
        }
      } catch (MQClientException notYet) {
        last = notYet;
      }
      Thread.sleep(50);
    }
    throw new AssertionError("waited in vain for " + what + (last == null ? "" : ": " + last));
  }

  static byte[] bytes(String text) {
    return text.getBytes(StandardCharsets.UTF_8);
  }

  static String text(Message message) {
    return new String(message.getBody(), StandardCharsets.UTF_8);
  }

  void atEnd(Runnable ending) {
    endings.push(ending);
  }

  @Override
  public void close() {
    endings.forEach(Runnable::run);
  }

  /** Gives a client its own connections and id. */
  private void configure(ClientConfig client) {
    client.setNamesrvAddr(nameServer);
    client.setInstanceName(RUN + "-" + CLIENTS.incrementAndGet());
    client.setPollNameServerInterval(2000);
    client.setHeartbeatBrokerInterval(2000);
    client.setMqClientApiTimeout((int) PATIENCE_MS);
    Logins.sign(client);
  }

  <P extends DefaultMQProducer> P start(P client) throws MQClientException {
    configure(client);
    client.setSendMsgTimeout((int) PATIENCE_MS);
    client.start();
    atEnd(client::shutdown);
    return client;
  }

  DefaultMQProducer producer() throws MQClientException {
    if (producer == null) {
      producer = start(new DefaultMQProducer("p-" + topic));
    }
    return producer;
  }

  /** Creates the topic, and returns its queues in order. */
  List<MessageQueue> createTopic(int queues) throws Exception {
    Release.createTopic(producer(), topic, queues);
    List<MessageQueue> found = awaitRoute(topic);
    equal(found.size(), queues);
    return found;
  }

  List<MessageQueue> awaitRoute(String name) throws Exception {
    return await("the route of " + name, () -> producer().fetchPublishMessageQueues(name)).stream()
        .sorted()
        .toList();
  }

  Message message(String body) {
    return new Message(topic, bytes(body));
  }

  SendResult send(Message message) throws Exception {
    SendResult result = producer().send(message);
    equal(result.getSendStatus(), SendStatus.SEND_OK);
    return result;
  }

  /** Not yet subscribed or started. A new group starts at the first message. */
  DefaultMQPushConsumer consumer(String name, RPCHook hook) {
    var consumer = new DefaultMQPushConsumer(name, hook, new AllocateMessageQueueAveragely());
    configure(consumer);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setConsumeThreadMin(1);
    consumer.setAwaitTerminationMillisWhenShutdown(PATIENCE_MS);
    atEnd(consumer::shutdown);
    return consumer;
  }

  /** A member of the group, subscribed to the whole topic and not yet started. */
  DefaultMQPushConsumer member() throws MQClientException {
    DefaultMQPushConsumer consumer = consumer(group, null);
    consumer.subscribe(topic, "*");
    return consumer;
  }

  DefaultLitePullConsumer litePullConsumer(String name) {
    var consumer = new DefaultLitePullConsumer(name);
    configure(consumer);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setPullThreadNums(2);
    atEnd(consumer::shutdown);
    return consumer;
  }

  static MQClientInstance instanceOf(ClientConfig client) {
    return MQClientManager.getInstance().getOrCreateMQClientInstance(client);
  }

  /** Waits until the broker has this offset for the group. */
  void awaitCommit(MessageQueue queue, long offset) throws Exception {
    var store = new RemoteBrokerOffsetStore(instanceOf(producer()), group);
    await(
        "a commit of " + offset,
        () -> store.readOffset(queue, ReadOffsetType.READ_FROM_STORE) == offset);
  }
}
