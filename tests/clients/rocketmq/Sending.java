import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** Scenarios of producers, and of finding what they sent. */
final class Sending {
  private static final int MESSAGE_ILLEGAL = 13;

  private Sending() {}

  /** The first program that anybody writes: it sets the name server's address, and no more. */
  static void quickStart(Stage stage) throws Exception {
    var producer = new DefaultMQProducer("please_rename_unique_group_name");
    producer.setNamesrvAddr(stage.nameServer);
    producer.start();
    stage.atEnd(producer::shutdown);
    String body = "Hello RocketMQ " + stage.topic;
    SendResult sent =
        producer.send(new Message("TopicTest", "TagA", Stage.bytes(body)), Stage.PATIENCE_MS);
    Stage.equal(sent.getSendStatus(), SendStatus.SEND_OK);
    Stage.equal(stage.awaitRoute("TopicTest").size(), 4);

    var consumer = new DefaultMQPushConsumer(stage.group);
    consumer.setNamesrvAddr(stage.nameServer);
    consumer.subscribe("TopicTest", "*");
    stage.atEnd(consumer::shutdown);
    MessageExt read = Inbox.of(consumer).await(body);
    Stage.equal(read.getTags(), "TagA");
    Stage.equal(read.getMsgId(), sent.getMsgId());
  }

  static void everyWay(Stage stage) throws Exception {
    List<MessageQueue> queues = stage.createTopic(3);
    DefaultMQProducer producer = stage.producer();
    Message full = new Message(stage.topic, "TagB", "k1 k2", 7, Stage.bytes("sync 同步"), true);
    full.putUserProperty("城市", "杭州 \"West\" \\ lake");
    long before = System.currentTimeMillis();
    SendResult sync = stage.send(full);

    var async = new CompletableFuture<SendResult>();
    producer.send(
        stage.message("async"),
        new SendCallback() {
          @Override
          public void onSuccess(SendResult result) {
            async.complete(result);
          }

          @Override
          public void onException(Throwable failure) {
            async.completeExceptionally(failure);
          }
        });
    Stage.equal(async.get().getSendStatus(), SendStatus.SEND_OK);
    List<Message> three = List.of(stage.message("b0"), stage.message("b1"), stage.message("b2"));
    three.get(1).setTags("TagC");
    SendResult batch = producer.send(three);
    producer.send(stage.message("selected"), (all, message, key) -> queues.get(2), "key");
    String large = "compressed ".repeat(2000);
    stage.send(stage.message(large));
    producer.sendOneway(stage.message("one-way"));

    Inbox inbox = Inbox.of(stage.member());
    inbox.expect("sync 同步", "async", "b0", "b1", "b2", "selected", large, "one-way");
    MessageExt read = inbox.await("sync 同步");
    Stage.equal(
        List.of(read.getTags(), read.getKeys(), read.getFlag()), List.of("TagB", "k1 k2", 7));
    Stage.equal(read.getUserProperty("城市"), full.getUserProperty("城市"));
    Stage.equal(read.getQueueId(), sync.getMessageQueue().getQueueId());
    Stage.equal(read.getQueueOffset(), sync.getQueueOffset());
    Stage.equal(((MessageClientExt) read).getOffsetMsgId(), sync.getOffsetMsgId());
    Stage.check(before <= read.getBornTimestamp(), "born before it was sent");
    Stage.check(read.getBornTimestamp() <= read.getStoreTimestamp(), "stored before it was born");
    for (int i = 0; i < three.size(); i++) {
      var item = (MessageClientExt) inbox.await("b" + i);
      Stage.equal(item.getQueueOffset(), batch.getQueueOffset() + i);
      Stage.equal(item.getOffsetMsgId(), batch.getOffsetMsgId().split(",")[i]);
      Stage.equal(item.getTags(), three.get(i).getTags());
    }
    Stage.equal(inbox.await("selected").getQueueId(), 2);
  }

