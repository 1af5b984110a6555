import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageExt;

/** What a push consumer has been given. */
final class Inbox implements MessageListenerConcurrently {
  final List<MessageExt> messages = new CopyOnWriteArrayList<>();
  private final Map<String, Long> arrivals = new ConcurrentHashMap<>();

  /** Starts the consumer. */
  static Inbox of(DefaultMQPushConsumer consumer) throws MQClientException {
    Inbox inbox = new Inbox();
    consumer.registerMessageListener(inbox);
    consumer.start();
    return inbox;
  }

  @Override
  public ConsumeConcurrentlyStatus consumeMessage(
      List<MessageExt> given, ConsumeConcurrentlyContext context) {
    given.forEach(message -> arrivals.putIfAbsent(Stage.text(message), System.currentTimeMillis()));
    messages.addAll(given);
    return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
  }

  MessageExt await(String body) throws Exception {
    return Stage.await(
        "the message " + body.substring(0, Math.min(body.length(), 40)),
        () -> messages.stream().filter(it -> Stage.text(it).equals(body)).findAny().orElse(null));
  }

  long awaitArrival(String body) throws Exception {
    await(body);
    return arrivals.get(body);
  }

  /** Waits for these, in any order, and checks that nothing else has come. */
  void expect(String... bodies) throws Exception {
    for (String body : bodies) {
      await(body);
    }
    Stage.equal(
        messages.stream().map(Stage::text).sorted().toList(),
        List.of(bodies).stream().sorted().toList());
  }
}
