import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.ScramCredentialInfo;
import org.apache.kafka.clients.admin.ScramMechanism;
import org.apache.kafka.clients.admin.UserScramCredentialUpsertion;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Makes a user with ACLs, and has it produce over TLS until the input ends, and then consume. */
record LoginDriver(String broker, String authority) {
  private static final List<String> MECHANISMS = List.of("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512");
  private static final String TOPIC = "anns-topic";
  private static final String PASSWORD = "sesame";

  void run(String adminPassword) throws InterruptedException, ExecutionException {
    try (Admin admin = Admin.create(config("SCRAM-SHA-512", "admin", adminPassword))) {
      prepare(admin);
      consume(produce());
      try (var producer = producer("PLAIN")) {
        expectRefusal(producer.send(new ProducerRecord<>("closed", "x")));
      }
      try (Admin impostor = Admin.create(config("SCRAM-SHA-256", "ann", "wrong"))) {
        expectRefusal(impostor.describeCluster().clusterId());
      }
      System.out.println("deleted acls " + admin.deleteAcls(List.of(AclBindingFilter.ANY)).all().get().size());
    }
  }

  private static void prepare(Admin admin) throws InterruptedException, ExecutionException {
    admin.createTopics(List.of(new NewTopic(TOPIC, 1, (short) 1))).all().get();
    for (var mechanism : List.of(ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512)) {
      var upsertion = new UserScramCredentialUpsertion("ann", new ScramCredentialInfo(mechanism, 4096), PASSWORD);
      admin.alterUserScramCredentials(List.of(upsertion)).all().get();
    }
    var ann = admin.describeUserScramCredentials().all().get().get("ann");
    System.out.println("mechanisms " + ann.credentialInfos().size());
    var allowed = new AccessControlEntry("User:ann", "*", AclOperation.ALL, AclPermissionType.ALLOW);
    var acls =
        List.of(ResourceType.TOPIC, ResourceType.GROUP).stream()
            .map(type -> new AclBinding(new ResourcePattern(type, "anns-", PatternType.PREFIXED), allowed))
            .toList();
    admin.createAcls(acls).all().get();
    System.out.println("acls " + admin.describeAcls(AclBindingFilter.ANY).values().get().stream().filter(acls::contains).count());
  }

  private int produce() throws InterruptedException, ExecutionException {
    var producers = MECHANISMS.stream().map(this::producer).toList();
    var inputEnded = CompletableFuture.runAsync(() -> new Scanner(System.in).hasNextLine());
    int sent = 0;
    while (!inputEnded.isDone()) {
      sent += sendOneEach(producers);
    }
    producers.forEach(KafkaProducer::close);
    MECHANISMS.forEach(mechanism -> System.out.println("produced with " + mechanism));
    return sent;
  }

  private static int sendOneEach(List<KafkaProducer<String, String>> producers)
      throws InterruptedException, ExecutionException {
    List<Future<?>> results = new ArrayList<>();
    producers.forEach(producer -> results.add(producer.send(new ProducerRecord<>(TOPIC, "x"))));
    for (var result : results) {
      result.get();
    }
    return results.size();
  }

  private void consume(int count) {
    var config = config("SCRAM-SHA-256", "ann", PASSWORD);
    config.putAll(Map.of("group.id", "anns-group", "auto.offset.reset", "earliest"));
    try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(TOPIC));
      int seen = 0;
      while (seen < count) {
        seen += consumer.poll(Duration.ofSeconds(1)).count();
      }
      consumer.commitSync();
      System.out.println(seen == count ? "consumed all" : "consumed " + seen + " of " + count);
    }
  }

  private static void expectRefusal(Future<?> result) throws InterruptedException {
    try {
      System.out.println("allowed: " + result.get());
    } catch (ExecutionException refusal) {
      System.out.println(refusal.getCause().getClass().getSimpleName());
    }
  }

  private KafkaProducer<String, String> producer(String mechanism) {
    return new KafkaProducer<>(config(mechanism, "ann", PASSWORD), new StringSerializer(), new StringSerializer());
  }

  private Map<String, Object> config(String mechanism, String user, String password) {
    String module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
    String jaas = "org.apache.kafka.common.security.%s required username=\"%s\" password=\"%s\";";
    return new HashMap<>(
        Map.of(
            "bootstrap.servers", broker,
            "security.protocol", "SASL_SSL",
            "ssl.truststore.type", "PEM",
            "ssl.truststore.location", authority,
            "sasl.mechanism", mechanism,
            "sasl.jaas.config", jaas.formatted(module, user, password)));
  }
}