  static void binaryHeaders(Stage stage) throws Exception {
    Hook binary = (address, request) -> request.setSerializeTypeCurrentRPC(SerializeType.ROCKETMQ);
    Message message = new Message(stage.topic, "标签", Stage.bytes("binary"));
    stage.start(new DefaultMQProducer("binary-" + stage.group, binary)).send(message);
    stage.awaitRoute(stage.topic);
    DefaultMQPushConsumer consumer = stage.consumer(stage.group, binary);
    consumer.subscribe(stage.topic, "标签");
    Inbox.of(consumer).expect("binary");
  }

  static void oversized(Stage stage) throws Exception {
    MessageQueue queue = stage.createTopic(1).get(0);
    byte[] body = new byte[5 << 20];
    new Random(1).nextBytes(body);
    stage.producer().setMaxMessageSize(2 * body.length);
    stage.producer().setCompressMsgBodyOverHowmuch(2 * body.length);
    try {
      stage.producer().send(new Message(stage.topic, body), queue);
      throw new AssertionError("a body of 5 MiB was taken");
    } catch (MQBrokerException refusal) {
      Stage.equal(refusal.getResponseCode(), MESSAGE_ILLEGAL);
    }
    Stage.equal(stage.send(stage.message("next")).getQueueOffset(), 0L);
  }

  /** In 5.3.3 only the form with a queue and a callback waits for the reply. */
  static void requestReply(Stage stage) throws Exception {
    MessageQueue queue = stage.createTopic(1).get(0);
    var reply = new CompletableFuture<Message>();
    DefaultMQProducer replier = stage.start(new DefaultMQProducer("replier-" + stage.group));
    DefaultMQPushConsumer server = stage.member();
    server.registerMessageListener(
        (MessageListenerConcurrently)
            (requests, context) -> {
              try {
                byte[] answer = Stage.bytes("re: " + Stage.text(requests.get(0)));
                replier.send(MessageUtil.createReplyMessage(requests.get(0), answer));
              } catch (Exception failure) {
                reply.completeExceptionally(failure);
              }
              return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
    server.start();
    var callback =
        new RequestCallback() {
          @Override
          public void onSuccess(Message message) {
            // 5.3.3 also calls this, without a message, once the request is sent.
            if (message != null) {
              reply.complete(message);
            }
          }

          @Override
          public void onException(Throwable failure) {
            reply.completeExceptionally(failure);
          }
        };
    stage.producer().request(stage.message("ping"), queue, callback, Stage.PATIENCE_MS);
    Stage.equal(Stage.text(reply.get(Stage.PATIENCE_MS, TimeUnit.MILLISECONDS)), "re: ping");
  }

  @SuppressWarnings("deprecation")
  static void queries(Stage stage) throws Exception {
    MessageQueue queue = stage.createTopic(1).get(0);
    DefaultMQProducer producer = stage.producer();
    stage.send(new Message(stage.topic, "T", "order-1 shared", Stage.bytes("first")));
    long between = System.currentTimeMillis() + 1;
    Stage.await("the clock to move", () -> System.currentTimeMillis() > between);
    SendResult second =
        stage.send(new Message(stage.topic, "T", "order-2 shared", Stage.bytes("second")));
    stage.send(stage.message("third"));
    Stage.await("three messages", () -> producer.maxOffset(queue) == 3);

    Stage.await("both", () -> byKey(stage, "shared").equals(List.of("first", "second")));
    Stage.equal(byKey(stage, "order-2"), List.of("second"));
    var admin = Stage.instanceOf(producer).getMQAdminImpl();
    Stage.equal(Stage.text(admin.queryMessageByUniqKey(stage.topic, second.getMsgId())), "second");
    Stage.equal(Stage.text(producer.viewMessage(stage.topic, second.getOffsetMsgId())), "second");
    Stage.equal(producer.minOffset(queue), 0L);
    Stage.equal(producer.searchOffset(queue, between), 1L);
    Stage.check(producer.earliestMsgStoreTime(queue) < between, "the earliest time is too late");
  }

  @SuppressWarnings("deprecation")
  private static List<String> byKey(Stage stage, String key) throws Exception {
    var found = stage.producer().queryMessage(stage.topic, key, 32, 0, Long.MAX_VALUE);
    return found.getMessageList().stream().map(Stage::text).sorted().toList();
  }
}
