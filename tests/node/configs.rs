//! Describing and altering settings.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use kafka_protocol::messages::*;

use crate::support::requests::*;
use crate::support::{Batch, Broker, Client, Node, Stop, assert_code, wait_for};
use crate::versions::versions;

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;

pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const FROM_TOPIC: i8 = 1;
const FROM_NODE: i8 = 4;
const FROM_DEFAULT: i8 = 5;

type Edits<'a> = &'a [(&'a str, i8, &'a str)];

fn describe_request(kind: i8, name: &str) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(None);
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

pub fn describe(client: &mut Client, kind: i8, name: &str) -> DescribeConfigsResult {
    let request = describe_request(kind, name).with_include_synonyms(true);
    only(client.call(4, &request.with_include_documentation(true)).results)
}

#[track_caller]
pub fn entry<'a>(
    result: &'a DescribeConfigsResult,
    key: &str,
) -> &'a DescribeConfigsResourceResult {
    result.configs.iter().find(|entry| entry.name.as_str() == key).expect(key)
}

/// Kafka's brokers learn of a change after it is answered.
#[track_caller]
fn expect(client: &mut Client, topic: &Topic, key: &str, value: &str, source: i8) {
    wait_for(&format!("{key}={value}"), || {
        let result = describe(client, TOPIC, &topic.name);
        let entry = entry(&result, key);
        (entry.value.as_deref() == Some(value) && entry.config_source == source).then_some(())
    });
}

pub fn edit_request(kind: i8, name: &str, edits: Edits) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::*;
    let config = |&(key, operation, value): &(&str, i8, &str)| {
        let config = AlterableConfig::default().with_name(text(key));
        config.with_config_operation(operation).with_value(Some(text(value)))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(edits.iter().map(config).collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

fn edit(client: &mut Client, topic: &Topic, edits: Edits) -> i16 {
    only(client.call(1, &edit_request(TOPIC, &topic.name, edits)).responses).error_code
}

#[test]
fn every_version_describes_the_keys_that_are_asked_for() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create(&Topic::unique(), 1, &[("retention.ms", "-1")]);
    for version in versions::<DescribeConfigsRequest>(&broker) {
        let mut request = describe_request(TOPIC, &topic.name);
        request.resources[0].configuration_keys = Some(vec![text("retention.ms"), text("none")]);
        let result = only(client.call(version, &request).results);
        assert_code!(result.error_code, None);
        let entry = only(result.configs);
        assert_eq!((entry.value.as_deref(), entry.config_source), (Some("-1"), FROM_TOPIC));
        assert_eq!(entry.config_type, if version < 3 { 0 } else { 5 });
        assert!(entry.synonyms.is_empty() && !entry.read_only);
    }
}

#[test]
fn defaults_and_types_are_kafkas() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let result = describe(&mut client, TOPIC, &topic.name);
    for (key, value, kind) in [
        ("cleanup.policy", "delete", 7),
        ("compression.type", "producer", 2),
        ("delete.retention.ms", "86400000", 5),
        ("max.compaction.lag.ms", "9223372036854775807", 5),
        ("max.message.bytes", "1048588", 3),
        ("min.cleanable.dirty.ratio", "0.5", 6),
        ("min.compaction.lag.ms", "0", 5),
        ("min.insync.replicas", "1", 3),
        ("preallocate", "false", 1),
        ("retention.bytes", "-1", 5),
        ("retention.ms", "604800000", 5),
        ("segment.bytes", "1073741824", 3),
    ] {
        let entry = entry(&result, key);
        assert_eq!((entry.value.as_deref(), entry.config_type), (Some(value), kind), "{key}");
    }
    assert!(result.configs.iter().all(|entry| entry.documentation.is_some()));
}

#[test]
fn what_cannot_be_described_is_refused() {
    let broker = Broker::start();
    let mut client = broker.client();
    assert_code!(describe(&mut client, TOPIC, "missing").error_code, UnknownTopicOrPartition);
    assert_code!(describe(&mut client, TOPIC, "a b").error_code, InvalidTopicException);
    assert_code!(describe(&mut client, BROKER, "4711").error_code, InvalidRequest);
    assert_code!(describe(&mut client, BROKER, "").error_code, None);
}

