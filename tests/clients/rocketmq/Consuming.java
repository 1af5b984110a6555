import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Scenarios of consumers and their groups. */
final class Consuming {
  private static final int PULL = 11;
  private static final int MEMBERS_CHANGED = 40;
  private static final int BAD_SUBSCRIPTION = 23;
  private static final long HOLD_MS = 15_000;

  private Consuming() {}

  static void longPolling(Stage stage) throws Exception {
    stage.createTopic(1);
    var pulls = new AtomicInteger();
    Hook counter = (address, request) -> pulls.addAndGet(request.getCode() == PULL ? 1 : 0);
    DefaultMQPushConsumer consumer = stage.consumer(stage.group, counter);
    consumer.subscribe(stage.topic, "*");
    Inbox inbox = Inbox.of(consumer);
    Stage.await("a pull", () -> pulls.get() > 0);
    long began = System.currentTimeMillis();
    for (String body : List.of("one", "two", "three")) {
      stage.send(stage.message(body));
      inbox.await(body);
    }
    Stage.check(System.currentTimeMillis() - began < 2 * HOLD_MS, "sends did not wake held pulls");
    Stage.check(pulls.get() < 20, pulls + " pulls for three messages: they are not held");
  }

  @SuppressWarnings("deprecation")
  static void litePull(Stage stage) throws Exception {
    MessageQueue queue = stage.createTopic(1).get(0);
    for (String body : List.of("a", "b", "c")) {
      stage.send(new Message(stage.topic, body, Stage.bytes(body)));
    }
    DefaultLitePullConsumer subscribed = stage.litePullConsumer(stage.group);
    subscribed.setAutoCommit(false);
    subscribed.subscribe(stage.topic, "a || c");
    subscribed.start();
    Stage.equal(poll(subscribed, 2), List.of("a", "c"));
    subscribed.commitSync();
    subscribed.shutdown();
    stage.awaitCommit(queue, 3);

    DefaultLitePullConsumer assigned = stage.litePullConsumer("assigned-" + stage.group);
    assigned.start();
    assigned.assign(assigned.fetchMessageQueues(stage.topic));
    Stage.equal(poll(assigned, 3), List.of("a", "b", "c"));
    assigned.seek(queue, 1);
    Stage.equal(poll(assigned, 2), List.of("b", "c"));
  }

