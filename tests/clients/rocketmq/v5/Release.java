import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/** What is particular to the 5.x client. */
final class Release {
  private Release() {}

  static void addScenarios(Map<String, Scenarios.Scenario> all) {
    all.put("codecs", Release::codecs);
    all.put("timers", Release::timers);
    all.put("long-timers", Release::longTimers);
    all.put("mqadmin", MqAdmin::everyCommand);
    all.put("spring", SpringApp::run);
    all.put("kafka", OneLog::bothWays);
    all.put("pop", Popping::run);
  }

  @SuppressWarnings("deprecation")
  static void createTopic(DefaultMQProducer producer, String topic, int queues)
      throws MQClientException {
    producer.createTopic(producer.getCreateTopicKey(), topic, queues, null);
  }

  static void broadcast(DefaultMQPushConsumer consumer) {
    consumer.setMessageModel(MessageModel.BROADCASTING);
  }

  private static void codecs(Stage stage) throws Exception {
    stage.createTopic(1);
    Inbox inbox = Inbox.of(stage.member());
    for (CompressionType codec : List.of(CompressionType.LZ4, CompressionType.ZSTD)) {
      String body = (codec + " ").repeat(5000);
      stage.producer().setCompressType(codec);
      stage.send(stage.message(body));
      inbox.await(body);
    }
  }

  /** The recalled message would be due before the last. */
  private static void timers(Stage stage) throws Exception {
    stage.createTopic(1);
    Inbox inbox = Inbox.of(stage.member());
    Message relative = stage.message("relative");
    relative.setDelayTimeMs(1500);
    long before = System.currentTimeMillis();
    stage.send(relative);

    long due = System.currentTimeMillis() + 6000;
    Message recalled = stage.message("recalled");
    recalled.setDeliverTimeMs(due - 1000);
    var sent = stage.send(recalled);
    recall(stage, sent);
    Message absolute = stage.message("absolute");
    absolute.setDeliverTimeMs(due);
    stage.send(absolute);

    Stage.check(inbox.awaitArrival("relative") >= before + 1500, "a delay ended early");
    Stage.check(inbox.awaitArrival("absolute") >= due, "a timer fired early");
    inbox.expect("relative", "absolute");
  }

  private static void recall(Stage stage, SendResult sent) throws Exception {
    String recalled = stage.producer().recallMessage(stage.topic, sent.getRecallHandle());
    Stage.equal(recalled, sent.getMsgId());
  }

  private static void longTimers(Stage stage) throws Exception {
    stage.createTopic(1);
    Message message = stage.message("next year");
    message.setDelayTimeSec(365 * 24 * 3600);
    var sent = stage.send(message);
    Stage.equal(stage.send(stage.message("now")).getQueueOffset(), 0L);
    recall(stage, sent);
  }
}