#[test]
fn synonyms_show_every_layer_and_the_node_is_read_only() {
    let node = Node::options().set("log.retention.ms", "2h").start();
    let mut client = node.client();
    let topic = client.create(&Topic::unique(), 1, &[("retention.ms", "1h")]);
    let result = describe(&mut client, TOPIC, &topic.name);
    let synonyms = entry(&result, "retention.ms").synonyms.iter();
    let layers: Vec<_> =
        synonyms.map(|s| (&*s.name, s.value.as_deref().unwrap(), s.source)).collect();
    let expected = [
        ("retention.ms", "3600000", FROM_TOPIC),
        ("log.retention.ms", "7200000", FROM_NODE),
        ("log.retention.ms", "604800000", FROM_DEFAULT),
    ];
    assert_eq!(layers, expected);
    assert_code!(edit(&mut client, &topic, &[("retention.ms", DELETE, "")]), None);
    expect(&mut client, &topic, "retention.ms", "7200000", FROM_NODE);

    let result = describe(&mut client, BROKER, "1");
    assert_eq!(entry(&result, "log.retention.ms").config_source, FROM_NODE);
    assert_eq!(entry(&result, "num.partitions").config_source, FROM_DEFAULT);
    assert!(result.configs.iter().all(|entry| entry.read_only));
    let request = edit_request(BROKER, "1", &[("log.retention.ms", SET, "1")]);
    let refusal = only(client.call(1, &request).responses);
    assert_code!(refusal.error_code, InvalidRequest);
    assert!(refusal.error_message.unwrap().contains("read-only"));
    let group = client.new_group();
    assert_code!(client.commit(&group, &topic, 0), None);
    let internal = Topic::named("__consumer_offsets");
    assert_code!(
        edit(&mut client, &internal, &[("cleanup.policy", SET, "delete")]),
        InvalidRequest
    );
}

#[test]
fn incremental_edits_set_delete_append_and_subtract() {
    let broker = Broker::start();
    let mut client = broker.client();
    for version in versions::<IncrementalAlterConfigsRequest>(&broker) {
        let topic = client.create(&Topic::unique(), 1, &[("retention.bytes", "5000")]);
        let edits = [("retention.ms", SET, "1234"), ("cleanup.policy", APPEND, "compact")];
        let response = client.call(version, &edit_request(TOPIC, &topic.name, &edits));
        assert_code!(only(response.responses).error_code, None);
        expect(&mut client, &topic, "retention.ms", "1234", FROM_TOPIC);
        let result = describe(&mut client, TOPIC, &topic.name);
        let policy = entry(&result, "cleanup.policy").value.as_deref();
        assert!(matches!(policy, Some("compact,delete" | "delete,compact")), "{policy:?}");

        let edits = [("retention.ms", DELETE, ""), ("cleanup.policy", SUBTRACT, "delete")];
        assert_code!(edit(&mut client, &topic, &edits), None);
        expect(&mut client, &topic, "retention.ms", "604800000", FROM_DEFAULT);
        expect(&mut client, &topic, "cleanup.policy", "compact", FROM_TOPIC);
        expect(&mut client, &topic, "retention.bytes", "5000", FROM_TOPIC);
        let keyless = client.try_produce(&topic, 0, Batch::of(["a"]).encode());
        assert_code!(keyless.error_code, InvalidRecord);
    }
}

#[test]
fn the_older_api_replaces_all_overrides() {
    use alter_configs_request::*;
    let broker = Broker::start();
    let mut client = broker.client();
    for version in versions::<AlterConfigsRequest>(&broker) {
        let topic = client.create(&Topic::unique(), 1, &[("retention.bytes", "5000")]);
        let config = AlterableConfig::default().with_name(text("retention.ms"));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(topic.name.0.clone())
            .with_configs(vec![config.with_value(Some(text("1234")))]);
        let request = AlterConfigsRequest::default().with_resources(vec![resource]);
        assert_code!(only(client.call(version, &request).responses).error_code, None);
        expect(&mut client, &topic, "retention.ms", "1234", FROM_TOPIC);
        expect(&mut client, &topic, "retention.bytes", "-1", FROM_DEFAULT);
    }
}

