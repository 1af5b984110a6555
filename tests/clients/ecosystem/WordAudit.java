import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * Feeds {@link WordCount} and checks it: {@code WordAudit BROKERS}. Each word's committed counts
 * must be 1, 2, 3 and so on, up to the number that was sent. It prints how many words have been
 * counted whenever that grows, and stops sending at the first byte of its input.
 */
public final class WordAudit {
  private static final int VOCABULARY = 200;
  private static final int WORDS_AT_ONCE = 20;
  private static final Duration PAUSE = Duration.ofMillis(100);
  /** For a count too many to show up. */
  private static final Duration AFTERMATH = Duration.ofSeconds(15);

  private final Clients clients;
  private final Map<String, Long> sent = new ConcurrentHashMap<>();
  private final Map<String, Long> counted = new HashMap<>();

  private WordAudit(Clients clients) {
    this.clients = clients;
  }

  public static void main(String[] args) {
    new WordAudit(new Clients(args[0])).run();
  }

  private void run() {
    var feeding = CompletableFuture.runAsync(this::feed);
    try (var consumer = clients.reader(WordCount.COUNTS)) {
      while (!feeding.isDone() || !counted.equals(sent)) {
        if (feeding.isDone()) {
          feeding.join();
        }
        var records = consumer.poll(Duration.ofSeconds(1));
        records.forEach(this::check);
        if (!records.isEmpty()) {
          System.out.println(counted.values().stream().mapToLong(count -> count).sum());
        }
      }
      feeding.join();
      consumer.poll(AFTERMATH).forEach(this::check);
    }
  }

  private void check(ConsumerRecord<String, String> record) {
    long expected = counted.merge(record.key(), 1L, Long::sum);
    if (Long.parseLong(record.value()) != expected || expected > sent.get(record.key())) {
      throw new AssertionError(
          "count %d of %d words is %s".formatted(expected, sent.get(record.key()), record));
    }
  }

  private void feed() {
    var random = new Random(1);
    try (var producer = clients.producer()) {
      while (System.in.available() == 0) {
        List<String> words = random.ints(WORDS_AT_ONCE, 0, VOCABULARY).mapToObj(n -> "w" + n).toList();
        words.forEach(word -> sent.merge(word, 1L, Long::sum));
        Clients.sendAll(
            producer,
            words.stream()
                .map(word -> new ProducerRecord<>(WordCount.WORDS, "k" + random.nextInt(), word))
                .toList());
        Thread.sleep(PAUSE.toMillis());
      }
    } catch (Exception error) {
      throw new IllegalStateException("a word was not acknowledged", error);
    }
  }
}
