use futures_util::FutureExt;
use ringmq_record::{
    Marker, Offset, ProducerEpoch, ProducerId, ProducerLife, TransactionNumber, Verdict,
};

use super::*;
use crate::broker::commits::Commit;
use crate::broker::groups::format::{GroupRecord, MemberRecord};
use crate::broker::groups::pending::Pending;
use crate::broker::groups::{Caller, Identity};
use crate::cluster::TopicId;

const GROUPS: usize = 10_000;

#[derive(Default)]
struct Node {
    settings: Settings,
    metadata: Metadata,
}

impl Node {
    fn at(&self, seconds: u64) -> World<'_> {
        World {
            settings: &self.settings,
            metadata: &self.metadata,
            now: Moment(Duration::from_secs(seconds)),
            wall: Timestamp(1000 * seconds as i64),
            random: 0,
        }
    }
}

fn record(is_stable: bool) -> Change {
    let member = MemberRecord {
        id: "member".into(),
        instance_id: None,
        client_id: String::new(),
        host: String::new(),
        session_timeout_ms: 45_000,
        rebalance_timeout_ms: 45_000,
        protocols: vec![("range".into(), vec![0; 6])],
        assignment: Vec::new(),
    };
    Change::Membership(Some(GroupRecord {
        generation: 1,
        protocol_type: "consumer".into(),
        protocol: "range".into(),
        emptied: (!is_stable).then_some(Timestamp(0)),
        members: is_stable.then_some(member).into_iter().collect(),
    }))
}

#[test]
fn idle_groups_are_never_due_and_leave_nothing_behind() {
    let node = Node::default();
    let mut table = Table::new(64 << 20);
    for index in 0..GROUPS {
        table.replay(&index.to_string(), 0, record(index % 2 == 0), Moment::default());
    }
    table.end_replay(0, true, node.at(0));
    while table.tick(node.at(0)) {}

    let identity = Identity { member_id: "member".into(), instance_id: None };
    let caller = Caller { identity, generation: Generation(1) };
    for world in (40..600).step_by(40).map(|seconds| node.at(seconds)) {
        assert!(!table.tick(world) && table.queues.is_empty());
        for index in (0..GROUPS).step_by(2) {
            let id = table.find(&index.to_string()).unwrap();
            table
                .step(&id, world, |group, _| group.classic()?.heartbeat(&caller, world.now))
                .unwrap();
        }
    }

    // The members fall silent, and then the empty groups go.
    for world in [node.at(1000), node.at(2000)] {
        while table.tick(world) {}
        let changes = table.queues[&0].iter().map(|write| write.changes.len()).sum();
        table.written(0, changes, Ok(()), world);
    }
    assert!(table.groups.is_empty() && table.next_deadline().is_none());
    assert_eq!(table.budget.available(), table.budget.capacity());
}

#[test]
fn a_detached_group_lasts_while_it_is_attended_and_its_leases_do_not() {
    let node = Node::default();
    // Gives the number of records that were written.
    let run = |table: &mut Table, world| {
        let mut records = 0;
        loop {
            while table.tick(world) {}
            let writes = table.queues.get(&0).into_iter().flatten();
            match writes.map(|write| write.changes.len()).sum::<usize>() {
                0 => return records,
                changes => {
                    table.written(0, changes, Ok(()), world);
                    records += changes;
                }
            }
        }
    };
    let (mut table, source) = (Table::new(1 << 20), Source::new(TopicId(1), 0));
    table.replay("g", 0, Change::Lock(source, Some("client".into())), Moment::default());
    table.end_replay(0, true, node.at(0));
    let mut records = 0;
    for seconds in (0..3600).step_by(30) {
        let id = table.attend("g", 0, node.at(seconds)).unwrap();
        table.settle(&id);
        records += run(&mut table, node.at(seconds));
        assert!(table.groups["g"].machine.is_detached());
        assert_eq!(table.groups["g"].leases.is_empty(), seconds >= 60);
    }
    // One every four minutes, and the end of the lease.
    assert_eq!(records, 15 + 1);
    run(&mut table, node.at(4200));
    assert!(table.groups.is_empty() && table.next_deadline().is_none());
    assert_eq!(table.budget.available(), table.budget.capacity());
}

fn marker(number: u64) -> Marker {
    let producer = ProducerLife { id: ProducerId(1), epoch: ProducerEpoch(0) };
    Marker { producer, number: TransactionNumber(number), verdict: Verdict::Commit }
}

#[test]
fn a_marker_that_overtakes_a_commit_has_it_refused() {
    let (node, mut table) = (Node::default(), Table::new(1 << 20));
    let tickets = [(); 3].map(|()| table.attempts.begin(ProducerId(1), 0));
    assert!(table.end_transaction("g", marker(2), node.at(0)).is_none());
    let commit = |table: &mut Table, ticket, number| {
        table
            .commit_pending("g", (ticket, TransactionNumber(number)), None, vec![], node.at(0))
            .err()
    };
    assert_eq!(commit(&mut table, tickets[0], 2), Some(GroupError::TransactionEnded));
    assert_eq!(commit(&mut table, tickets[1], 3), None);
    table.unload(0);
    assert_eq!(commit(&mut table, tickets[2], 3), Some(GroupError::NotCoordinator));
}

#[test]
fn no_delivery_of_a_marker_succeeds_before_its_offsets_are_durable() {
    let (node, mut table) = (Node::default(), Table::new(1 << 20));
    let (source, world) = (Source::new(TopicId(1), 0), node.at(0));
    let commit = Commit {
        offset: Offset(7),
        term: None,
        metadata: "".into(),
        time: world.wall,
        expires: None,
    };
    let pending = Pending { number: TransactionNumber(2), rank: 0, commit: commit.clone() };
    table.replay("g", 0, Change::Pending(source, ProducerId(1), Some(pending)), world.now);
    table.end_replay(0, true, world);
    assert!(table.end_transaction("g", marker(1), world).is_none(), "a late marker ended it");

    for outcome in [Err(GroupError::Unwritable), Ok(())] {
        let deliver =
            |()| Box::pin(table.end_transaction("g", marker(2), world).unwrap().once_durable());
        let mut deliveries = [(); 2].map(deliver);
        assert!(deliveries.iter_mut().all(|delivery| delivery.now_or_never().is_none()));
        table.written(0, if outcome.is_ok() { 3 } else { 1 }, outcome, world);
        for delivery in deliveries {
            assert_eq!(delivery.now_or_never().unwrap().map(drop), outcome);
        }
        assert_eq!(table.commits.get(&"g".into(), source), outcome.ok().map(|()| &commit));
        assert_eq!(table.groups["g"].pending.is_empty(), outcome.is_ok());
    }
}
