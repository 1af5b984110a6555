import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * Runs scenarios with the Java client: {@code NAMESRV [SCENARIO...]}, by default all. Prints {@code
 * ok NAME} or {@code FAILED NAME: WHY} for each.
 */
final class Scenarios {
  interface Scenario {
    void run(Stage stage) throws Exception;
  }

  private static final AtomicBoolean FAILED = new AtomicBoolean();

  private Scenarios() {}

  public static void main(String[] arguments) throws InterruptedException {
    configureClients();
    // On a busy machine 5.x skips its first rebalance, and would try again only after 20 s.
    System.setProperty("rocketmq.client.rebalance.waitInterval", "3000");
    Map<String, Scenario> all = new LinkedHashMap<>();
    all.put("quick-start", Sending::quickStart);
    all.put("sends", Sending::everyWay);
    all.put("binary-headers", Sending::binaryHeaders);
    all.put("oversized", Sending::oversized);
    all.put("request-reply", Sending::requestReply);
    all.put("queries", Sending::queries);
    all.put("long-polling", Consuming::longPolling);
    all.put("lite-pull", Consuming::litePull);
    all.put("rebalance", Consuming::rebalance);
    all.put("offsets", Consuming::offsets);
    all.put("broadcast", Consuming::broadcast);
    all.put("orderly", Consuming::orderly);
    all.put("filters", Consuming::filters);
    all.put("retries", Holding::retries);
    all.put("delay-levels", Holding::delayLevels);
    all.put("transactions", Holding::transactions);
    Release.addScenarios(all);
    if (System.getenv("ACCESS_KEY") != null) {
      all.put("refusals", Logins::refusals);
    }

    List<String> named = List.of(arguments).subList(1, arguments.length);
    List<Thread> threads = new ArrayList<>();
    for (String name : named.isEmpty() ? all.keySet() : named) {
      Thread thread = new Thread(() -> play(name, all.get(name), arguments[0]), name);
      thread.start();
      // The first runs alone, so that the others' timeouts do not pass while classes load.
      if (threads.isEmpty()) {
        thread.join();
      }
      threads.add(thread);
    }
    for (Thread thread : threads) {
      thread.join();
    }
    System.out.flush();
    Runtime.getRuntime().halt(FAILED.get() ? 1 : 0);
  }

  /** Logs and local offsets go under $HOME. */
  static void configureClients() {
    System.setProperty("user.home", System.getenv("HOME"));
    // mqadmin's jar would otherwise turn the 5.x client's log off.
    System.setProperty("rmq.logback.configurationFile", "rmq.client.logback.xml");
    System.setProperty("rocketmq.log.level", "WARN");
    System.setProperty("rocketmq.client.logLevel", "WARN");
    Logins.configureTls();
  }

  private static void play(String name, Scenario scenario, String nameServer) {
    try (Stage stage = new Stage(nameServer, name)) {
      Stage.check(scenario != null, "there is no such scenario");
      scenario.run(stage);
      System.out.println("ok " + name);
    } catch (Exception | AssertionError | LinkageError failure) {
      FAILED.set(true);
      System.out.println("FAILED " + name + ": " + failure.toString().replace('\n', ' '));
      failure.printStackTrace();
    }
  }
}
