//! Static members.

use super::*;

#[test]
fn a_returning_instance_keeps_its_assignment_and_fences_its_former_self() {
    let mut rig = Rig::new();
    let [old, other] = rig.form([instance("a"), instance("b")]);
    let mut answer = rig.join(Join { can_skip_assignment: true, ..instance("a") });
    assert!(answer.poll().is_none());
    let record = rig.store(Ok(()));
    let new = answer.seat();
    assert_eq!(record.members[0].id, new.member_id);
    assert!(new.skip_assignment && new.leader == new.member_id);
    assert_eq!(rig.sync(&new).poll().unwrap().unwrap().assignment, old.member_id);
    assert_eq!(rig.beat(&other), Ok(()));
    let mut former = caller(&old);
    former.identity.instance_id = Some("a".into());
    assert_eq!(rig.group.heartbeat(&former, rig.now), Err(GroupError::Fenced));

    let mut older_client = rig.join(instance("a"));
    rig.store(Ok(()));
    let seat = older_client.seat();
    assert!(!seat.skip_assignment && seat.leader == new.member_id && seat.members.is_empty());
}

#[test]
fn a_return_while_the_leader_assigns_rebalances() {
    let mut rig = Rig::new();
    let answers = [rig.join(instance("a")), rig.join(instance("b"))];
    rig.pass(SECOND);
    let [leader, old] = answers.map(|mut answer| answer.seat());
    let mut waiting = rig.sync(&old);
    rig.join(instance("b"));
    assert_eq!(waiting.error(), GroupError::Fenced);
    assert_eq!(rig.sync(&leader).error(), GroupError::Rebalancing);
}

#[test]
fn absent_instances_outlast_the_deadline_and_the_first_to_join_leads() {
    let mut rig = Rig::new();
    let [a, b, c] = rig.form([instance("a"), instance("b"), plain("")]);
    rig.leave(&c);
    rig.pass_beating(2 * REBALANCE, &[&a, &b]);
    assert_eq!(rig.group.state(), GroupState::PreparingRebalance);
    let seat = rig.join(instance("b")).seat();
    assert_eq!((&seat.leader, seat.members.len()), (&seat.member_id, 2));
}
