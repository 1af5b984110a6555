//! Metadata, CreateTopics and DeleteTopics.

use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{BrokerId, DeleteTopicsRequest, MetadataRequest};
use uuid::Uuid;

use crate::support::requests::*;
use crate::support::{Batch, Broker, Client, Node, Stop, Topic, assert_code, wait_for};

fn is_listed(client: &mut Client, topic: &Topic) -> bool {
    let all = client.call(METADATA, &MetadataRequest::default().with_topics(None)).topics;
    all.iter().any(|listed| listed.name.as_ref() == Some(&topic.name))
}

/// The first answer may come before the topic is there.
fn auto_create(client: &mut Client, version: i16, topic: &Topic) -> MetadataResponseTopic {
    wait_for("auto-creation", || {
        let described = only(client.call(version, &topic.metadata_request(true)).topics);
        assert!(matches!(described.error_code, 0 | 3 | 5), "{described:?}");
        (described.error_code == 0).then_some(described)
    })
}

/// Creations take effect in order, so one that was under way shows once a later one has.
#[track_caller]
fn assert_never_created(client: &mut Client, topic: &Topic) {
    client.new_topic(1);
    assert!(!is_listed(client, topic), "{topic:?} exists");
}

fn by_id(id: Uuid) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(None).with_topic_id(id);
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

#[test]
fn a_new_topic_is_empty_and_led_by_this_node() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(6);

    let response = client.call(METADATA, &topic.metadata_request(false));
    let node = only(response.brokers).node_id;
    assert_eq!(response.controller_id, node);
    let described = only(response.topics);
    assert_eq!((described.topic_id, described.is_internal), (topic.id, false));
    let mut indexes = Vec::new();
    for partition in described.partitions {
        assert_code!(partition.error_code, None);
        assert_eq!(partition.leader_id, node);
        assert_eq!((partition.replica_nodes, partition.isr_nodes), (vec![node], vec![node]));
        assert!(partition.leader_epoch >= 0);
        for end in [EARLIEST, LATEST] {
            assert_eq!(client.list_offset(&topic, partition.partition_index, end).offset, 0);
        }
        indexes.push(partition.partition_index);
    }
    indexes.sort();
    assert_eq!(indexes, [0, 1, 2, 3, 4, 5]);
}

#[test]
fn an_empty_list_means_every_topic_only_in_metadata_v0() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let empty = MetadataRequest::default().with_topics(Some(vec![]));
    assert!(client.call(0, &empty).topics.iter().any(|t| t.name.as_ref() == Some(&topic.name)));
    assert_eq!(client.call(1, &empty).topics, []);
    assert!(is_listed(&mut client, &topic));
}

#[test]
fn auto_creation_honours_the_request_flag() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = Topic::unique();
    assert_code!(client.describe(&topic).error_code, UnknownTopicOrPartition);
    assert_never_created(&mut client, &topic);

    assert_eq!(auto_create(&mut client, METADATA, &topic).partitions.len(), 1);
    // Versions without the flag always create.
    assert_eq!(auto_create(&mut client, 1, &Topic::unique()).partitions.len(), 1);
}

#[test]
fn auto_creation_can_be_turned_off() {
    let node = Node::options().set("auto.create.topics.enable", false).start();
    let mut client = node.client();
    let topic = Topic::unique();
    for version in [1, METADATA] {
        let described = only(client.call(version, &topic.metadata_request(true)).topics);
        assert_code!(described.error_code, UnknownTopicOrPartition);
    }
    assert_never_created(&mut client, &topic);
}

#[test]
fn num_partitions_is_the_default_count() {
    let node = Node::options().set("num.partitions", 5).start();
    let mut client = node.client();
    assert_eq!(auto_create(&mut client, METADATA, &Topic::unique()).partitions.len(), 5);
    let created = client.try_create(Topic::unique().creatable(-1, &[]).with_replication_factor(-1));
    assert_eq!((created.error_code, created.num_partitions, created.replication_factor), (0, 5, 1));
}

#[test]
fn clients_that_race_to_auto_create_get_one_topic() {
    let broker = Broker::start();
    let topic = Topic::unique();
    let mut clients: Vec<_> = (0..8).map(|_| broker.client()).collect();
    let request = topic.metadata_request(true);
    let pending: Vec<_> =
        clients.iter_mut().map(|client| client.send(METADATA, &request)).collect();
    let id = auto_create(&mut broker.client(), METADATA, &topic).topic_id;
    for (client, pending) in clients.iter_mut().zip(pending) {
        let first = only(client.receive(pending).topics);
        assert!(first.error_code != 0 || first.topic_id == id, "{first:?}");
        assert_eq!(auto_create(client, METADATA, &topic).topic_id, id);
    }
}

#[test]
fn every_connection_sees_a_creation_and_a_deletion_once_it_is_answered() {
    let node = Node::start();
    let mut admin = node.client();
    let mut others: Vec<_> = (0..8).map(|_| node.client()).collect();
    for _ in 0..5 {
        let topic = Topic::unique();
        assert_code!(admin.try_create(topic.creatable(8, &[])).error_code, None);
        for (partition, client) in (0..).zip(&mut others) {
            assert_eq!(client.produce(&topic, partition, &Batch::of(["first"])), 0);
        }
        admin.call(DELETE_TOPICS, &topic.delete_request(DELETE_TOPICS));
        for client in &mut others {
            assert_code!(client.describe(&topic).error_code, UnknownTopicOrPartition);
        }
    }
}