  private static List<String> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
    List<String> bodies = new ArrayList<>();
    Stage.await(
        count + " polled messages",
        () -> {
          consumer.poll(100).forEach(message -> bodies.add(Stage.text(message)));
          return bodies.size() >= count;
        });
    return bodies;
  }

  static void rebalance(Stage stage) throws Exception {
    List<MessageQueue> queues = stage.createTopic(2);
    var notices = new AtomicInteger();
    Hook counter =
        (address, request) -> notices.addAndGet(request.getCode() == MEMBERS_CHANGED ? 1 : 0);
    DefaultMQPushConsumer first = stage.consumer(stage.group, counter);
    first.subscribe(stage.topic, "*");
    Inbox ofFirst = Inbox.of(first);
    Stage.await("one member to own both queues", () -> owned(stage, first).size() == 2);

    int beforeJoin = notices.get();
    DefaultMQPushConsumer second = stage.member();
    Inbox ofSecond = Inbox.of(second);
    Stage.await("notice of a new member", () -> notices.get() > beforeJoin);
    Stage.await(
        "a queue each", () -> owned(stage, first).size() == 1 && owned(stage, second).size() == 1);
    for (MessageQueue queue : queues) {
      stage.producer().send(stage.message("in " + queue.getQueueId()), queue);
    }
    MessageQueue lent = owned(stage, second).get(0);
    ofFirst.expect("in " + (1 - lent.getQueueId()));
    ofSecond.expect("in " + lent.getQueueId());

    int beforeLeave = notices.get();
    second.shutdown();
    Stage.await("notice of a member's leaving", () -> notices.get() > beforeLeave);
    stage.producer().send(stage.message("returned"), lent);
    ofFirst.await("returned");
  }

  @SuppressWarnings("deprecation")
  private static List<MessageQueue> owned(Stage stage, DefaultMQPushConsumer consumer) {
    var queues = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable();
    return queues.keySet().stream().filter(queue -> queue.getTopic().equals(stage.topic)).toList();
  }

  static void offsets(Stage stage) throws Exception {
    MessageQueue queue = stage.createTopic(1).get(0);
    stage.send(stage.message("early"));
    DefaultMQPushConsumer first = stage.member();
    Inbox.of(first).expect("early");
    first.shutdown();
    stage.awaitCommit(queue, 1);
    stage.send(stage.message("late"));
    Inbox.of(stage.member()).expect("late");
  }

  static void broadcast(Stage stage) throws Exception {
    List<MessageQueue> queues = stage.createTopic(2);
    List<Inbox> inboxes = new ArrayList<>();
    for (int i = 0; i < 2; i++) {
      DefaultMQPushConsumer consumer = stage.member();
      Release.broadcast(consumer);
      inboxes.add(Inbox.of(consumer));
    }
    for (MessageQueue queue : queues) {
      stage.producer().send(stage.message("in " + queue.getQueueId()), queue);
    }
    for (Inbox inbox : inboxes) {
      inbox.expect("in 0", "in 1");
    }
  }

  /** One message fails once, and holds back those behind it. */
  static void orderly(Stage stage) throws Exception {
    stage.createTopic(2);
    for (int i = 0; i < 20; i++) {
      Message message = stage.message(Integer.toString(i));
      stage.producer().send(message, (all, sent, key) -> all.get((int) key % all.size()), i);
    }
    List<MessageExt> done = new CopyOnWriteArrayList<>();
    var hasFailed = new AtomicBoolean();
    DefaultMQPushConsumer consumer = stage.member();
    consumer.setSuspendCurrentQueueTimeMillis(50);
    consumer.registerMessageListener(
        (MessageListenerOrderly)
            (given, context) -> {
              if (Stage.text(given.get(0)).equals("6") && !hasFailed.getAndSet(true)) {
                return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
              }
              done.addAll(given);
              return ConsumeOrderlyStatus.SUCCESS;
            });
    consumer.start();
    Stage.await("twenty messages", () -> done.size() >= 20);
    List<Integer> numbers = done.stream().map(it -> Integer.parseInt(Stage.text(it))).toList();
    for (int parity : List.of(0, 1)) {
      Stage.equal(
          numbers.stream().filter(i -> i % 2 == parity).toList(),
          IntStream.range(0, 10).mapToObj(i -> 2 * i + parity).toList());
    }
  }

  static void filters(Stage stage) throws Exception {
    stage.createTopic(1);
    for (int i = 0; i < 6; i++) {
      Message message = new Message(stage.topic, "Tag" + "ABC".charAt(i % 3), Stage.bytes("m" + i));
      if (i != 3) {
        message.putUserProperty("a", Integer.toString(i));
      }
      stage.send(message);
    }
    Inbox.of(filtered(stage, "tags", MessageSelector.byTag("TagA || TagC")))
        .expect("m0", "m2", "m3", "m5");
    String sql = "(TAGS IN ('TagA', 'TagB') AND a BETWEEN 1 AND 3) OR a > 4";
    Inbox.of(filtered(stage, "sql", MessageSelector.bySql(sql))).expect("m1", "m5");
    try {
      Inbox.of(filtered(stage, "bad", MessageSelector.bySql("a >")));
      throw new AssertionError("a broken filter was taken");
    } catch (MQClientException refusal) {
      Stage.equal(refusal.getResponseCode(), BAD_SUBSCRIPTION);
    }
  }

  private static DefaultMQPushConsumer filtered(Stage stage, String name, MessageSelector selector)
      throws MQClientException {
    DefaultMQPushConsumer consumer = stage.consumer(name + "-" + stage.group, null);
    consumer.subscribe(stage.topic, selector);
    return consumer;
  }
}
