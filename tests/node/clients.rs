//! Stock Kafka clients, with their default settings and partitions assigned by hand.

use std::net::SocketAddr;

use bytes::Bytes;

use crate::support::driver::{Driver, Tool, consumed_line};
use crate::support::{Batch, Broker, Client, Codec, Node, Record, Stop, Topic, now_ms, wait_for};

const CLIENTS: [&str; 6] =
    ["java", "confluent-kafka", "kafka-python", "kcat", "sarama", "franz-go"];
/// One for each shard.
const PARTITIONS: i32 = 4;
/// Clients send a batch uncompressed if compression does not shrink it; this much always does.
const COMPRESSIBLE_BYTES: usize = 4000;

/// One partition's records, labelled so that no two runs or partitions are alike.
fn sample(writer: &Driver, label: &str) -> Vec<Record> {
    let field = |bytes: &[u8]| Some(Bytes::copy_from_slice(bytes));
    let record = |key, value| Record { key, value, ..Record::default() };
    let own = field(label.as_bytes());
    let mut headers = vec![
        ("origin".into(), own.clone()),
        ("twice".into(), field(b"1")),
        ("twice".into(), field(b"2")),
        ("empty".into(), field(b"")),
    ];
    // kafka-python refuses to send a null header.
    if writer.name != "kafka-python" {
        headers.push(("null".into(), None));
    }
    let every_byte: Vec<u8> = (0..=255).collect();
    let mut records = vec![
        record(None, own.clone()),
        record(field(b""), own.clone()),
        record(own.clone(), field(b"")),
        record(field(&every_byte), field(&every_byte)),
    ];
    records.extend((0..5).map(|n| {
        record(
            own.clone(),
            field(format!("{label} {n};").repeat(COMPRESSIBLE_BYTES / 4).as_bytes()),
        )
    }));
    records.push(Record { headers, ..record(own.clone(), own.clone()) });
    records.push(record(own, None));
    records
}

/// A topic, and the records that each of its partitions should hold.
struct Ledger {
    broker: SocketAddr,
    topic: Topic,
    partitions: Vec<Vec<Record>>,
}

impl Ledger {
    fn new(broker: SocketAddr) -> Self {
        let topic = Client::connect(broker).new_topic(PARTITIONS);
        Self { broker, topic, partitions: vec![Vec::new(); PARTITIONS as usize] }
    }

    fn write(&mut self, writer: &Driver, codec: Codec) {
        let mut records = Vec::new();
        for (partition, expected) in (0..).zip(&mut self.partitions) {
            let sample = sample(writer, &format!("{}/{}/{partition}", writer.name, codec.name()));
            records.extend(sample.iter().map(|record| (partition, record.clone())));
            expected.extend(sample);
        }
        writer.produce(self.broker, &self.topic, codec, &records);
    }

    fn count(&self) -> usize {
        self.partitions.iter().map(Vec::len).sum()
    }

    #[track_caller]
    fn assert_read(&self, reader: &str, lines: &[String]) {
        assert_eq!(lines.len(), self.count(), "records that {reader} read");
        for (partition, records) in (0..).zip(&self.partitions) {
            let word = partition.to_string();
            let mut read = lines.iter().filter(|line| line.split(' ').nth(1) == Some(&word));
            for (offset, record) in (0..).zip(records) {
                let expected = consumed_line(offset, partition, record);
                let line = read.next().map_or("nothing", String::as_str);
                assert!(
                    line == expected,
                    "{reader} read\n{line:.300}\nin place of\n{expected:.300}"
                );
            }
        }
    }

    fn read_back(&self, reader: &Driver) {
        let run = reader.consume(self.broker, &self.topic, PARTITIONS, self.count());
        self.assert_read(reader.name, &run.finish());
    }
}

fn round_trip(name: &'static str, idempotent_by_default: bool) {
    let Some(driver) = Driver::find(name) else { return };
    let broker = Broker::start();
    let mut client = broker.client();
    let mut ledger = Ledger::new(broker.address());
    for codec in Codec::ALL {
        let first = ledger.partitions[0].len() as i64;
        ledger.write(&driver, codec);
        for partition in 0..PARTITIONS {
            let batches = client.fetch_all(&ledger.topic, partition);
            let new: Vec<_> = batches.iter().filter(|batch| batch.base_offset >= first).collect();
            let large = |record: &Record| {
                record.value.as_ref().is_some_and(|v| v.len() >= COMPRESSIBLE_BYTES)
            };
            let compressible = new.iter().filter(|batch| batch.records.iter().any(large));
            let mut codecs: Vec<_> = compressible.map(|batch| batch.codec).collect();
            codecs.dedup();
            assert_eq!(codecs, [codec], "the codec that {name} stored");
            assert!(new.iter().all(|batch| (batch.producer_id >= 0) == idempotent_by_default));
        }
    }
    let mut stored = Vec::new();
    for partition in 0..PARTITIONS {
        let records = (0..).zip(client.records(&ledger.topic, partition));
        stored.extend(records.map(|(offset, record)| consumed_line(offset, partition, &record)));
    }
    ledger.assert_read("a raw fetch", &stored);
    ledger.read_back(&driver);
}

#[test]
fn java_round_trip() {
    round_trip("java", true);
}

