import static com.rabbitmq.client.MessageProperties.PERSISTENT_TEXT_PLAIN;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.RpcClient;
import com.rabbitmq.client.RpcClientParams;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableSet;
import java.util.TreeMap;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.concurrent.LinkedBlockingQueue;

/**
 * The patterns of RabbitMQ's tutorials with its Java client: {@code URL[,URL...] [SCENARIO...]}, by
 * default all. Prints {@code ok NAME} or {@code FAILED NAME: WHY} for each.
 */
final class Tutorials {
  private interface Scenario {
    void run(Stage stage) throws Exception;
  }

  private static final Map<String, Object> QUORUM = Map.of("x-queue-type", "quorum");
  private static final String END = "end";

  private Tutorials() {}

  public static void main(String[] arguments) {
    Map<String, Scenario> all = new TreeMap<>();
    all.put("hello", Tutorials::hello);
    all.put("work-queues", Tutorials::workQueues);
    all.put("publish-subscribe", Tutorials::publishSubscribe);
    all.put("routing", Tutorials::routing);
    all.put("topics", Tutorials::topics);
    all.put("rpc", Tutorials::rpc);
    all.put("direct-reply-to", Tutorials::directReplyTo);
    all.put("confirms", Tutorials::confirms);
    all.put("cancel-under-load", Tutorials::cancelUnderLoad);

    List<String> named = List.of(arguments).subList(1, arguments.length);
    int status = 0;
    for (String name : named.isEmpty() ? all.keySet() : named) {
      try {
        try (Stage stage = new Stage(arguments[0].split(","), name)) {
          all.get(name).run(stage);
        }
        System.out.println("ok " + name);
      } catch (Exception | AssertionError failure) {
        status = 1;
        System.out.println("FAILED " + name + ": " + failure.toString().replace('\n', ' '));
        failure.printStackTrace();
      }
    }
    System.exit(status);
  }

  private static void hello(Stage stage) throws Exception {
    Channel sender = stage.channel();
    stage.declareQueue(sender, QUORUM);
    Stage.publish(sender, "", stage.name, null, "Hello World!");
    Channel receiver = stage.channel();
    stage.declareQueue(receiver, QUORUM);
    Delivery delivery = Stage.expect(Stage.listen(receiver, stage.name, true), "Hello World!");
    Stage.same(delivery.getEnvelope().getRoutingKey(), stage.name);
  }

  /** A busy worker gets no more, and the task of one that leaves goes to another. */
  private static void workQueues(Stage stage) throws Exception {
    Channel boss = stage.channel();
    stage.declareQueue(boss, QUORUM);
    for (int task = 0; task < 10; task++) {
      Stage.publish(boss, "", stage.name, PERSISTENT_TEXT_PLAIN, "task " + task);
    }
    Channel slow = stage.channel();
    slow.basicQos(1);
    Stage.expect(Stage.listen(slow, stage.name, false), "task 0");
    Channel quick = stage.channel();
    quick.basicQos(1);
    BlockingQueue<Delivery> inbox = Stage.listen(quick, stage.name, false);
    for (int task = 1; task < 10; task++) {
      quick.basicAck(Stage.expect(inbox, "task " + task).getEnvelope().getDeliveryTag(), false);
    }
    slow.getConnection().close();
    Delivery again = Stage.expect(inbox, "task 0");
    Stage.same(again.getEnvelope().isRedeliver(), true);
    Stage.same(again.getProperties().getContentType(), "text/plain");
    quick.basicAck(again.getEnvelope().getDeliveryTag(), false);
    quick.close();
    Stage.same(boss.basicGet(stage.name, true), null);
  }

  private static void publishSubscribe(Stage stage) throws Exception {
    route(stage, "fanout", "a b", Map.of("a", "a b", "other", "a b"));
  }

  private static void routing(Stage stage) throws Exception {
    Map<String, String> expected = Map.of("error", "error", "info error", "info error");
    route(stage, "direct", "info debug error", expected);
  }

  private static void topics(Stage stage) throws Exception {
    Map<String, String> expected =
        Map.of("*.paid", "eu.paid us.paid", "eu.# *.sent", "eu.paid eu.sent eu eu.paid.late");
    route(stage, "topic", "eu.paid us.paid eu.sent eu us eu.paid.late", expected);
  }

  /** {@code expected} has the keys that reach a queue, by the keys that it is bound with. */
  private static void route(Stage stage, String kind, String keys, Map<String, String> expected)
      throws Exception {
    Channel publisher = stage.channel();
    publisher.exchangeDeclare(stage.name, kind);
    Map<String, BlockingQueue<Delivery>> inboxes = new HashMap<>();
    for (String bindings : expected.keySet()) {
      inboxes.put(bindings, stage.subscribe(withEnd(bindings)));
    }
    for (String key : withEnd(keys)) {
      Stage.publish(publisher, stage.name, key, null, key);
    }
    for (String bindings : expected.keySet()) {
      Stage.expect(inboxes.get(bindings), withEnd(expected.get(bindings)));
    }
  }

