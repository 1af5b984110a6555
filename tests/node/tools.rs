//! Kafka's own command-line tools, unchanged. Each run starts a JVM, so each must earn its place.

use std::fs;

use serde_json::{Value, json};

use crate::support::driver::Tool;
use crate::support::requests::{EARLIEST, only};
use crate::support::{Batch, Node, Topic, assert_says, now_ms, scratch_dir, wait_for};

/// The named columns of a table's rows, sorted. No cell before the last may hold a space.
#[track_caller]
fn columns(lines: &[String], names: &str) -> Vec<String> {
    let mut table = lines.iter().skip_while(|line| !line.starts_with("GROUP "));
    let heading = table.next().unwrap_or_else(|| panic!("no table in {lines:#?}"));
    let place = |name| heading.split(' ').position(|known| known == name).expect(heading);
    let places: Vec<_> = names.split(' ').map(place).collect();
    let pick = |row: &String| {
        let cells: Vec<_> = row.split(' ').collect();
        places.iter().map(|&place| cells[place]).collect::<Vec<_>>().join(" ")
    };
    let mut rows: Vec<_> = table.map(pick).collect();
    rows.sort();
    rows
}

#[test]
fn topics() {
    let Some(tool) = Tool::find("kafka-topics") else { return };
    let node = Node::start();
    let run = |arguments| tool.run(node.kafka(), arguments);

    let create = "--create --topic orders --partitions 2 --config retention.ms=3600000";
    assert_eq!(run(create), ["Created topic orders."]);
    assert_says(&tool.start(node.kafka(), create, "").refusal(), &["orders", "already exists"]);
    assert_eq!(run("--alter --topic orders --partitions 3"), [""; 0]);

    let described = run("--describe --topic orders");
    let (heading, partitions) = described.split_first().unwrap();
    let facts = ["Topic: orders", "PartitionCount: 3 ReplicationFactor: 1", "retention.ms=3600000"];
    assert_says(heading, &facts);
    assert_eq!(partitions.len(), 3);
    for (index, line) in partitions.iter().enumerate() {
        assert_says(line, &[&format!("Partition: {index} Leader: 1 Replicas: 1 Isr: 1")]);
    }

    node.client().create(&Topic::named("kept"), 1, &[]);
    assert_eq!(run("--delete --topic orders"), [""; 0]);
    assert_eq!(run("--list --exclude-internal"), ["kept"]);
}

#[test]
fn configs() {
    let Some(tool) = Tool::find("kafka-configs") else { return };
    let node = Node::options().set("log.retention.ms", "2h").start();
    node.client().create(&Topic::named("orders"), 1, &[("retention.ms", "60000")]);
    let run = |arguments| tool.run(node.kafka(), arguments);

    let alter = "--topic orders --alter --delete-config retention.ms \
                 --add-config cleanup.policy=[compact,delete],retention.bytes=1000000";
    assert_eq!(run(alter), ["Completed updating config for topic orders."]);
    let bad = "--topic orders --alter --add-config retention.bytes=plenty";
    assert_says(&tool.start(node.kafka(), bad, "").refusal(), &["InvalidConfigurationException"]);

    let described = run("--topic orders --describe");
    let settings: Vec<_> =
        described[1..].iter().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(described[0], "Dynamic configs for topic orders are:");
    assert_eq!(settings, ["cleanup.policy=compact,delete", "retention.bytes=1000000"]);

    let all = [
        "All configs for topic orders are:",
        "\nretention.bytes=1000000 sensitive=false synonyms={DYNAMIC_TOPIC_CONFIG:retention.bytes=",
        "\nretention.ms=7200000 sensitive=false synonyms={STATIC_BROKER_CONFIG:log.retention.ms=",
        "\nmax.message.bytes=1048588 sensitive=false synonyms={DEFAULT_CONFIG:message.max.bytes=",
    ];
    assert_says(&run("--topic orders --describe --all").join("\n"), &all);
    let broker = [
        "All configs for broker 1 are:",
        "\nlog.retention.ms=7200000 sensitive=false synonyms={STATIC_BROKER_CONFIG:",
        "\nnum.partitions=1 sensitive=false synonyms={DEFAULT_CONFIG:",
    ];
    assert_says(&run("--broker 1 --describe --all").join("\n"), &broker);
}

