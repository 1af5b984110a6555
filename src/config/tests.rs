use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use super::units::{GIB, MIB};
use super::*;

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn load(file: impl AsRef<[u8]>, variables: Pairs, sets: Pairs) -> Result<Settings, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("node.toml");
    fs::write(&path, file).unwrap();
    let argument = |&(key, value): &(&str, &str)| Argument {
        flag: "--set",
        key: key.into(),
        value: value.into(),
    };
    let arguments: Vec<_> = sets.iter().map(argument).collect();
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
    Settings::load(Some(&path), variables, &arguments).map_err(|error| error.to_string())
}

fn overrides(pairs: Pairs) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, impl ToString>, part: &str) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(message.contains(part), "{message:?} lacks {part:?}");
}

#[test]
fn the_reference_page_is_current() {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md"));
    assert!(page.unwrap() == reference_page(), "run `cargo run -- settings > docs/settings.md`");
}

#[test]
fn the_example_on_the_reference_page_loads() {
    let page = reference_page();
    let example = page.split("```").nth(1).unwrap().strip_prefix("toml").unwrap();
    let settings = load(example, &[], &[]).unwrap();
    assert_eq!(settings.cores, Some(vec![0, 2, 3, 4, 5]));
    assert_eq!(settings.memory_budget(), 1536 * MIB);
    assert_eq!(settings.num_partitions, 6);
    assert_eq!(settings.connections_max_idle, Duration::from_secs(300));
}

#[test]
fn declarations_are_consistent() {
    let defaults = Settings::default();
    for declaration in node::DECLARATIONS {
        assert_eq!((declaration.show)(&defaults), declaration.default);
        assert_eq!(declaration.key.trim_end_matches(".ms").replace('.', "_"), declaration.field);
    }
    assert!(topic::DECLARATIONS.iter().all(|topic| inert::find(topic.key).is_none()));
    for inert in inert::DECLARATIONS {
        assert_eq!(inert.respell(inert.default).unwrap(), inert.default);
    }
}

#[test]
fn later_places_win_and_are_remembered() {
    let settings = load(
        "node.id = 2\nshards = 2\nnum.partitions = 2",
        &[("RINGMQ_SHARDS", "3"), ("RINGMQ_NUM_PARTITIONS", "3")],
        &[("num.partitions", "9"), ("num.partitions", "4")],
    )
    .unwrap();
    assert_eq!(
        (settings.node_id.unwrap().0, settings.shards, settings.num_partitions),
        (2, Some(3), 4)
    );
    assert!(matches!(settings.sources.of("node.id"), Source::File { line: 1, .. }));
    assert_eq!(settings.sources.of("shards"), Source::Variable("RINGMQ_SHARDS".into()));
    assert_eq!(settings.sources.of("num.partitions"), Source::Flag("--set"));
    assert_eq!(settings.sources.of("flush"), Source::Default);
}

#[test]
fn files_read_as_people_save_them() {
    let file =
        "\u{feff}flush = 'async'\r\nflush.async.interval.ms = 1_000\r\n[http]\r\nport = 0x50";
    let settings = load(file, &[], &[]).unwrap();
    assert_eq!(settings.flush, Flush::Async);
    assert_eq!(settings.flush_async_interval, Duration::from_secs(1));
    assert_eq!(settings.http_port, Some(80));
    assert!(matches!(settings.sources.of("http.port"), Source::File { line: 4, .. }));
}

#[test]
fn file_errors_name_the_line() {
    let refused = |file: &[u8], part| assert_refused(load(file, &[], &[]), part);
    refused(b"\n[num]\npartitions = 0", "node.toml:3: invalid value \"0\" for num.partitions");
    refused(b"\nflush = async", "node.toml:2: \"flush = async\" is not valid TOML");
    refused(b"node.id = 1\n'node.id' = 2", "node.toml:2: node.id is already set on line 1");
    refused(b"memory = 2GiB", "go in quotes");
    refused(b"log.preallocate = true", "not supported");
    refused(b"node.id = 1\nnode.id = 2", "node.toml:2:");
    refused(b"data.dir = ['a', 'b']", "invalid value \"[a,b]\" for data.dir");
    refused(b"\n# \xff", "node.toml:2: this is not UTF-8");
    refused(&vec![b'\n'; MIB + 1], "larger than 1MiB");
    refused(format!("a = {}", "[".repeat(100_000)).as_bytes(), "not valid TOML");
    refused(format!("{}a = 1", "a.".repeat(100_000)).as_bytes(), "node.toml:1:");
}