  private static String[] withEnd(String keys) {
    return (keys + " " + END).split(" ");
  }

  private static void serveSquares(Stage stage) throws Exception {
    Channel server = stage.channel();
    stage.declareQueue(server, QUORUM);
    server.basicQos(1);
    server.basicConsume(
        stage.name,
        false,
        (tag, request) -> {
          BasicProperties asked = request.getProperties();
          BasicProperties answer =
              new BasicProperties.Builder().correlationId(asked.getCorrelationId()).build();
          int number = Integer.parseInt(Stage.text(request));
          Stage.publish(server, "", asked.getReplyTo(), answer, "" + number * number);
          server.basicAck(request.getEnvelope().getDeliveryTag(), false);
        },
        tag -> {});
  }

  /** Each call has a queue of its own, which goes with its consumer. */
  private static void rpc(Stage stage) throws Exception {
    serveSquares(stage);
    Channel client = stage.channel();
    for (int number = 3; number < 6; number++) {
      String replies = client.queueDeclare().getQueue();
      BasicProperties request =
          new BasicProperties.Builder().correlationId("call " + number).replyTo(replies).build();
      Stage.publish(client, "", stage.name, request, "" + number);
      BlockingQueue<Delivery> inbox = new LinkedBlockingQueue<>();
      String consumer = client.basicConsume(replies, true, (tag, it) -> inbox.add(it), tag -> {});
      Delivery answer = Stage.expect(inbox, "" + number * number);
      Stage.same(answer.getProperties().getCorrelationId(), "call " + number);
      client.basicCancel(consumer);
    }
  }

  private static void directReplyTo(Stage stage) throws Exception {
    serveSquares(stage);
    RpcClientParams to = new RpcClientParams().exchange("").routingKey(stage.name);
    try (RpcClient client = new RpcClient(to.channel(stage.channel()).timeout(Stage.PATIENCE_MS))) {
      Stage.same(client.stringCall("12"), "144");
    }
  }

  /** One at a time, in batches, and with a listener. */
  private static void confirms(Stage stage) throws Exception {
    Channel channel = stage.channel();
    stage.declareQueue(channel, null);
    channel.confirmSelect();
    NavigableSet<Long> outstanding = new ConcurrentSkipListSet<>();
    BlockingQueue<Long> confirmed = new LinkedBlockingQueue<>();
    channel.addConfirmListener(
        (tag, multiple) -> {
          NavigableSet<Long> settled = outstanding.subSet(multiple ? 0 : tag, true, tag, true);
          confirmed.addAll(settled);
          settled.clear();
        },
        (tag, multiple) -> {});
    int total = 3000;
    for (int count = 1; count <= total; count++) {
      outstanding.add(channel.getNextPublishSeqNo());
      Stage.publish(channel, "", stage.name, PERSISTENT_TEXT_PLAIN, "" + count);
      if (count <= 10 || (count <= 500 && count % 100 == 0)) {
        channel.waitForConfirmsOrDie(Stage.PATIENCE_MS);
      }
    }
    for (int count = 1; count <= total; count++) {
      Stage.next(confirmed);
    }
    Stage.same(channel.messageCount(stage.name), (long) total);
    BlockingQueue<Delivery> inbox = Stage.listen(stage.channel(), stage.name, true);
    for (int count = 1; count <= total; count++) {
      Stage.expect(inbox, "" + count);
    }
  }

  /** This client drops the connection at a delivery before consume-ok or after cancel-ok. */
  private static void cancelUnderLoad(Stage stage) throws Exception {
    Channel publisher = stage.channel();
    stage.declareQueue(publisher, null);
    publisher.confirmSelect();
    int total = 1000;
    for (int count = 0; count < total; count++) {
      Stage.publish(publisher, "", stage.name, null, "" + count);
    }
    publisher.waitForConfirmsOrDie(Stage.PATIENCE_MS);
    Channel consumer = stage.channel();
    consumer.basicQos(40);
    for (int round = 0; round < 20; round++) {
      consumer.basicCancel(consumer.basicConsume(stage.name, false, (tag, it) -> {}, tag -> {}));
    }
    consumer.close();
    BlockingQueue<Delivery> inbox = Stage.listen(publisher, stage.name, true);
    NavigableSet<String> bodies = new ConcurrentSkipListSet<>();
    for (int count = 0; count < total; count++) {
      bodies.add(Stage.text(Stage.next(inbox)));
    }
    Stage.same(bodies.size(), total);
  }
}