#[test]
fn invalid_names_are_refused() {
    let broker = Broker::start();
    let mut client = broker.client();
    for name in ["", ".", "..", "a/b", "a b", "naïve", "line\nbreak", &"x".repeat(250)] {
        let topic = Topic::named(name);
        let result = client.try_create(topic.creatable(1, &[]));
        assert_code!(result.error_code, InvalidTopicException, "{name:?}");
        assert!(result.error_message.is_some_and(|message| !message.is_empty()));
        let described = only(client.call(METADATA, &topic.metadata_request(true)).topics);
        assert_code!(described.error_code, InvalidTopicException, "{name:?}");
    }
    let longest = format!("{:x<249}", format!("{}.Az_9", Topic::unique().name.0));
    client.create(&Topic::named(&longest), 1, &[]);
}

#[test]
fn invalid_counts_are_refused() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = Topic::unique();
    for partitions in [0, -2, i32::MIN] {
        let result = client.try_create(topic.creatable(partitions, &[]));
        assert_code!(result.error_code, InvalidPartitions, "{partitions}");
    }
    assert_ne!(client.try_create(topic.creatable(i32::MAX, &[])).error_code, 0);
    for replicas in [0, -2, 2] {
        let result = client.try_create(topic.creatable(1, &[]).with_replication_factor(replicas));
        assert_code!(result.error_code, InvalidReplicationFactor, "{replicas}");
    }
    assert_never_created(&mut client, &topic);
}

#[test]
fn invalid_settings_are_refused_by_name() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = Topic::unique();
    for (key, value) in [
        ("no.such.setting", "1"),
        ("flush", "sometimes"),
        ("max.message.bytes", "many"),
        ("max.message.bytes", "-1"),
        ("message.timestamp.type", "Teatime"),
        ("message.timestamp.before.max.ms", "-1"),
        ("message.timestamp.after.max.ms", "soon"),
    ] {
        let result = client.try_create(topic.creatable(1, &[(key, value)]));
        assert_code!(result.error_code, InvalidConfig, "{key}={value}");
        let message = result.error_message.unwrap();
        assert!(message.contains(key), "{message} does not name {key}");
    }
    assert_never_created(&mut client, &topic);
}

#[test]
fn creation_reports_settings_and_their_source() {
    const TOPIC: i8 = 1;
    let broker = Broker::start();
    let creatable = Topic::unique().creatable(1, &[("max.message.bytes", "2000")]);
    let configs = broker.client().try_create(creatable).configs.unwrap();
    let setting = |key: &str| {
        let config = configs.iter().find(|config| *config.name == *key).expect(key);
        (config.value.as_deref(), config.config_source == TOPIC)
    };
    assert_eq!(setting("max.message.bytes"), (Some("2000"), true));
    assert_eq!(setting("message.timestamp.type"), (Some("CreateTime"), false));
}

#[test]
fn replicas_can_be_assigned_by_hand() {
    let broker = Broker::start();
    let mut client = broker.client();
    let node = client.call(METADATA, &MetadataRequest::default()).controller_id;
    let assigned = |placements: &[(i32, BrokerId)]| {
        let assignment = |&(index, node): &(i32, BrokerId)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(vec![node])
        };
        let topic = Topic::unique().creatable(-1, &[]).with_replication_factor(-1);
        topic.with_assignments(placements.iter().map(assignment).collect())
    };
    let created = client.try_create(assigned(&[(0, node), (1, node)]));
    assert_eq!((created.error_code, created.num_partitions), (0, 2));
    for wrong in [&[(0, BrokerId(77))][..], &[(0, node), (0, node)], &[(1, node)]] {
        let result = client.try_create(assigned(wrong));
        assert_code!(result.error_code, InvalidReplicaAssignment, "{wrong:?}");
    }
    let result = client.try_create(assigned(&[(0, node)]).with_num_partitions(1));
    assert_code!(result.error_code, InvalidRequest);
}

#[test]
fn each_topic_of_a_request_succeeds_or_fails_alone() {
    let broker = Broker::start();
    let mut client = broker.client();
    let existing = client.new_topic(1);
    let [good, bad, twice] = [(); 3].map(|()| Topic::unique());
    let topics = [(&existing, 3), (&good, 2), (&bad, 0), (&twice, 1), (&twice, 1)];
    let request = create_request(topics.map(|(topic, count)| topic.creatable(count, &[])).into());
    let results = client.call(CREATE_TOPICS, &request).topics;
    let code = |topic: &Topic| results.iter().find(|r| r.name == topic.name).unwrap().error_code;
    assert_code!(code(&existing), TopicAlreadyExists);
    assert_code!(code(&good), None);
    assert_code!(code(&bad), InvalidPartitions);
    assert_code!(code(&twice), InvalidRequest);
    assert_never_created(&mut client, &twice);
    assert_eq!(client.describe(&good).partitions.len(), 2);
    assert_eq!(client.describe(&existing).partitions.len(), 1);
}