#[test]
fn delete_records_get_offsets_and_log_dirs() {
    let tools = ["kafka-delete-records", "kafka-get-offsets", "kafka-log-dirs"].map(Tool::find);
    let [Some(delete_records), Some(get_offsets), Some(log_dirs)] = tools else { return };
    let node = Node::start();
    let mut client = node.client();
    let topic = client.create(&Topic::named("orders"), 2, &[]);
    let start = now_ms() - 1000;
    client.produce(&topic, 0, &Batch::at(start..start + 5));
    client.produce(&topic, 1, &Batch::filler(10_000));

    let dir = scratch_dir();
    let file = dir.path().join("offsets.json");
    let cut =
        json!({"version": 1, "partitions": [{"topic": "orders", "partition": 0, "offset": 2}]});
    fs::write(&file, cut.to_string()).unwrap();
    let flag = format!("--offset-json-file {}", file.display());
    let deleted = delete_records.run(node.kafka(), &flag);
    assert_eq!(deleted.last().unwrap(), "partition: orders-0 low_watermark: 2");
    assert_eq!(client.list_offset(&topic, 0, EARLIEST).offset, 2);

    let offsets = |arguments: &str| get_offsets.run(node.kafka(), arguments);
    assert_eq!(offsets("--topic orders"), ["orders:0:5", "orders:1:1"]);
    assert_eq!(offsets("--topic orders --time earliest"), ["orders:0:2", "orders:1:0"]);
    assert_eq!(
        offsets(&format!("--topic-partitions orders:0 --time {}", start + 3)),
        ["orders:0:3"]
    );

    let described = log_dirs.run(node.kafka(), "--describe --topic-list orders");
    let report: Value = serde_json::from_str(described.last().unwrap()).unwrap();
    assert_eq!(report["brokers"][0]["broker"], 1);
    let directories = report["brokers"][0]["logDirs"].as_array().unwrap();
    assert!(directories.iter().all(|directory| directory["error"].is_null()), "{report}");
    let partitions = directories.iter().flat_map(|one| one["partitions"].as_array().unwrap());
    let filled = only(partitions.filter(|one| one["partition"] == "orders-1").collect());
    assert!((10_000..11_000).contains(&filled["size"].as_u64().unwrap()), "{report}");
}

#[test]
fn console_tools_and_consumer_groups() {
    let tools = ["kafka-console-producer", "kafka-console-consumer", "kafka-consumer-groups"];
    let [Some(producer), Some(consumer), Some(groups)] = tools.map(Tool::find) else { return };
    let node = Node::options().set("group.initial.rebalance.delay.ms", 0).start();
    let address = node.kafka();
    let mut client = node.client();
    let topic = client.create(&Topic::named("orders"), 1, &[]);
    let run = |arguments: &str| groups.run(address, &format!("--group billing {arguments}"));
    let lag = || columns(&run("--describe"), "TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG");
    let consume = "--topic orders --group billing --command-property client.id=till";

    producer.start(address, "--topic orders", "a\nb\nc\n").finish();
    let read = consumer.run(address, &format!("{consume} --from-beginning --max-messages 2"));
    assert_eq!(read, ["a", "b"]);
    assert_eq!(lag(), ["orders 0 2 3 1"]);

    let mut member = consumer.start(address, &format!("{consume} --max-messages 2"), "");
    wait_for("the member to resume", || (!member.lines_so_far().is_empty()).then_some(()));
    let state = run("--describe --state").pop().unwrap();
    assert_eq!(state, format!("billing {address} (1) range Stable 1"));
    let members = run("--describe --members --verbose");
    let shown = columns(&members, "HOST CLIENT-ID #PARTITIONS CURRENT-ASSIGNMENT");
    assert_eq!(shown, ["/127.0.0.1 till 1 orders:0"]);
    assert_says(&run("--delete").join("\n"), &["GroupNotEmptyException"]);
    // Ahead of the clock, for --by-duration to find.
    let later = now_ms() + 1_800_000;
    client.produce(&topic, 0, &Batch::at([later]));
    assert_eq!(member.finish()[0], "c");
    assert_eq!(columns(&groups.run(address, "--list --state"), "GROUP STATE"), ["billing Empty"]);

    // The shift starts from what the reset before it stored.
    for (mode, offset) in [("--to-earliest", 0), ("--by-duration PT0S", 3), ("--shift-by -1", 2)] {
        let reset = run(&format!("--reset-offsets --topic orders {mode} --execute"));
        assert_eq!(columns(&reset, "TOPIC PARTITION NEW-OFFSET"), [format!("orders 0 {offset}")]);
    }
    assert_eq!(lag(), ["orders 0 2 4 2"]);

    client.create(&Topic::named("refunds"), 1, &[]);
    run("--reset-offsets --topic refunds --to-latest --execute");
    let deleted = run("--delete-offsets --topic orders");
    assert_eq!(deleted.last().unwrap(), "orders 0 Successful");
    assert_eq!(lag(), ["refunds 0 0 0 0"]);
    assert_eq!(
        run("--delete"),
        ["Deletion of requested consumer groups ('billing') was successful."]
    );
    assert_eq!(groups.run(address, "--list"), [""; 0]);
}
