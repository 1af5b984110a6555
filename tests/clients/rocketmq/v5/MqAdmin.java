import java.io.ByteArrayOutputStream;
import java.io.OutputStream;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** mqadmin's commands, through its own entry point. A JVM for each would take too long. */
final class MqAdmin {
  /** From broker.conf. */
  private static final String CLUSTER = "TestCluster";

  private static final String BROKER = "broker-t";

  private final Stage stage;
  private final ByteArrayOutputStream printed = new ByteArrayOutputStream();

  private MqAdmin(Stage stage) {
    this.stage = stage;
    PrintStream out = System.out;
    PrintStream err = System.err;
    System.setOut(diverted(out));
    System.setErr(diverted(err));
    stage.atEnd(() -> System.setOut(out));
    stage.atEnd(() -> System.setErr(err));
  }

  /** Keeps what mqadmin prints, and passes on the rest. */
  private PrintStream diverted(PrintStream original) {
    return new PrintStream(
        new OutputStream() {
          @Override
          public void write(int oneByte) {
            write(new byte[] {(byte) oneByte}, 0, 1);
          }

          @Override
          public void write(byte[] bytes, int from, int count) {
            if (Thread.currentThread().getName().equals("mqadmin-command")) {
              printed.write(bytes, from, count);
            } else {
              original.write(bytes, from, count);
            }
          }
        },
        true);
  }

  /** Runs a command, and returns its output with one space between words. */
  private String run(String line) throws InterruptedException {
    String whole = line.replace("TOPIC", stage.topic).replace("GROUP", stage.group);
    String[] words = (whole + " -n " + stage.nameServer).split(" ");
    printed.reset();
    Thread command = new Thread(() -> MQAdminStartup.main0(words, null), "mqadmin-command");
    command.start();
    command.join();
    String output = printed.toString().replaceAll("[ \t]+", " ");
    Stage.check(!output.contains("Exception"), line + " printed " + output);
    return output;
  }

  /** Runs a command whose output must match each pattern somewhere. Returns the last match. */
  private Matcher expect(String line, String... patterns) throws InterruptedException {
    String output = run(line);
    Matcher match = null;
    for (String pattern : patterns) {
      match = Pattern.compile(pattern, Pattern.MULTILINE).matcher(output);
      Stage.check(match.find(), line + " printed no /" + pattern + "/ in " + output);
    }
    return match;
  }

  static void everyCommand(Stage stage) throws Exception {
    MqAdmin admin = new MqAdmin(stage);
    String row = "^" + CLUSTER + " " + BROKER + " 0 (\\S+) \\w+_\\d";
    String address = admin.expect("clusterList", row).group(1);
    admin.expect("getBrokerConfig -b " + address, "^brokerName = " + BROKER);
    admin.topics(address);
    admin.messages();
    admin.expect("brokerStatus -b " + address, "^msgPutTotalTodayNow ?: [1-9]");
    admin.groups();
    admin.expect("deleteTopic -c " + CLUSTER + " -t TOPIC", "from NameServer success");
    Stage.check(!admin.run("topicList").lines().toList().contains(stage.topic), "still listed");
  }

  private void topics(String address) throws Exception {
    expect("updateTopic -c " + CLUSTER + " -t TOPIC -r 2 -w 2", "to " + address + " success");
    stage.awaitRoute(stage.topic);
    expect("topicList", "^" + stage.topic + "$");
    expect("topicRoute -t TOPIC", "\"writeQueueNums\":2", "\"perm\":6", address);
  }

  private void messages() throws Exception {
    String send = "sendMessage -t TOPIC -p first -k key-1 -c TagA -b " + BROKER + " -i 1";
    String id = expect(send, BROKER + " 1 SEND_OK (\\w+)").group(1);
    Message message = new Message(stage.topic, "TagB", "key-2", Stage.bytes("second"));
    SendResult second = stage.producer().send(message, queue());
    Stage.await("two messages", () -> run("topicStatus -t TOPIC").contains(BROKER + " 1 0 2 20"));
    expect(
        "consumeMessage -t TOPIC -b " + BROKER + " -i 1 -o 0 -c 2", "BODY: first", "BODY: second");
    expect("queryMsgByKey -t TOPIC -k key-1", "^" + id + " 1 0$");
    expectMessage("queryMsgByUniqueKey -t TOPIC -i " + id, "TagA", "first");
    expectMessage("queryMsgById -t TOPIC -i " + second.getOffsetMsgId(), "TagB", "second");
  }

  private void expectMessage(String line, String tag, String body) throws Exception {
    Path file = Path.of(expect(line, "Tags: \\[" + tag, "Message Body Path: (\\S+)").group(1));
    Stage.equal(Files.readString(file), body);
    Files.delete(file);
  }

  private void groups() throws Exception {
    expect("updateSubGroup -c " + CLUSTER + " -g GROUP -r 5", "success", "retryMaxTimes=5");
    DefaultMQPushConsumer consumer = stage.member();
    Inbox inbox = Inbox.of(consumer);
    inbox.expect("first", "second");
    stage.awaitRoute("%RETRY%" + stage.group);
    String client = Pattern.quote(consumer.buildMQClientId());
    expect("consumerConnection -g GROUP", client + " \\S+ JAVA V5_3_3", "^" + stage.topic + " \\*");
    consumer.shutdown();
    stage.awaitCommit(queue(), 2);
    stage.producer().send(stage.message("third"), queue());
    String behind = stage.topic + " " + BROKER + " 1 3 2 1 ";
    Stage.await("a lag of one", () -> run("consumerProgress -g GROUP").contains(behind));
    expect("topicList -c", "^" + CLUSTER + " " + stage.topic + " " + stage.group);

    expect("resetOffsetByTime -g GROUP -t TOPIC -s 1000", "^" + BROKER + " 1 0");
    DefaultMQPushConsumer again = stage.member();
    Inbox replayed = Inbox.of(again);
    replayed.await("first");
    again.shutdown();
    expect("deleteSubGroup -c " + CLUSTER + " -g GROUP -r true", "delete subscription .* success");
  }

  private MessageQueue queue() {
    return new MessageQueue(stage.topic, BROKER, 1);
  }
}
