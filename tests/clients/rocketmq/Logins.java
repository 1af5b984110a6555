import java.util.Random;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.RPCHook;

/** With ACCESS_KEY and SECRET_KEY every client signs, and with TLS_CA it uses TLS. */
final class Logins {
  private static final int NO_PERMISSION = 16;
  private static final String ACCESS_KEY = System.getenv("ACCESS_KEY");

  private Logins() {}

  static void configureTls() {
    String authority = System.getenv("TLS_CA");
    if (authority != null) {
      System.setProperty("tls.enable", "true");
      System.setProperty("tls.test.mode.enable", "false");
      System.setProperty("tls.client.authServer", "true");
      System.setProperty("tls.client.trustCertPath", authority);
    }
  }

  private static RPCHook signer(String secret) {
    return new AclClientRPCHook(new SessionCredentials(ACCESS_KEY, secret));
  }

  /** Does what start() does with a constructor's hook, and so takes that hook's place. */
  static void sign(ClientConfig client) {
    if (ACCESS_KEY != null) {
      RPCHook hook = signer(System.getenv("SECRET_KEY"));
      MQClientManager.getInstance().getOrCreateMQClientInstance(client, hook);
    }
  }

  /** The user must be denied the topic "forbidden". */
  static void refusals(Stage stage) throws Exception {
    byte[] body = new byte[1 << 20];
    new Random(1).nextBytes(body);
    stage.send(new Message(stage.topic, body));
    try {
      stage.producer().send(new Message("forbidden", body));
      throw new AssertionError("a send to a forbidden topic was taken");
    } catch (MQClientException | MQBrokerException refusal) {
      expect(refusal, "write on the topic \"forbidden\"");
    }
    expectNoRoute(stage, signer("wrong"), "signature is wrong");
    expectNoRoute(stage, null, "not signed");
  }

  private static void expectNoRoute(Stage stage, RPCHook hook, String cause) throws Exception {
    var producer = new DefaultMQProducer("stranger-" + stage.group, hook);
    producer.setNamesrvAddr(stage.nameServer);
    producer.setMqClientApiTimeout((int) Stage.PATIENCE_MS);
    producer.start();
    try {
      producer.fetchPublishMessageQueues(stage.topic);
      throw new AssertionError("a stranger was given a route");
    } catch (MQClientException refusal) {
      expect(refusal, cause);
    } finally {
      producer.shutdown();
    }
  }

  private static void expect(Throwable refusal, String cause) {
    Throwable root = refusal;
    while (root.getCause() != null) {
      root = root.getCause();
    }
    String text = root.getMessage();
    Stage.check(text.contains("CODE: " + NO_PERMISSION) && text.contains(cause), text);
  }
}
