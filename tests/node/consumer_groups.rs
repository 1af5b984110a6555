//! Groups under the consumer protocol, on the wire.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::*;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;
use serde_json::json;

use crate::support::consumers::{Consumer, Partitions, settle};
use crate::support::groups::{JOIN, Member};
use crate::support::requests::{only, text};
use crate::support::{Broker, Client, Node, Stop, Topic, assert_code, wait_for};
use crate::versions::versions;

const GROUP_RESOURCE: i8 = 32;

fn start(partitions: i32) -> (Broker, Client, GroupId, Topic) {
    let broker = Broker::start();
    let mut client = broker.client();
    let (group, topic) = (client.new_group(), client.new_topic(partitions));
    (broker, client, group, topic)
}

fn is_listed(client: &mut Client, group: &GroupId, kind: &str, state: &str) -> bool {
    let request = ListGroupsRequest::default().with_types_filter(vec![text(kind)]);
    let listed = client.call(5, &request.with_states_filter(vec![text(state)])).groups;
    listed.iter().any(|it| it.group_id == *group && it.group_type.eq_ignore_ascii_case(kind))
}

fn set(client: &mut Client, group: &GroupId, key: &str, value: &str) -> i16 {
    let config = AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
    let resource = AlterConfigsResource::default()
        .with_resource_type(GROUP_RESOURCE)
        .with_resource_name(group.0.clone())
        .with_configs(vec![config]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    only(client.call(1, &request).responses).error_code
}

#[test]
fn a_member_joins_is_described_and_leaves_in_every_version() {
    let (broker, mut client, _, topic) = start(3);
    let describes = versions::<ConsumerGroupDescribeRequest>(&broker);
    for (version, describe) in versions::<ConsumerGroupHeartbeatRequest>(&broker).zip(describes) {
        let group = client.new_group();
        assert_code!(client.describe_consumers(describe, &group).error_code, GroupIdNotFound);
        let mut member = Consumer { version, ..Consumer::new(broker.address(), &group, &[&topic]) };
        member.join.rack_id = Some(text("east"));
        member.join.server_assignor = Some(text("range"));
        if version == 0 {
            member.join.member_id = text("");
        }
        member.await_owning(&topic.partitions(3));
        let quiet = member.client.call(version, &member.request());
        assert_eq!((quiet.assignment, quiet.heartbeat_interval_ms), (None, 5000));

        let described = client.describe_consumers(describe, &group);
        assert_eq!((&*described.group_state, &*described.assignor_name), ("Stable", "range"));
        assert_eq!([described.group_epoch, described.assignment_epoch], [member.epoch; 2]);
        let seen = only(described.members);
        assert_eq!((&seen.member_id, seen.member_epoch), (&member.join.member_id, member.epoch));
        assert_eq!((seen.rack_id, &*seen.client_host), (Some(text("east")), "/127.0.0.1"));
        assert_eq!(seen.member_type, if describe == 0 { -1 } else { 1 });
        assert_eq!(only(seen.subscribed_topic_names), topic.name);
        assert_eq!(seen.assignment, seen.target_assignment);
        let share = only(seen.assignment.topic_partitions);
        assert_eq!((&share.topic_name, share.partitions.len()), (&topic.name, 3));
        assert_eq!(&*client.describe_group(&group).group_state, "Dead");
        assert!(is_listed(&mut client, &group, "Consumer", "stable"));
        assert!(!is_listed(&mut client, &group, "classic", "Stable"));
        assert_code!(client.delete_group(2, &group), NonEmptyGroup);

        member.leave(-1);
        assert_code!(member.beat_with(|it| it.member_epoch = 9), UnknownMemberId);
        assert!(is_listed(&mut client, &group, "consumer", "Empty"));
        assert_code!(client.delete_group(2, &group), None);
        assert_code!(client.describe_consumers(describe, &group).error_code, GroupIdNotFound);
    }
}

#[test]
fn bad_heartbeats_are_refused_and_found_no_group() {
    let (broker, mut client, group, topic) = start(1);
    let mut member = Consumer::new(broker.address(), &group, &[&topic]);
    let invalid: [fn(&mut ConsumerGroupHeartbeatRequest); 9] = [
        |it| it.group_id = GroupId::default(),
        |it| it.member_id = text(""),
        |it| it.instance_id = Some(text("")),
        |it| it.rack_id = Some(text("")),
        |it| it.rebalance_timeout_ms = -1,
        |it| it.subscribed_topic_names = None,
        |it| it.topic_partitions = None,
        |it| it.member_epoch = -2,
        |it| it.member_epoch = -3,
    ];
    for change in invalid {
        assert_code!(member.beat_with(change), InvalidRequest);
    }
    let refusal = member.beat_with(|it| it.server_assignor = Some(text("sticky")));
    assert_code!(refusal, UnsupportedAssignor);
    let refusal = member.beat_with(|it| it.subscribed_topic_regex = Some(text("(a")));
    assert_code!(refusal, InvalidRegularExpression);
    assert_code!(client.describe_consumers(1, &group).error_code, GroupIdNotFound);
}

/// librdkafka repeats a heartbeat that timed out, and may forget that it has left.
#[test]
fn a_forgetful_member_is_told_its_assignment_until_it_confirms_and_told_to_join_properly() {
    let node = Node::start();
    let (group, topic) = (node.client().new_group(), node.client().new_topic(2));
    let mut member = Consumer::new(node.kafka(), &group, &[&topic]);
    let brief = |it: &mut ConsumerGroupHeartbeatRequest| {
        (it.rebalance_timeout_ms, it.topic_partitions) = (-1, None)
    };
    assert_code!(member.beat_with(brief), UnknownMemberId);
    member.beat();
    member.owned.clear();
    assert_code!(member.beat_with(brief), None);
    assert_eq!(member.owned, topic.partitions(2));
}

#[test]
fn a_newcomer_to_fifty_takes_only_its_share_and_the_rest_are_never_interrupted() {
    let (broker, _, group, topic) = start(204);
    let new = || Consumer::new(broker.address(), &group, &[&topic]);
    let mut members: Vec<_> = (0..50).map(|_| new()).collect();
    settle(&mut members, 204);
    let before: Vec<_> = members.iter().map(|it| (it.epoch, it.owned.clone())).collect();
    members.iter_mut().for_each(|member| member.revoked.clear());

    members.push(new());
    settle(&mut members, 204);
    let revoked: Partitions = members.iter().flat_map(|member| member.revoked.clone()).collect();
    assert_eq!((revoked.len(), &revoked), (4, &members[50].owned));
    for (member, (epoch, owned)) in members.iter_mut().zip(before) {
        assert_eq!(member.owned, &owned - &revoked);
        // A commit that was on its way during the rebalance.
        assert_code!(member.commit(epoch, &topic, member.owned.first().unwrap().1, 1), None);
    }
}

#[test]
fn epochs_fence_heartbeats_commits_and_fetches() {
    let (broker, mut client, group, topic) = start(2);
    let mut members = [(); 2].map(|()| Consumer::new(broker.address(), &group, &[&topic]));
    members[0].await_owning(&topic.partitions(2));
    let old = members[0].epoch;
    settle(&mut members, 2);
    let [first, second] = &mut members;
    let (epoch, kept, lost) =
        (first.epoch, first.owned.first().unwrap().1, first.revoked.first().unwrap().1);

    assert_code!(first.commit(old, &topic, kept, 5), None);
    assert_code!(first.commit(old, &topic, lost, 5), StaleMemberEpoch);
    assert_code!(first.commit(epoch + 1, &topic, kept, 5), StaleMemberEpoch);
    assert_code!(client.commit(&group, &topic, 5), UnknownMemberId);
    assert_code!(client.delete_offset(&group, &topic), GroupSubscribedToTopic);
    let mut fetch = |member: Option<&str>, epoch| {
        let asked = OffsetFetchRequestGroup::default().with_group_id(group.clone());
        let asked = asked.with_member_id(member.map(text)).with_member_epoch(epoch);
        let request = OffsetFetchRequest::default().with_groups(vec![asked.with_topics(None)]);
        let answer = only(client.call(9, &request).groups);
        (answer.error_code, answer.topics.len())
    };
    let id = Some(first.join.member_id.as_str());
    assert_eq!([fetch(id, epoch), fetch(None, -1)], [(0, 1); 2]);
    assert_code!(fetch(id, old).0, StaleMemberEpoch);
    assert_code!(fetch(Some("stranger"), epoch).0, UnknownMemberId);

    // The answer with the new epoch was lost.
    assert_code!(first.beat_with(|it| it.member_epoch = old), None);
    assert_eq!(first.epoch, epoch);
    assert_code!(first.beat_with(|it| it.member_epoch += 1), FencedMemberEpoch);
    let kept = std::mem::replace(&mut first.owned, topic.partitions(2));
    assert_code!(first.beat_with(|it| it.member_epoch = old), FencedMemberEpoch);
    (first.epoch, first.owned) = Default::default();
    first.await_owning(&kept);
    second.beat();
    assert_eq!(second.revoked, Partitions::new());
}

#[test]
fn a_static_member_gets_its_partitions_back_and_can_be_removed() {
    let (broker, mut client, group, topic) = start(4);
    let new = |instance: &str| {
        let mut member = Consumer::new(broker.address(), &group, &[&topic]);
        member.join.instance_id = Some(text(instance));
        member
    };
    let mut members = ["a", "b"].map(new);
    settle(&mut members, 4);
    let ([former, other], mut successor) = (&mut members, new("a"));
    let (epoch, owned) = (other.epoch, former.owned.clone());
    assert_code!(successor.beat_with(|_| ()), UnreleasedInstanceId);
    former.leave(-2);
    successor.await_owning(&owned);
    assert_code!(former.beat_with(|it| it.member_epoch = epoch), FencedInstanceId);
    other.beat();
    assert_eq!((other.epoch, other.owned.len()), (epoch, 2));

    successor.leave(-2);
    let leaver = MemberIdentity::default().with_group_instance_id(Some(text("a")));
    let request = LeaveGroupRequest::default().with_group_id(group.clone());
    assert_code!(
        only(client.call(5, &request.with_members(vec![leaver])).members).error_code,
        None
    );
    other.await_owning(&topic.partitions(4));
}

#[test]
fn a_pattern_follows_topics_that_are_created_grown_and_deleted() {
    let (broker, mut client, group, first) = start(1);
    let name = |suffix: &str| Topic::named(&format!("{}{suffix}", *first.name));
    client.create(&name("-1-longer"), 1, &[]);
    let mut member = Consumer::new(broker.address(), &group, &[]);
    member.join.subscribed_topic_regex = Some(text(&format!(r"{}(-\d)?", *first.name)));
    member.await_owning(&first.partitions(1));

    let second = client.create(&name("-2"), 2, &[]);
    member.await_owning(&(&first.partitions(1) | &second.partitions(2)));
    let growth = CreatePartitionsTopic::default().with_name(first.name.clone()).with_count(3);
    let request =
        CreatePartitionsRequest::default().with_topics(vec![growth.with_assignments(None)]);
    assert_code!(only(client.call(3, &request.with_timeout_ms(30_000)).results).error_code, None);
    client.delete(&second);
    member.await_owning(&first.partitions(3));
    assert_eq!(member.revoked, second.partitions(2));
    assert_code!(client.delete_offset(&group, &first), GroupSubscribedToTopic);

    assert_code!(member.beat_with(|it| it.subscribed_topic_regex = Some(text(""))), None);
    member.await_owning(&Partitions::new());
}

#[test]
fn a_pattern_matches_only_what_the_member_may_describe() {
    let node = Node::options().closed().start();
    let mut admin = node.client_of("admin");
    let [open, secret] =
        ["t-open", "t-secret"].map(|name| admin.create(&Topic::named(name), 1, &[]));
    admin.add_user("ann", &["read group *", "read topic t-open"]);
    let mut member = Consumer::new(node.kafka(), &admin.new_group(), &[]);
    member.client = node.client_of("ann");
    member.join.subscribed_topic_regex = Some(text("t-.*"));
    member.beat();
    assert_eq!(member.owned, open.partitions(1));
    admin.set_acls("ann", &["read group *", "read topic t-secret"]);
    member.await_owning(&secret.partitions(1));
}

#[test]
fn only_an_empty_group_changes_protocol_and_it_keeps_its_offsets() {
    let mut node = Node::start();
    let (group, topic) = (node.client().new_group(), node.client().new_topic(2));
    let mut classic = Member::new(node.kafka(), &group, &topic).alone();
    assert_code!(classic.commit(&topic, 5), None);
    let mut member = Consumer::new(node.kafka(), &group, &[&topic]);
    assert_code!(member.beat_with(|_| ()), GroupIdNotFound);
    assert_code!(classic.leave(5), None);
    wait_for("the change of protocol", || (member.beat_with(|_| ()) == 0).then_some(()));

    node.restart(Stop::Kill);
    member.client = node.client();
    member.await_owning(&topic.partitions(2));
    assert_eq!(node.client().committed(&group, &topic), 5);
    assert_code!(member.commit(member.epoch, &topic, 0, 6), None);
    let mut classic = Member::new(node.kafka(), &group, &topic);
    assert_code!(classic.client.call(JOIN, &classic.join).error_code, InconsistentGroupProtocol);

    let shown = node.command(&format!("group describe {} --json", *group)).json();
    assert_eq!([&shown["group_protocol"], &shown["protocol"]], ["consumer", "uniform"]);
    assert_eq!(shown["members"][0]["assignment"], json!({ topic.name.as_str(): [0, 1] }));
    assert_eq!(shown["partitions"][1]["member"], member.join.member_id.as_str());
    assert_eq!(node.command("group list --json").json()[0]["group_protocol"], "consumer");

    member.leave(-1);
    classic.alone();
    node.restart(Stop::Kill);
    assert!(is_listed(&mut node.client(), &group, "classic", "Stable"));
    assert_eq!(node.client().committed(&group, &topic), 6);
}

#[test]
fn a_group_has_its_own_timeouts_and_its_limits() {
    let options = Node::options().set("group.min.session.timeout.ms", 300);
    let mut node = options.set("group.max.size", 2).start();
    let mut client = node.client();
    let (group, topic) = (client.new_group(), client.new_topic(2));
    assert_code!(set(&mut client, &group, "consumer.session.timeout.ms", "299"), InvalidConfig);
    assert_code!(set(&mut client, &group, "streams.num.standby.replicas", "1"), InvalidConfig);
    assert_code!(set(&mut client, &group, "consumer.heartbeat.interval.ms", "700"), None);
    assert!(!is_listed(&mut client, &group, "classic", "Empty"), "settings founded a group");

    node.restart(Stop::Kill);
    let mut client = node.client();
    let resource = DescribeConfigsResource::default().with_resource_type(GROUP_RESOURCE);
    let resource = resource.with_resource_name(group.0.clone()).with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let configs = only(client.call(4, &request).results).configs;
    let values = configs.iter().map(|it| (it.value.as_deref().unwrap(), it.config_source));
    assert_eq!(values.take(2).collect::<Vec<_>>(), [("45000", 5), ("700", 8)]);

    let mut members = [(); 3].map(|()| Consumer::new(node.kafka(), &group, &[&topic]));
    let too_long = Some(text(&"r".repeat(513)));
    assert_code!(members[0].beat_with(|it| it.rack_id = too_long), InvalidRequest);
    settle(&mut members[..2], 2);
    assert_code!(members[2].beat_with(|_| ()), GroupMaxSizeReached);
    let request = members[0].request();
    assert_eq!(client.call(1, &request).heartbeat_interval_ms, 700);

    assert_code!(set(&mut client, &group, "consumer.session.timeout.ms", "300"), None);
    assert_eq!(client.call(1, &request).heartbeat_interval_ms, 100);
    wait_for("the silent members' removal", || {
        is_listed(&mut client, &group, "consumer", "Empty").then_some(())
    });
    node.wait_for_log("sent no heartbeat within the session timeout");
}
