import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Import;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** A Spring Boot application with rocketmq-spring's template and listeners. */
@EnableAutoConfiguration
@Import({SpringApp.Orders.class, SpringApp.Payments.class})
final class SpringApp {
  /** Travels as JSON. */
  public static class Order {
    public String item;

    static Order of(String item) {
      Order order = new Order();
      order.item = item;
      return order;
    }
  }

  @RocketMQMessageListener(
      topic = "${shop.topic}",
      consumerGroup = "${shop.group}",
      selectorExpression = "placed || paid")
  static class Orders implements RocketMQListener<Order> {
    final Set<String> seen = ConcurrentHashMap.newKeySet();

    @Override
    public void onMessage(Order order) {
      seen.add(order.item);
    }
  }

  /** Decides only when it is asked back. */
  @RocketMQTransactionListener
  static class Payments implements RocketMQLocalTransactionListener {
    @Override
    @SuppressWarnings("rawtypes")
    public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object argument) {
      return RocketMQLocalTransactionState.UNKNOWN;
    }

    @Override
    @SuppressWarnings("rawtypes")
    public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
      return RocketMQLocalTransactionState.COMMIT;
    }
  }

  static void run(Stage stage) throws Exception {
    stage.createTopic(2);
    String[] properties = {
      "--rocketmq.name-server=" + stage.nameServer,
      "--rocketmq.producer.group=shop-" + stage.group,
      "--rocketmq.producer.send-message-timeout=" + Stage.PATIENCE_MS,
      "--shop.topic=" + stage.topic,
      "--shop.group=" + stage.group,
      "--spring.main.banner-mode=off",
      "--logging.level.root=warn"
    };
    try (var context = SpringApplication.run(SpringApp.class, properties)) {
      RocketMQTemplate template = context.getBean(RocketMQTemplate.class);
      template.convertAndSend(stage.topic + ":ignored", Order.of("dust"));
      template.convertAndSend(stage.topic + ":placed", Order.of("tea"));
      template.syncSendOrderly(stage.topic + ":placed", Order.of("rice"), "customer-7");
      template.syncSendDelayTimeSeconds(stage.topic + ":placed", Order.of("salt"), 1);
      var payment = MessageBuilder.withPayload(Order.of("oil")).build();
      template.sendMessageInTransaction(stage.topic + ":paid", payment, null);

      Set<String> seen = context.getBean(Orders.class).seen;
      Stage.await("four orders", () -> seen.size() >= 4);
      Stage.equal(seen, Set.of("tea", "rice", "salt", "oil"));
    }
  }
}
