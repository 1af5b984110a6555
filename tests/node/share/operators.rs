//! Listing, describing, resetting and deleting share groups.

use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use kafka_protocol::messages::*;
use serde_json::json;

use crate::support::consumers::Consumer;
use crate::support::requests::{only, text, versions_request};
use crate::support::share::{ACCEPT, Sharer};
use crate::support::{Batch, Client, Node, Topic, assert_code, now_ms, wait_for};

fn alter(client: &mut Client, group: &GroupId, topic: &Topic, offset: i64) -> i16 {
    let partition = AlterShareGroupOffsetsRequestPartition::default().with_start_offset(offset);
    let topic = AlterShareGroupOffsetsRequestTopic::default().with_topic_name(topic.name.clone());
    let request = AlterShareGroupOffsetsRequest::default().with_group_id(group.clone());
    let response =
        client.call(0, &request.with_topics(vec![topic.with_partitions(vec![partition])]));
    response.responses.first().map_or(response.error_code, |it| it.partitions[0].error_code)
}

fn forget(client: &mut Client, group: &GroupId, topic: &Topic) -> i16 {
    let topic = DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(topic.name.clone());
    let request = DeleteShareGroupOffsetsRequest::default().with_group_id(group.clone());
    let response = client.call(0, &request.with_topics(vec![topic]));
    response.responses.first().map_or(response.error_code, |it| it.error_code)
}

#[test]
fn a_group_is_shown_with_its_lag_and_changed_only_while_empty() {
    let node = Node::options().set("metrics.interval.ms", 100).start();
    let mut client = node.client();
    let features = client.call(4, &versions_request()).finalized_features;
    assert!(features.iter().any(|it| *it.name == *"share.version" && it.max_version_level == 1));
    let (topic, group) = (client.new_topic(1), client.new_share_group(&[]));
    client.produce(&topic, 0, &Batch::of(["a", "b", "c", "d", "e"]));
    let mut ann = Sharer::new(node.kafka(), &group, &topic).joined();
    assert_eq!(ann.take(3), [(0, 2, 1)]);
    assert_code!(ann.acknowledge(&[(1, 2, &[ACCEPT])]), None);

    let listed = ListGroupsRequest::default().with_types_filter(vec![text("Share")]);
    let listed = only(client.call(5, &listed).groups);
    assert_eq!([&*listed.protocol_type, &*listed.group_state], ["share", "Stable"]);
    let request = ShareGroupDescribeRequest::default().with_group_ids(vec![group.clone()]);
    let member = only(only(client.call(1, &request).groups).members);
    assert_eq!((&member.member_id, member.member_epoch), (&ann.id, ann.member_epoch));
    assert_eq!(only(member.assignment.topic_partitions).partitions, [0]);
    assert_eq!(client.share_offsets(&group), [(0, 3)]);
    let shown = node.command(&format!("group describe {} --json", *group)).json();
    assert_eq!([&shown["group_protocol"], &shown["lag"]], [&json!("share"), &json!(3)]);
    assert_eq!(shown["partitions"][0]["shared"], true);
    assert_eq!(node.api().get(&format!("topics/{}/groups", *topic.name)).ok()[0]["lag"], 3);
    wait_for("the metric", || {
        node.scrape().sum("ringmq_queue_ready_messages").filter(|it| *it == 2.0)
    });

    assert_code!(alter(&mut client, &group, &topic, 0), NonEmptyGroup);
    assert_code!(forget(&mut client, &group, &topic), NonEmptyGroup);
    assert_code!(client.delete_group(2, &group), NonEmptyGroup);
    assert_eq!(client.share_offsets(&group), [(0, 3)]);
    ann.close(&[]);
    ann.leave();
    assert_code!(alter(&mut client, &group, &topic, 4), None);
    assert_eq!(client.share_offsets(&group), [(4, 1)]);
    node.command(&format!("group reset {} --to 1 --json", *group)).json();
    let mut bob = Sharer::new(node.kafka(), &group, &topic).joined();
    assert_eq!(bob.take(9), [(1, 4, 1)]);
    bob.close(&[]);
    bob.leave();
    assert_code!(forget(&mut client, &group, &topic), None);
    assert_eq!(client.share_offsets(&group), []);

    assert_code!(alter(&mut client, &group, &topic, 5), None);
    node.command(&format!("group delete {} --yes --json", *group)).json();
    assert_code!(only(client.call(1, &request).groups).error_code, GroupIdNotFound);
    assert_eq!(Sharer::new(node.kafka(), &group, &topic).joined().take(9), [(0, 4, 1)]);
}

#[test]
fn a_group_keeps_its_kind_and_begins_where_it_is_set_to() {
    let node = Node::start();
    let mut client = node.client();
    let (topic, group, other) = (client.new_topic(1), client.new_group(), client.new_group());
    for age in [7_200_000, 60_000] {
        client.produce(&topic, 0, &Batch::at([now_ms() - age]));
    }
    for bad in ["by_duration:1", "by_duration:-PT1H", "none"] {
        assert_code!(client.set_for_group(&group, "share.auto.offset.reset", bad), InvalidConfig);
    }
    assert_code!(client.set_for_group(&group, "share.auto.offset.reset", "by_duration:PT1H"), None);
    let mut ann = Sharer::new(node.kafka(), &group, &topic).joined();
    assert_eq!(ann.take(9), [(1, 1, 1)]);
    ann.member_epoch += 1;
    assert_code!(ann.beat(), FencedMemberEpoch);
    ann.leave();

    assert_code!(client.commit(&group, &topic, 0), GroupIdNotFound);
    assert_code!(Consumer::new(node.kafka(), &group, &[&topic]).beat_with(|_| ()), GroupIdNotFound);
    assert_code!(client.commit(&other, &topic, 0), None);
    assert_code!(Sharer::new(node.kafka(), &other, &topic).beat(), GroupIdNotFound);
    assert_code!(alter(&mut client, &other, &topic, 0), GroupIdNotFound);
}
