import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;

/** What is particular to the 4.9 client. */
final class Release {
  private Release() {}

  /** It has no feature that 5.x lacks. */
  static void addScenarios(Map<String, Scenarios.Scenario> all) {}

  @SuppressWarnings("deprecation")
  static void createTopic(DefaultMQProducer producer, String topic, int queues)
      throws MQClientException {
    producer.createTopic(producer.getCreateTopicKey(), topic, queues);
  }

  static void broadcast(DefaultMQPushConsumer consumer) {
    consumer.setMessageModel(MessageModel.BROADCASTING);
  }
}