#[test]
fn mistyped_keys_get_a_suggestion() {
    for (typed, meant) in [
        ("num.partition", "num.partitions"),
        ("data_dir", "data.dir"),
        ("hots", "host"),
        ("max.message.bytes", "message.max.bytes"),
        ("log.dirs", "data.dir"),
    ] {
        assert_refused(load("", &[], &[(typed, "1")]), &format!("did you mean {meant}?"));
    }
    assert_refused(load("", &[("RINGMQ_MEMROY", "1g")], &[]), "did you mean RINGMQ_MEMORY?");
    assert_refused(load("", &[], &[("\x1b[2J", "1")]), r#""\u{1b}[2J"; `ringmq settings`"#);
}

#[test]
fn a_key_in_another_unit_is_refused_with_the_unit() {
    let advice = "use log.retention.ms, which takes a unit, as in `12h`";
    assert_refused(load("log.retention.hours = 168", &[], &[]), advice);
    let variable = [("RINGMQ_LOG_RETENTION_MINUTES", "5")];
    assert_refused(load("", &variable, &[]), "use RINGMQ_LOG_RETENTION_MS, which");
}

#[test]
fn service_links_and_empty_variables_are_ignored() {
    let variables = [
        ("RINGMQ_SERVICE_HOST", "10.0.0.1"),
        ("RINGMQ_SERVICE_PORT_KAFKA", "9092"),
        ("RINGMQ_PORT", "tcp://10.0.0.1:9092"),
        ("RINGMQ_PORT_9092_TCP_ADDR", "10.0.0.1"),
        ("RINGMQ_KAFKA_PORT", "tcp://10.0.0.1:9092"),
        ("RINGMQ_MEMORY", ""),
        ("HOME", "/"),
    ];
    assert_eq!(load("", &variables, &[]), Ok(Settings::default()));
    assert_refused(load("", &[("RINGMQ_PORT", "9093")], &[]), "did you mean RINGMQ_KAFKA_PORT?");
}

#[test]
fn bad_values_are_refused() {
    for (key, values) in [
        ("cores", &["", "1,1", "0-3,2", "3-1", "0-99999999999", "-1", "0,"][..]),
        ("memory", &["256", "63MiB", "1,5g", "-1g", "1.2.3g", "g", "99999999999999999999t"]),
        ("message.max.bytes", &["1.000", "2GiB"]),
        ("kafka.port", &["65536", "-1"]),
        ("advertise", &["0.0.0.0", "broker:9092", "a b", "1.2.3", ""]),
        ("data.dir", &["", "~/data"]),
        ("flush.async.interval.ms", &["0", "1.5", "unlimited", "10 parsecs"]),
    ] {
        for value in values {
            assert_refused(load("", &[], &[(key, value)]), &format!("for {key}: expected"));
        }
    }
}

#[test]
fn values_must_agree() {
    assert_refused(load("host = '::'", &[], &[]), "--advertise");
    let flags = [("advertise", "mq.example"), ("auth", "off")];
    let settings = load("host = '0.0.0.0'", &[], &flags).unwrap();
    assert_eq!(settings.advertised_host(), "mq.example");
    assert_refused(load("http.port = 9092", &[], &[]), "both 9092");
    assert!(load("http.port = 0\nkafka.port = 0", &[], &[]).is_ok());
    assert_eq!(load("http.port = 'off'", &[], &[]).unwrap().http_port, None);
}

#[test]
fn units_read_as_typed() {
    for (text, bytes) in [("256MiB", 256 * MIB), ("2 Gi", 2 * GIB), ("10MB", 10_000_000)] {
        assert_eq!(parse_size(text), Some(bytes));
        assert_eq!(parse_size(&show_size(bytes)), Some(bytes));
    }
    for (text, milliseconds) in [("250", 250), ("1.5 S", 1500), ("7d", 604_800_000), ("0", 0)] {
        let duration = Duration::from_millis(milliseconds);
        assert_eq!(parse_duration(text), Some(duration));
        assert_eq!(parse_duration(&show_duration(duration)), Some(duration));
    }
}

#[test]
fn topics_override_the_node() {
    let node = load("", &[], &[("flush", "async")]).unwrap();
    let own = overrides(&[("max.message.bytes", "2MiB")]);
    let topic = TopicSettings::resolve(&node, &own).unwrap();
    assert_eq!((topic.flush, topic.max_message_bytes), (Flush::Async, 2 * MIB));

    let described = TopicSettings::describe(&node, &own);
    let rows: Vec<_> = described.iter().map(|d| (d.key, &*d.value, d.source.clone())).collect();
    let expected = [
        ("flush", "async", Source::Flag("--set")),
        ("max.message.bytes", "2097152", Source::Topic),
        ("message.timestamp.type", "CreateTime", Source::Default),
        ("message.timestamp.before.max.ms", "9223372036854775807", Source::Default),
        ("message.timestamp.after.max.ms", "3600000", Source::Default),
    ];
    assert_eq!(rows[..expected.len()], expected);

    let copied = described.into_iter().map(|row| (row.key.to_owned(), row.value)).collect();
    assert_eq!(TopicSettings::resolve(&Settings::default(), &copied).unwrap(), topic);
}

#[test]
fn bad_topic_settings_are_refused() {
    let resolve =
        |key, value| TopicSettings::resolve(&Settings::default(), &overrides(&[(key, value)]));
    assert_refused(resolve("message.format.version", "1"), "not supported");
    assert_refused(resolve("retention.ms", "-2"), "for retention.ms: expected");
    assert_refused(resolve("cleanup.policy", "compact,"), "for cleanup.policy: expected");
    assert_refused(resolve("min.cleanable.dirty.ratio", "NaN"), "a number from 0 to 1");
    assert_refused(resolve("segment.bytes", "1"), "for segment.bytes: expected");
    assert_refused(resolve("segment.byte", "1"), "did you mean segment.bytes?");
    assert_refused(resolve("min.insync.replicas", "0"), "a whole number from 1");
    assert_refused(resolve("leader.replication.throttled.replicas", "0:1,2"), "PARTITION:BROKER");
    let lags = overrides(&[("min.compaction.lag.ms", "2s"), ("max.compaction.lag.ms", "1s")]);
    assert_refused(TopicSettings::check(&Settings::default(), &lags), "cannot be above");
    assert!(TopicSettings::resolve(&Settings::default(), &lags).is_ok());
    assert_refused(resolve("message.max.bytes", "1"), "did you mean max.message.bytes?");
    assert_refused(resolve("max.message.bytes", "big"), "\"big\" for max.message.bytes");
}

#[test]
fn the_default_budget_follows_the_machine_and_the_cgroup() {
    let budget = |files: Pairs| {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("proc/meminfo", "MemTotal:  8388608 kB\n")].iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        memory::budget_under(root.path())
    };
    let v2 = ("proc/self/cgroup", "0::/a/b\n");
    let unlimited = ("sys/fs/cgroup/a/b/memory.max", "max\n");
    assert_eq!(budget(&[v2, unlimited]), 2 * GIB);
    assert_eq!(budget(&[v2, unlimited, ("sys/fs/cgroup/a/memory.max", "1073741824\n")]), 768 * MIB);
    assert_eq!(budget(&[v2, ("sys/fs/cgroup/memory.max", "1048576\n")]), 64 * MIB);

    let v1 = ("proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/x\n");
    let limit = "sys/fs/cgroup/memory/memory.limit_in_bytes";
    assert_eq!(budget(&[v1, (limit, "536870912\n")]), 384 * MIB);
    assert_eq!(budget(&[v1, (limit, "9223372036854771712\n")]), 2 * GIB);
}

#[test]
fn a_stored_override_that_is_unknown_costs_a_topic_no_record_and_no_other_override() {
    let overrides =
        [("retention.copies", "2"), ("min.insync.replicas", "2"), ("retention.ms", "5")];
    let overrides = overrides.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    assert!(TopicSettings::resolve(&Settings::default(), &overrides).is_err());
    let topic = TopicSettings::salvage(&Settings::default(), &overrides);
    assert_eq!((topic.retention, topic.retention_bytes), (None, None));
    assert_eq!((topic.cleanup_policy.compact, topic.min_insync_replicas), (false, 2));
}
