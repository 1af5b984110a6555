import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.message.MessageRequestMode;

/** Push consumers that leave their queues to the broker, which has them pop. */
final class Popping {
  private static final int BURST = 80;

  private Popping() {}

  /** Two consumers share one queue, and a message that fails comes back after 10 s. */
  static void run(Stage stage) throws Exception {
    MessageQueue queue = stage.createTopic(1).get(0);
    stage.send(tagged(stage, "fails once", "red"));
    stage.send(tagged(stage, "filtered out", "green"));
    var client = Stage.instanceOf(stage.producer());
    String broker = client.findBrokerAddressInPublish(queue.getBrokerName());
    var api = client.getMQClientAPIImpl();
    api.setMessageRequestMode(
        broker, stage.topic, stage.group, MessageRequestMode.POP, 0, Stage.PATIENCE_MS);

    List<List<MessageExt>> given = List.of(start(stage), start(stage));
    int[] sent = {0};
    Stage.await(
        "both consumers to be given messages",
        () -> {
          // More than one pop takes, or the consumer that is woken first could get them all.
          var burst = Stream.generate(() -> tagged(stage, "plain " + sent[0]++, "blue"));
          stage.producer().send(burst.limit(BURST).toList());
          return given.stream().noneMatch(List::isEmpty);
        });
    Stage.await("all messages", () -> given.get(0).size() + given.get(1).size() == sent[0] + 2);
    List<MessageExt> all = given.stream().flatMap(List::stream).toList();
    Stage.equal(all.stream().map(Stage::text).distinct().count(), sent[0] + 1L);
    var failed = all.stream().filter(it -> Stage.text(it).equals("fails once"));
    Stage.equal(failed.map(MessageExt::getReconsumeTimes).sorted().toList(), List.of(0, 1));
    Stage.check(
        all.stream().allMatch(it -> it.getProperty(MessageConst.PROPERTY_POP_CK) != null),
        "a message was pulled");
    Stage.await(
        "consumerProgress to show no difference",
        () -> {
          var stats = api.getConsumeStats(broker, stage.group, stage.topic, Stage.PATIENCE_MS);
          return !stats.getOffsetTable().isEmpty() && stats.computeTotalDiff() == 0;
        });
  }

  private static Message tagged(Stage stage, String body, String tag) {
    Message message = stage.message(body);
    message.setTags(tag);
    return message;
  }

  private static List<MessageExt> start(Stage stage) throws Exception {
    List<MessageExt> given = new CopyOnWriteArrayList<>();
    DefaultMQPushConsumer consumer = stage.consumer(stage.group, null);
    consumer.setClientRebalance(false);
    consumer.subscribe(stage.topic, "red || blue");
    MessageListenerConcurrently listener =
        (messages, context) -> {
          given.addAll(messages);
          MessageExt message = messages.get(0);
          return Stage.text(message).equals("fails once") && message.getReconsumeTimes() == 0
              ? ConsumeConcurrentlyStatus.RECONSUME_LATER
              : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    consumer.registerMessageListener(listener);
    consumer.start();
    return given;
  }
}