#[test]
fn validate_only_checks_and_creates_nothing() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (existing, topic) = (client.new_topic(1), Topic::unique());
    let mut validate = |creatable| {
        let request = create_request(vec![creatable]).with_validate_only(true);
        only(client.call(CREATE_TOPICS, &request).topics)
    };
    let valid = validate(topic.creatable(3, &[]));
    assert_eq!((valid.error_code, valid.num_partitions), (0, 3));
    assert_code!(validate(topic.creatable(0, &[])).error_code, InvalidPartitions);
    assert_code!(validate(topic.creatable(1, &[("no.such", "1")])).error_code, InvalidConfig);
    assert_code!(validate(existing.creatable(1, &[])).error_code, TopicAlreadyExists);
    assert_never_created(&mut client, &topic);
}

#[test]
fn a_deleted_topic_is_unknown_to_every_request() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (topic, neighbour) = (client.new_topic(4), client.new_topic(1));
    client.produce(&topic, 0, &Batch::of(["doomed"]));
    client.produce(&neighbour, 0, &Batch::of(["kept"]));
    client.delete(&topic);

    assert!(!is_listed(&mut client, &topic));
    let result = client.try_produce(&topic, 0, Batch::of(["late"]).encode());
    assert_code!(result.error_code, UnknownTopicOrPartition);
    assert_code!(client.fetch(&topic, 0, 0).error_code, UnknownTopicOrPartition);
    assert_code!(client.list_offset(&topic, 0, LATEST).error_code, UnknownTopicOrPartition);
    let again = client.call(DELETE_TOPICS, &topic.delete_request(DELETE_TOPICS));
    assert_code!(only(again.responses).error_code, UnknownTopicOrPartition);
    assert_eq!(client.values(&neighbour, 0), ["kept"]);
}

#[test]
fn a_topic_is_described_and_deleted_by_id() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.new_topic(1);
    let described = only(client.call(METADATA, &by_id(topic.id)).topics);
    assert_eq!((described.error_code, described.name.as_ref()), (0, Some(&topic.name)));

    let state = DeleteTopicState::default().with_name(None).with_topic_id(topic.id);
    let request = DeleteTopicsRequest::default().with_timeout_ms(30_000).with_topics(vec![state]);
    let deleted = only(client.call(6, &request).responses);
    assert_eq!((deleted.error_code, deleted.topic_id), (0, topic.id));
    assert_eq!(deleted.name.as_ref(), Some(&topic.name));
    assert_code!(only(client.call(6, &request).responses).error_code, UnknownTopicId);
    wait_for("the topic to go", || (!is_listed(&mut client, &topic)).then_some(()));
}

#[test]
fn a_recreated_topic_is_empty_and_has_a_new_id() {
    let broker = Broker::start();
    let mut client = broker.client();
    let old = client.new_topic(2);
    client.produce(&old, 0, &Batch::of(["old"]));
    client.delete(&old);
    let new = client.create(&old, 3, &[]);

    assert!(!new.id.is_nil() && new.id != old.id);
    assert_eq!(client.produce(&new, 0, &Batch::of(["new"])), 0);
    assert_eq!(client.values(&new, 0), ["new"]);
    assert_code!(only(client.call(METADATA, &by_id(old.id)).topics).error_code, UnknownTopicId);
    if client.supports::<kafka_protocol::messages::FetchRequest>(13) {
        let stale = only(fetched(client.call(13, &old.fetch_request([(0, 0)]))));
        assert_code!(stale.error_code, UnknownTopicId);
    }
}

#[test]
fn topics_their_settings_and_deletions_survive_restarts() {
    for stop in [Stop::Terminate, Stop::Kill] {
        let mut node = Node::start();
        let mut client = node.client();
        let cluster_id = client.call(METADATA, &MetadataRequest::default()).cluster_id;
        let kept = client.create(&Topic::unique(), 5, &[("max.message.bytes", "500")]);
        let (deleted, old) = (client.new_topic(4), client.new_topic(4));
        for topic in [&deleted, &old] {
            client.produce(topic, 0, &Batch::of(["old", "old"]));
            client.delete(topic);
        }
        let new = client.create(&old, 4, &[]);
        client.produce(&new, 0, &Batch::of(["new"]));

        node.restart(stop);
        let mut client = node.client();
        assert_eq!(client.call(METADATA, &MetadataRequest::default()).cluster_id, cluster_id);
        let described = client.describe(&kept);
        assert_eq!((described.topic_id, described.partitions.len()), (kept.id, 5));
        let result = client.try_produce(&kept, 0, Batch::filler(500).encode());
        assert_code!(result.error_code, MessageTooLarge);
        assert!(!is_listed(&mut client, &deleted));
        assert_eq!(client.describe(&new).topic_id, new.id);
        assert_eq!(client.values(&new, 0), ["new"]);
        let reborn = client.create(&deleted, 4, &[]);
        assert_eq!(client.end_offset(&reborn, 0), 0);
    }
}