#[test]
fn deleting_an_unknown_setting_does_not_stop_the_other_edits() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let edits = [("of.a.later.kafka", DELETE, ""), ("retention.ms", SET, "1234")];
    assert_code!(edit(&mut client, &topic, &edits), None);
    expect(&mut client, &topic, "retention.ms", "1234", FROM_TOPIC);
}

#[test]
fn a_refused_or_only_validated_edit_changes_nothing() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let good = ("retention.bytes", SET, "5000");
    for bad in [
        &[("retention.ms", SET, "soon")][..],
        &[("retention.ms", APPEND, "1")],
        &[("cleanup.policy", APPEND, "shred")],
        &[("no.such.key", SET, "1")],
        &[("min.compaction.lag.ms", SET, "9"), ("max.compaction.lag.ms", SET, "8")],
    ] {
        assert_code!(edit(&mut client, &topic, &[&[good], bad].concat()), InvalidConfig, "{bad:?}");
    }
    assert_code!(edit(&mut client, &topic, &[good, good]), InvalidRequest);
    assert_code!(edit(&mut client, &Topic::unique(), &[good]), UnknownTopicOrPartition);
    let request = edit_request(TOPIC, &topic.name, &[good]).with_validate_only(true);
    assert_code!(only(client.call(1, &request).responses).error_code, None);

    assert_code!(edit(&mut client, &topic, &[("retention.ms", SET, "1234")]), None);
    expect(&mut client, &topic, "retention.ms", "1234", FROM_TOPIC);
    expect(&mut client, &topic, "retention.bytes", "-1", FROM_DEFAULT);
}

#[test]
fn an_edit_reaches_every_shard_at_once_and_survives_restarts() {
    let mut node = Node::start();
    let topic = node.client().new_topic(1);
    assert_code!(edit(&mut node.client(), &topic, &[("max.message.bytes", SET, "500")]), None);
    for stop in [None, Some(Stop::Kill), Some(Stop::Terminate)] {
        stop.into_iter().for_each(|stop| node.restart(stop));
        let clients: Vec<_> = (0..2 * node.shards()).map(|_| node.client()).collect();
        for mut client in clients {
            let result = client.try_produce(&topic, 0, Batch::filler(1000).encode());
            assert_code!(result.error_code, MessageTooLarge, "after {stop:?}");
        }
    }
}

#[test]
fn settings_without_effect_say_so_and_false_promises_are_refused() {
    let node = Node::start();
    let mut client = node.client();
    let topic = client.create(&Topic::unique(), 1, &[("segment.index.bytes", "52428800")]);
    expect(&mut client, &topic, "segment.index.bytes", "52428800", FROM_TOPIC);
    let result = describe(&mut client, TOPIC, &topic.name);
    assert!(
        entry(&result, "segment.index.bytes").documentation.as_ref().unwrap().contains("no effect")
    );

    assert_code!(edit(&mut client, &topic, &[("segment.jitter.ms", SET, "1000")]), None);
    wait_for("the warning", || {
        node.log().contains("segment.jitter.ms has no effect").then_some(())
    });
    assert_eq!(node.log().matches("segment.index.bytes has no effect").count(), 1);

    let padded = format!("{}1", " ".repeat(30_000));
    for (key, value, reason) in [
        ("leader.replication.throttled.replicas", "all", "PARTITION:BROKER"),
        ("compression.type", "brotli", "`lz4` or `zstd`"),
        ("unclean.leader.election.enable", "true", "never leads"),
        ("retention.ms", &padded, "longer than"),
    ] {
        let request = edit_request(TOPIC, &topic.name, &[(key, SET, value)]);
        let refusal = only(client.call(1, &request).responses);
        assert_code!(refusal.error_code, InvalidConfig);
        assert!(refusal.error_message.unwrap().contains(reason), "{key}");
    }
}

#[test]
fn more_copies_than_there_are_replicas_means_all_of_them() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create(&Topic::unique(), 1, &[("min.insync.replicas", "2")]);
    expect(&mut client, &topic, "min.insync.replicas", "2", FROM_TOPIC);
    assert_eq!(client.produce(&topic, 0, &Batch::of(["a"])), 0);
}

