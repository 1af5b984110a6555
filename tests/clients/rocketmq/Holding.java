import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Scenarios in which the broker holds a message back. */
final class Holding {
  private Holding() {}

  static void retries(Stage stage) throws Exception {
    stage.createTopic(1);
    SendResult sent = stage.send(new Message(stage.topic, "TagA", "key", Stage.bytes("poison")));
    List<String> attempts = new CopyOnWriteArrayList<>();
    DefaultMQPushConsumer consumer = stage.member();
    consumer.setMaxReconsumeTimes(2);
    consumer.registerMessageListener(
        (MessageListenerConcurrently)
            (given, context) -> {
              MessageExt it = given.get(0);
              attempts.add(it.getReconsumeTimes() + " " + it.getTopic() + " " + it.getMsgId());
              context.setDelayLevelWhenNextConsume(1);
              return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            });
    consumer.start();
    Stage.await("three attempts", () -> attempts.size() >= 3);

    String deadLetters = "%DLQ%" + stage.group;
    stage.awaitRoute(deadLetters);
    DefaultMQPushConsumer reader = stage.consumer("reader-" + stage.group, null);
    reader.subscribe(deadLetters, "*");
    MessageExt dead = Inbox.of(reader).await("poison");
    Stage.equal(List.of(dead.getTags(), dead.getKeys()), List.of("TagA", "key"));
    Stage.equal(dead.getProperty("RETRY_TOPIC"), stage.topic);
    String same = " " + stage.topic + " " + sent.getMsgId();
    Stage.equal(attempts, List.of(0 + same, 1 + same, 2 + same));
  }

  static void delayLevels(Stage stage) throws Exception {
    stage.createTopic(1);
    Inbox inbox = Inbox.of(stage.member());
    Message hours = stage.message("in two hours");
    hours.setDelayTimeLevel(18);
    stage.send(hours);
    Message second = stage.message("in a second");
    second.setDelayTimeLevel(1);
    long before = System.currentTimeMillis();
    SendResult sent = stage.send(second);
    Stage.check(inbox.awaitArrival("in a second") >= before + 1000, "it came early");
    Stage.equal(inbox.await("in a second").getMsgId(), sent.getMsgId());
    inbox.expect("in a second");
  }

  /** A body is the local transaction's outcome, and then the answer to a check. */
  static void transactions(Stage stage) throws Exception {
    stage.createTopic(1);
    Set<String> checked = ConcurrentHashMap.newKeySet();
    var producer = new TransactionMQProducer("transactions-" + stage.group);
    producer.setTransactionListener(
        new TransactionListener() {
          @Override
          public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return LocalTransactionState.valueOf(Stage.text(message).split(" ")[0]);
          }

          @Override
          public LocalTransactionState checkLocalTransaction(MessageExt message) {
            String body = Stage.text(message);
            // RocketMQ delivers a message again for each commit.
            boolean isUndecided = checked.add(body) && body.contains(" ");
            return LocalTransactionState.valueOf(isUndecided ? body.split(" ")[1] : "UNKNOW");
          }
        });
    stage.start(producer);
    Inbox inbox = Inbox.of(stage.member());
    List<String> unknown = List.of("UNKNOW ROLLBACK_MESSAGE", "UNKNOW COMMIT_MESSAGE");
    for (String body :
        List.of("ROLLBACK_MESSAGE", "COMMIT_MESSAGE", unknown.get(0), unknown.get(1))) {
      SendResult sent = producer.sendMessageInTransaction(stage.message(body), null);
      Stage.equal(sent.getSendStatus(), SendStatus.SEND_OK);
    }
    Stage.await("both checks", () -> checked.containsAll(unknown));
    inbox.expect("COMMIT_MESSAGE", "UNKNOW COMMIT_MESSAGE");
  }
}
