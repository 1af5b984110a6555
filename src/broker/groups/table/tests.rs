use super::*;
use crate::broker::groups::format::{GroupRecord, MemberRecord};
use crate::broker::groups::{Caller, Identity};

const GROUPS: usize = 10_000;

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
    let (settings, metadata) = (Settings::default(), Metadata::default());
    let at = |seconds: u64| World {
        settings: &settings,
        metadata: &metadata,
        now: Moment(Duration::from_secs(seconds)),
        wall: Timestamp(1000 * seconds as i64),
        random: 0,
    };
    let mut table = Table::new(64 << 20);
    for index in 0..GROUPS {
        table.replay(&index.to_string(), 0, record(index % 2 == 0), Moment::default());
    }
    table.end_replay(0, true, Moment::default());
    while table.tick(at(0)) {}

    let identity = Identity { member_id: "member".into(), instance_id: None };
    let caller = Caller { identity, generation: Generation(1) };
    for world in (40..600).step_by(40).map(at) {
        assert!(!table.tick(world) && table.queues.is_empty());
        for index in (0..GROUPS).step_by(2) {
            let id = table.find(&index.to_string()).unwrap();
            table.step(&id, world, |group, _| group.heartbeat(&caller, world.now)).unwrap();
        }
    }

    // The members fall silent, and then the empty groups go.
    for world in [at(1000), at(2000)] {
        while table.tick(world) {}
        let changes = table.queues[&0].iter().map(|write| write.changes.len()).sum();
        table.written(0, changes, Ok(()), world);
    }
    assert!(table.groups.is_empty() && table.next_deadline().is_none());
    assert_eq!(table.budget.available(), table.budget.capacity());
}

#[test]
fn a_detached_group_lasts_while_it_is_attended_and_its_leases_do_not() {
    let (settings, metadata) = (Settings::default(), Metadata::default());
    let at = |seconds: u64| World {
        settings: &settings,
        metadata: &metadata,
        now: Moment(Duration::from_secs(seconds)),
        wall: Timestamp(1000 * seconds as i64),
        random: 0,
    };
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
    let (mut table, source) = (Table::new(1 << 20), Source::new(crate::cluster::TopicId(1), 0));
    table.replay("g", 0, Change::Lock(source, Some("client".into())), Moment::default());
    table.end_replay(0, true, Moment::default());
    let mut records = 0;
    for seconds in (0..3600).step_by(30) {
        let id = table.attend("g", 0, at(seconds)).unwrap();
        table.settle(&id);
        records += run(&mut table, at(seconds));
        assert!(table.groups["g"].machine.is_detached());
        assert_eq!(table.groups["g"].leases.is_empty(), seconds >= 60);
    }
    // One every four minutes, and the end of the lease.
    assert_eq!(records, 15 + 1);
    run(&mut table, at(4200));
    assert!(table.groups.is_empty() && table.next_deadline().is_none());
    assert_eq!(table.budget.available(), table.budget.capacity());
}
