//! Membership of groups.

use std::net::Shutdown;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;

use crate::support::groups::*;
use crate::support::requests::*;
use crate::support::{Broker, Client, Node, Stop, assert_code, assert_says, wait_for};

fn scene(client: &mut Client) -> (GroupId, Topic) {
    (client.new_group(), client.new_topic(2))
}

#[test]
fn a_rebalance_from_join_to_leave() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (group, topic) = scene(&mut client);
    let mut a = Member::new(broker.address(), &group, &topic).alone();
    let mut b = Member::new(broker.address(), &group, &topic);
    let joining = b.begin_join(JOIN);
    a.wait_for_rebalance();
    assert_code!(a.sync(SYNC).error_code, RebalanceInProgress);
    assert_code!(a.commit(&topic, 1), None);
    assert!(!b.client.has_input());

    let (led, followed) = (a.join(JOIN), b.end_join(joining));
    assert_eq!((led.generation_id, led.members.len(), followed.members.len()), (2, 2, 0));
    assert_eq!(followed.leader, led.member_id);
    assert!(led.members.iter().all(|member| member.metadata == a.join.protocols[0].metadata));
    assert_code!(a.commit(&topic, 2), RebalanceInProgress);
    assert_code!(a.heartbeat(4), None);
    client.wait_for_group(&group, "CompletingRebalance", 2);

    let syncing = b.begin_sync(SYNC);
    assert_eq!(a.sync(SYNC).assignment, a.share());
    assert_eq!(b.client.receive(syncing).assignment, b.share());
    assert_code!(client.delete_group(2, &group), NonEmptyGroup);
    assert_code!(client.commit(&group, &topic, 9), UnknownMemberId);
    b.generation -= 1;
    assert_code!(b.heartbeat(4), IllegalGeneration);
    assert_code!(b.commit(&topic, 9), IllegalGeneration);

    assert_code!(a.leave(5), None);
    assert_code!(a.heartbeat(4), UnknownMemberId);
    assert_eq!(b.join(JOIN).leader, b.join.member_id);
    assert_code!(b.leave(5), None);
    client.wait_for_group(&group, "Empty", 0);
    assert_eq!(client.committed(&group, &topic), 1);
}

#[test]
fn bad_joins_are_refused_and_disturb_nobody() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (group, topic) = scene(&mut client);
    let mut member = Member::new(broker.address(), &group, &topic);
    let good = member.join.clone();
    let mut refusal = |request: JoinGroupRequest| client.call(JOIN, &request).error_code;
    assert_code!(refusal(good.clone().with_member_id(text("stranger"))), UnknownMemberId);
    assert_code!(member.heartbeat(4), UnknownMemberId);
    assert_code!(member.sync(SYNC).error_code, UnknownMemberId);
    let mut member = member.alone();
    assert_code!(refusal(good.clone().with_member_id(text("stranger"))), UnknownMemberId);
    assert_code!(refusal(good.clone().with_group_id(group_id(""))), InvalidGroupId);
    assert_code!(refusal(good.clone().with_protocols(vec![])), InconsistentGroupProtocol);
    assert_code!(
        refusal(good.clone().with_protocol_type(text("other"))),
        InconsistentGroupProtocol
    );
    for timeout in [-1, 5999, 1_800_001] {
        assert_code!(refusal(good.clone().with_session_timeout_ms(timeout)), InvalidSessionTimeout);
    }
    assert_code!(member.heartbeat(4), None);
}

#[test]
fn a_static_member_returns_without_a_rebalance() {
    let broker = Broker::start();
    let (group, topic) = scene(&mut broker.client());
    let start = |instance| Member::new(broker.address(), &group, &topic).with_instance(instance);
    let (mut old, mut other, mut new) = (start("a").alone(), start("b"), start("a"));
    old.welcome(&mut other);
    let joined = new.join(JOIN);
    assert!(joined.skip_assignment && joined.generation_id == old.generation);
    assert_eq!(new.sync(SYNC).assignment, old.share());
    assert_code!(other.heartbeat(4), None);
    assert_code!(old.heartbeat(4), FencedInstanceId);
    assert_code!(old.commit(&topic, 1), FencedInstanceId);
    assert_code!(old.leave(5), FencedInstanceId);
    // An operator names it by its instance id alone.
    assert_code!(start("a").leave(5), None);
    assert_code!(other.heartbeat(4), RebalanceInProgress);
}

#[test]
fn members_carry_on_after_a_restart() {
    let mut node = Node::start();
    let (group, topic) = scene(&mut node.client());
    let mut a = Member::new(node.kafka(), &group, &topic).alone();
    let mut b = Member::new(node.kafka(), &group, &topic).with_instance("b");
    a.welcome(&mut b);
    let before = node.client().describe_group(&group);
    for stop in [Stop::Kill, Stop::Terminate] {
        node.restart(stop);
        for member in [&mut a, &mut b] {
            member.client = node.client();
            assert_code!(member.heartbeat(4), None);
            assert_code!(member.commit(&topic, 3), None);
        }
        assert_eq!(node.client().describe_group(&group), before);
    }
}

