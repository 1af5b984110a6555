import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** A scenario's connections, each to the next URL, and a name that no other run has. */
final class Stage implements AutoCloseable {
  static final int PATIENCE_MS = 40_000;
  private static int turn;

  final String name;
  private final String[] urls;
  private final List<Connection> connections = new ArrayList<>();

  Stage(String[] urls, String scenario) {
    this.urls = urls;
    name = scenario + "-" + UUID.randomUUID();
  }

  Channel channel() throws Exception {
    ConnectionFactory factory = new ConnectionFactory();
    factory.setUri(urls[turn++ % urls.length]);
    // Or a connection that the broker drops would go unnoticed.
    factory.setAutomaticRecoveryEnabled(false);
    factory.setChannelRpcTimeout(PATIENCE_MS);
    Connection connection = factory.newConnection();
    connections.add(connection);
    return connection.createChannel();
  }

  void declareQueue(Channel channel, Map<String, Object> arguments) throws IOException {
    channel.queueDeclare(name, true, false, false, arguments);
  }

  /** The inbox of a server-named queue that is bound to the scenario's exchange. */
  BlockingQueue<Delivery> subscribe(String... keys) throws Exception {
    Channel channel = channel();
    String queue = channel.queueDeclare().getQueue();
    for (String key : keys) {
      channel.queueBind(queue, name, key);
    }
    return listen(channel, queue, true);
  }

  static BlockingQueue<Delivery> listen(Channel channel, String queue, boolean autoAck)
      throws IOException {
    BlockingQueue<Delivery> inbox = new LinkedBlockingQueue<>();
    channel.basicConsume(queue, autoAck, (tag, delivery) -> inbox.add(delivery), tag -> {});
    return inbox;
  }

  static void publish(
      Channel channel, String exchange, String key, BasicProperties properties, String body)
      throws IOException {
    channel.basicPublish(exchange, key, properties, body.getBytes(UTF_8));
  }

  static <T> T next(BlockingQueue<T> inbox) throws InterruptedException {
    return Objects.requireNonNull(inbox.poll(PATIENCE_MS, TimeUnit.MILLISECONDS), "nothing came");
  }

  /** Takes a message with each of these bodies, in order, and gives the last. */
  static Delivery expect(BlockingQueue<Delivery> inbox, String... bodies)
      throws InterruptedException {
    Delivery last = null;
    for (String body : bodies) {
      last = next(inbox);
      same(text(last), body);
    }
    return last;
  }

  static String text(Delivery delivery) {
    return new String(delivery.getBody(), UTF_8);
  }

  static void same(Object found, Object expected) {
    if (!Objects.equals(found, expected)) {
      throw new AssertionError("expected " + expected + ", found " + found);
    }
  }

  @Override
  public void close() throws IOException {
    for (Connection connection : connections) {
      if (connection.isOpen()) {
        connection.close(PATIENCE_MS);
      } else if (!connection.getCloseReason().isInitiatedByApplication()) {
        throw connection.getCloseReason();
      }
    }
  }
}
