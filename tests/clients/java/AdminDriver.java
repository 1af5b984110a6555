import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;

/** Drives the Java AdminClient. A refusal prints the name of its exception. */
final class AdminDriver {
  private AdminDriver() {}

  static void run(String broker, String command, String[] args) throws InterruptedException {
    try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", broker))) {
      switch (command) {
        case "create-topic" -> create(admin, args[0], Integer.parseInt(args[1]));
        case "list-topics" -> admin.listTopics().names().get().forEach(System.out::println);
        case "describe-topic" -> describe(admin, args[0]);
        case "delete-topic" -> admin.deleteTopics(List.of(args[0])).all().get();
        default -> throw new IllegalArgumentException("unknown command " + command);
      }
    } catch (ExecutionException refusal) {
      System.out.println(refusal.getCause().getClass().getSimpleName());
    }
  }

  private static void create(Admin admin, String name, int partitions)
      throws InterruptedException, ExecutionException {
    var topic = new NewTopic(name, Optional.of(partitions), Optional.empty());
    var result = admin.createTopics(List.of(topic));
    System.out.printf(
        "partitions=%d replicas=%d%n", result.numPartitions(name).get(), result.replicationFactor(name).get());
  }

  private static void describe(Admin admin, String name) throws InterruptedException, ExecutionException {
    var topic = admin.describeTopics(List.of(name)).allTopicNames().get().get(name);
    for (var partition : topic.partitions()) {
      System.out.printf(
          "%d leader=%s:%d replicas=%d isr=%d%n",
          partition.partition(),
          partition.leader().host(),
          partition.leader().port(),
          partition.replicas().size(),
          partition.isr().size());
    }
  }
}