#[test]
fn confluent_kafka_round_trip() {
    round_trip("confluent-kafka", false);
}

#[test]
fn kafka_python_round_trip() {
    round_trip("kafka-python", true);
}

#[test]
fn kcat_round_trip() {
    round_trip("kcat", false);
}

#[test]
fn franz_go_round_trip() {
    round_trip("franz-go", true);
}

#[test]
fn sarama_round_trip() {
    round_trip("sarama", false);
}

#[test]
fn each_client_reads_what_the_others_wrote() {
    let drivers: Vec<_> = CLIENTS.into_iter().filter_map(Driver::find).collect();
    let broker = Broker::start();
    let mut ledger = Ledger::new(broker.address());
    for (writer, codec) in drivers.iter().zip(Codec::ALL[1..].iter().cycle()) {
        ledger.write(writer, *codec);
    }
    drivers.iter().for_each(|reader| ledger.read_back(reader));
}

#[test]
fn running_consumers_carry_on_through_a_kill() {
    let drivers: Vec<_> = CLIENTS.into_iter().filter_map(Driver::find).collect();
    let Some(writer) = drivers.last() else { return };
    let mut node = Node::options().start_on_fixed_port();
    for reader in &drivers {
        let mut ledger = Ledger::new(node.kafka());
        ledger.write(writer, Codec::None);
        let run = reader.consume(ledger.broker, &ledger.topic, PARTITIONS, 2 * ledger.count());
        wait_for("the first record", || run.has_output().then_some(()));
        node.restart(Stop::Kill);
        ledger.write(writer, Codec::Lz4);
        ledger.assert_read(reader.name, &run.finish());
    }
}

#[test]
fn every_client_reads_a_compacted_topic_across_its_gaps() {
    let Some(kcat) = Tool::find("kcat") else { return };
    let node = Node::options().set("log.retention.check.interval.ms", 50).start();
    let mut client = node.client();
    let settings = [
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", "100"),
        ("min.cleanable.dirty.ratio", "0.01"),
        ("delete.retention.ms", "0"),
    ];
    let topic = client.create(&Topic::unique(), 1, &settings);
    let mut written = Vec::new();
    // A capital letter is the key's tombstone.
    let mut write = |keys: &str, codec| {
        let batch = keys.chars().map(|key| {
            let record = Record::new(written.len().to_string());
            written.push(Record {
                key: Some(key.to_lowercase().to_string().into()),
                value: record.value.filter(|_| key.is_lowercase()),
                ..record
            });
            written[written.len() - 1].clone()
        });
        client.produce(&topic, 0, &Batch::new(batch.collect()).compressed(codec));
    };
    // Gaps at the log's start, at a batch's start, middle and end, and at the log's end.
    write("ab", Codec::None);
    write("acbda", Codec::Lz4);
    write("ez", Codec::Gzip);
    write("abez", Codec::None);
    write("Z", Codec::None);
    let kept = [3, 5, 9, 10, 11];

    // With -e, kcat ends only if its position reaches the end of the log.
    let to_the_end = format!("-C -t {} -o beginning -e -q -f %o\\n", *topic.name);
    let offsets = kept.map(|offset| offset.to_string());
    wait_for("compaction", || (kcat.run(node.kafka(), &to_the_end) == offsets).then_some(()));

    write("y", Codec::None);
    let line = |offset: i64| consumed_line(offset, 0, &written[offset as usize]);
    let expected: Vec<_> = kept.into_iter().chain([14]).map(line).collect();
    for reader in CLIENTS.into_iter().filter_map(Driver::find) {
        let read = reader.consume(node.kafka(), &topic, 1, expected.len()).finish();
        assert_eq!(read, expected, "what {} read", reader.name);
    }
}

#[test]
fn java_admin_creates_lists_describes_and_deletes_a_topic() {
    let Some(java) = Driver::find("java") else { return };
    let broker = Broker::start();
    let address = broker.address();
    let name = Topic::unique().name.to_string();
    let admin = |command, arguments: &[&str]| java.run(command, address, arguments);

    assert_eq!(admin("create-topic", &[&name, "3"]), ["partitions=3 replicas=1"]);
    assert_eq!(admin("create-topic", &[&name, "3"]), ["TopicExistsException"]);
    assert!(admin("list-topics", &[]).contains(&name));
    let partitions = [0, 1, 2].map(|index| format!("{index} leader={address} replicas=1 isr=1"));
    assert_eq!(admin("describe-topic", &[&name]), partitions);
    assert_eq!(admin("delete-topic", &[&name]), [""; 0]);
    assert_eq!(admin("describe-topic", &[&name]), ["UnknownTopicOrPartitionException"]);
}

#[test]
fn java_finds_offsets_for_times() {
    let Some(java) = Driver::find("java") else { return };
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let start = now_ms() - 1000;
    client.produce(&topic, 0, &Batch::at([start, start + 10]));
    client.produce(&topic, 0, &Batch::at([start + 20, start + 30]).compressed(Codec::Gzip));
    let find = |time: i64| {
        java.run("offset-for-time", broker.address(), &[&topic.name, &time.to_string()])
    };
    assert_eq!(find(start + 21), [format!("3 {}", start + 30)]);
    assert_eq!(find(start + 31), ["none"]);
}