/// The throttle, as a broker describes it.
pub fn throttle(client: &mut Client, broker: &str) -> Option<u64> {
    let entries = describe(client, BROKER, broker).configs;
    let rates = entries.iter().filter(|it| it.name.ends_with(".replication.throttled.rate"));
    let rates: Vec<_> = rates.map(|it| it.value.as_ref().unwrap().parse().unwrap()).collect();
    assert!(rates.is_empty() || rates == [rates[0]; 2], "{rates:?}");
    rates.first().copied()
}

#[test]
fn the_throttle_is_one_rate_for_all_moves() {
    const LEADER: &str = "leader.replication.throttled.rate";
    const FOLLOWER: &str = "follower.replication.throttled.rate";
    const DIRECTORIES: &str = "replica.alter.log.dirs.io.max.bytes.per.second";
    let mut node = Node::start();
    let alter = |node: &Node, name, edits: Edits| {
        only(node.client().call(1, &edit_request(BROKER, name, edits)).responses).error_code
    };
    assert_code!(alter(&node, "1", &[(LEADER, SET, "5000"), (FOLLOWER, SET, "9000")]), None);
    for bad in
        [(LEADER, SET, "-1"), (LEADER, SET, "fast"), (LEADER, APPEND, "1"), (DIRECTORIES, SET, "1")]
    {
        assert_code!(alter(&node, "1", &[(FOLLOWER, SET, "2000"), bad]), InvalidConfig, "{bad:?}");
    }
    assert_code!(alter(&node, "4711", &[(LEADER, SET, "2000")]), InvalidRequest);
    let trial = edit_request(BROKER, "1", &[(LEADER, SET, "2000")]).with_validate_only(true);
    assert_code!(only(node.client().call(1, &trial).responses).error_code, None);
    node.restart(Stop::Kill);
    let mut client = node.client();
    assert_eq!([throttle(&mut client, "1"), throttle(&mut client, "")], [Some(5000); 2]);
    assert_code!(alter(&node, "", &[(FOLLOWER, SET, "0"), (LEADER, DELETE, "")]), None);
    assert_eq!(throttle(&mut client, "1"), Some(1024));
    assert_code!(
        alter(&node, "1", &[LEADER, FOLLOWER, DIRECTORIES].map(|key| (key, DELETE, ""))),
        None
    );
    assert_eq!(throttle(&mut client, "1"), None);

    let key = "leader.replication.throttled.replicas";
    let long = (0..1000).map(|partition| format!("{partition}:1")).collect::<Vec<_>>().join(",");
    let topic = client.create(&Topic::unique(), 1, &[(key, &long)]);
    node.command(&format!("topic create typed --set {key}={long}")).text();
    expect(&mut client, &Topic::named("typed"), key, "*", FROM_TOPIC);
    for (operation, value, kept) in [(APPEND, "0:2", "*"), (SET, "", ""), (SET, &long, "*")] {
        assert_code!(edit(&mut client, &topic, &[(key, operation, value)]), None);
        expect(&mut client, &topic, key, kept, FROM_TOPIC);
    }
}

#[test]
fn a_description_too_large_for_memory_is_cut_short_with_errors() {
    let node = Node::start();
    let mut client = node.client();
    let mut request = describe_request(BROKER, "1").with_include_documentation(true);
    request.resources = vec![request.resources[0].clone(); 3000];
    let results = client.call(4, &request).results;
    assert_eq!(results.len(), 3000);
    assert_code!(results[0].error_code, None);
    assert_code!(results[2999].error_code, PolicyViolation);
}

#[test]
fn resources_are_listed_by_type() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    for version in versions::<ListConfigResourcesRequest>(&broker) {
        let listed = client.call(version, &ListConfigResourcesRequest::default()).config_resources;
        let has_topic = listed.iter().any(|resource| resource.resource_name == topic.name.0);
        assert_eq!(has_topic, version > 0);
    }
    let mut list = |kind| {
        client.call(1, &ListConfigResourcesRequest::default().with_resource_types(vec![kind]))
    };
    assert_eq!(only(list(BROKER).config_resources).resource_type, BROKER);
    assert_code!(list(99).error_code, UnsupportedVersion);
}