#[test]
fn a_member_that_hangs_up_while_it_waits_expires_and_the_log_says_so() {
    let node = Node::options().set("group.min.session.timeout.ms", 1).start();
    let (group, topic) = scene(&mut node.client());
    let mut steady = Member::new(node.kafka(), &group, &topic).alone();
    let mut gone = Member::new(node.kafka(), &group, &topic);
    gone.join.reason = Some(text("a\nreason"));
    let abandoned = gone.client.send(
        8,
        &gone.join.clone().with_session_timeout_ms(100).with_group_instance_id(Some(text("gone"))),
    );
    steady.wait_for_rebalance();
    // The node stops waiting, and so frees the connection, while the rebalance goes on.
    gone.client.stream.shutdown(Shutdown::Write).unwrap();
    assert_code!(gone.client.receive(abandoned).error_code, RebalanceInProgress);
    gone.client.assert_hung_up();
    assert_eq!(steady.join(JOIN).members.len(), 2);
    steady.wait_for_rebalance();
    assert_eq!(steady.join(JOIN).members.len(), 1);
    assert_says(&node.log(), &[r#"joined, saying "a\nreason""#, "sent no heartbeat"]);
}

#[test]
fn waiting_joins_hold_no_memory_that_other_requests_need() {
    let node = Node::options().set("shards", 1).set("memory", "64MiB").start();
    let mut client = node.client();
    let (group, topic) = scene(&mut client);
    let mut leader = Member::new(node.kafka(), &group, &topic).alone();
    // Together, twice what the shard has for large requests.
    let padding = [(99, vec![0; 1 << 20].into())];
    let join = |_| {
        let mut member = Member::new(node.kafka(), &group, &topic);
        member.join.unknown_tagged_fields = padding.clone().into();
        (member.begin_join(JOIN), member)
    };
    let waiting: Vec<_> = (0..11).map(join).collect();
    client.wait_for_group(&group, "PreparingRebalance", 12);
    leader.join(JOIN);
    for (pending, mut member) in waiting {
        assert_eq!(member.end_join(pending).generation_id, leader.generation);
    }
}

#[test]
fn limits_on_members_and_their_metadata_hold() {
    let options = Node::options().set("group.member.metadata.max.bytes", 1000);
    let node = options.set("group.max.size", 1).start();
    let mut client = node.client();
    let (group, topic) = scene(&mut client);
    let member = Member::new(node.kafka(), &group, &topic);
    let (good, long) = (member.join.clone(), text(&"x".repeat(513)));
    let mut refusal = |request: JoinGroupRequest| client.call(JOIN, &request).error_code;
    let protocol = good.protocols[0].clone();
    let heavy = vec![protocol.clone().with_metadata(vec![0; 1001].into())];
    assert_code!(refusal(good.clone().with_protocols(heavy)), InvalidRequest);
    assert_code!(refusal(good.clone().with_protocols(vec![protocol; 17])), InvalidRequest);
    assert_code!(refusal(good.clone().with_group_instance_id(Some(long.clone()))), InvalidRequest);
    assert_code!(refusal(good.clone().with_group_id(GroupId(long))), InvalidGroupId);
    let _member = member.alone();
    assert_code!(refusal(good), GroupMaxSizeReached);
    assert_says(&node.log(), &["exceeds group.member.metadata.max.bytes"]);
}

#[test]
fn a_group_larger_than_a_segment_is_stored() {
    let mut node = Node::options().set("shards", 1).set("log.segment.bytes", "1MiB").start();
    let (group, topic) = scene(&mut node.client());
    let [a, mut b] = [(); 2].map(|()| {
        let mut member = Member::new(node.kafka(), &group, &topic);
        member.join.protocols[0].metadata = vec![7; 900_000].into();
        member
    });
    a.alone().welcome(&mut b);
    node.restart(Stop::Kill);
    let members = node.client().describe_group(&group).members;
    assert!(members.len() == 2 && members[1].member_metadata == b.join.protocols[0].metadata);
}

#[test]
fn a_flapping_client_is_held_back_while_the_rest_stay_stable() {
    let node = Node::start();
    let (group, topic) = scene(&mut node.client());
    let mut steady = Member::new(node.kafka(), &group, &topic).alone();
    let held_back = ResponseError::CoordinatorLoadInProgress.code();
    wait_for("a join to be held back", || {
        let mut flapper = Member::new(node.kafka(), &group, &topic);
        let offer = flapper.client.call(JOIN, &flapper.join);
        if offer.error_code == held_back {
            return Some(());
        }
        flapper.join.member_id = offer.member_id;
        steady.welcome(&mut flapper);
        assert_code!(flapper.leave(5), None);
        steady.join(JOIN);
        assert_code!(steady.sync(SYNC).error_code, None);
        None
    });
    assert_code!(steady.heartbeat(4), None);
    assert_says(&node.log(), &[r#"holds back client "tests" at 127.0.0.1"#]);
}
