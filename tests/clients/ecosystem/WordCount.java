import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/** A Streams instance: {@code WordCount BROKERS STATE_DIR}. It exits if Streams gives up. */
public final class WordCount {
  static final String WORDS = "words";
  static final String COUNTS = "counts";

  private WordCount() {}

  public static void main(String[] args) {
    var config = new Properties();
    config.put("application.id", "word-count");
    config.put("bootstrap.servers", args[0]);
    config.put("state.dir", args[1]);
    config.put("processing.guarantee", "exactly_once_v2");
    // Every change of a count is then written out, and so can be checked.
    config.put("statestore.cache.max.bytes", 0);
    config.put("repartition.purge.interval.ms", 5000);
    config.put("session.timeout.ms", 10_000);

    var text = Serdes.String();
    var builder = new StreamsBuilder();
    builder
        .stream(WORDS, Consumed.with(text, text))
        .groupBy((key, word) -> word, Grouped.with(text, text))
        .count()
        .toStream()
        .mapValues(count -> Long.toString(count))
        .to(COUNTS, Produced.with(text, text));

    var streams = new KafkaStreams(builder.build(), config);
    streams.setStateListener(
        (state, before) -> {
          if (state == KafkaStreams.State.ERROR) {
            Runtime.getRuntime().halt(1);
          }
        });
    streams.start();
  }
}
