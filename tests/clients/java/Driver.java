import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Drives the Java client. docs/testing.md describes the commands and the line format. */
public final class Driver {
  private Driver() {}

  public static void main(String[] args) throws Exception {
    String broker = args[1];
    switch (args[0]) {
      case "produce" -> produce(broker, args[2], args[3]);
      case "consume" -> consume(broker, args[2], Integer.parseInt(args[3]), Integer.parseInt(args[4]));
      case "join" -> GroupDriver.run(broker, Arrays.copyOfRange(args, 2, args.length));
      case "transact" -> TransactionDriver.run(broker, args[2]);
      case "share" -> ShareDriver.run(broker, args[2]);
      case "log-in" -> new LoginDriver(broker, args[2]).run(args[3]);
      case "offset-for-time" -> offsetForTime(broker, args[2], Long.parseLong(args[3]));
      default -> AdminDriver.run(broker, args[0], Arrays.copyOfRange(args, 2, args.length));
    }
  }

  private static void produce(String broker, String topic, String codec) throws Exception {
    Map<String, Object> config = Map.of("bootstrap.servers", broker, "compression.type", codec);
    var bytes = new ByteArraySerializer();
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try (var producer = new KafkaProducer<>(config, bytes, bytes)) {
      List<Future<RecordMetadata>> results = new ArrayList<>();
      input.lines().forEach(line -> results.add(producer.send(parse(topic, line))));
      for (Future<RecordMetadata> result : results) {
        result.get();
      }
    }
  }

  private static void consume(String broker, String topic, int partitions, int count) {
    try (var consumer = consumer(broker)) {
      var assigned = IntStream.range(0, partitions).mapToObj(p -> new TopicPartition(topic, p)).toList();
      consumer.assign(assigned);
      consumer.seekToBeginning(assigned);
      for (int seen = 0; seen < count; ) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          System.out.println(format(record));
          seen++;
        }
      }
    }
  }

  private static void offsetForTime(String broker, String topic, long time) {
    try (var consumer = consumer(broker)) {
      var partition = new TopicPartition(topic, 0);
      var found = consumer.offsetsForTimes(Map.of(partition, time)).get(partition);
      System.out.println(found == null ? "none" : found.offset() + " " + found.timestamp());
    }
  }

  private static KafkaConsumer<byte[], byte[]> consumer(String broker) {
    var bytes = new ByteArrayDeserializer();
    Map<String, Object> config = Map.of("bootstrap.servers", broker, "auto.offset.reset", "none");
    return new KafkaConsumer<>(config, bytes, bytes);
  }

  private static ProducerRecord<byte[], byte[]> parse(String topic, String line) {
    String[] words = line.split(" ");
    var record = new ProducerRecord<>(topic, Integer.valueOf(words[0]), decode(words[1]), decode(words[2]));
    for (int i = 3; i < words.length; i += 2) {
      record.headers().add(new String(decode(words[i]), StandardCharsets.UTF_8), decode(words[i + 1]));
    }
    return record;
  }

  static String format(ConsumerRecord<byte[], byte[]> record) {
    var line = new StringJoiner(" ");
    line.add(Long.toString(record.offset())).add(Integer.toString(record.partition()));
    line.add(encode(record.key())).add(encode(record.value()));
    for (Header header : record.headers()) {
      line.add(encode(header.key().getBytes(StandardCharsets.UTF_8))).add(encode(header.value()));
    }
    return line.toString();
  }

  private static byte[] decode(String word) {
    return word.equals("-") ? null : HexFormat.of().parseHex(word.substring(1));
  }

  private static String encode(byte[] bytes) {
    return bytes == null ? "-" : "x" + HexFormat.of().formatHex(bytes);
  }
}
