//! Clients that keep causing rebalances.

use super::*;

/// Repeats a join for as long as it is held back, during which `steady` must be undisturbed.
fn insist(rig: &mut Rig, join: &Join, steady: &Seat) -> (Answer<Joined>, u64) {
    let start = rig.now;
    loop {
        let mut answer = rig.join(join.clone());
        if rig.group.held.is_empty() {
            return (answer, rig.now.since(start).as_secs());
        }
        while !rig.group.held.is_empty() {
            assert_eq!(rig.beat(steady), Ok(()));
            rig.pass(SECOND);
        }
        assert_eq!(answer.error(), GroupError::HeldBack);
    }
}

/// A client under a new name joins and leaves. Gives the seconds for which it was held back.
fn visit(rig: &mut Rig, steady: &mut Seat) -> u64 {
    let join = Join { client_id: rig.steps.to_string(), ..plain("") };
    let (visitor, held) = insist(rig, &join, steady);
    let again = rig.join(plain(&steady.member_id));
    let [_, visitor] = rig.stabilise([again, visitor]);
    rig.leave(&visitor);
    let again = rig.join(plain(&steady.member_id));
    [*steady] = rig.stabilise([again]);
    held
}

#[test]
fn one_that_comes_and_goes_waits_ever_longer_and_is_forgiven() {
    let mut rig = Rig::new();
    let [mut steady] = rig.form([plain("")]);
    let held: Vec<_> = (0..11).map(|_| visit(&mut rig, &mut steady)).collect();
    assert_eq!(held, [0, 0, 0, 0, 1, 2, 4, 8, 16, 32, 32]);
    rig.assert_logged("holds back client");
    rig.pass_beating(300 * SECOND, &[&steady]);
    assert_eq!([visit(&mut rig, &mut steady), visit(&mut rig, &mut steady)], [0, 0]);
}

#[test]
fn newcomers_that_were_held_back_come_in_together() {
    let mut rig = Rig::new();
    let [mut steady] = rig.form([plain("")]);
    for _ in 0..6 {
        visit(&mut rig, &mut steady);
    }
    let (first, _) = insist(&mut rig, &plain(""), &steady);
    let answers = [first, rig.join(plain("")), rig.join(plain(&steady.member_id))];
    rig.stabilise(answers);
}

#[test]
fn one_that_keeps_changing_its_metadata_waits_ever_longer() {
    let mut rig = Rig::new();
    let [mut steady, fickle] = rig.form([plain(""), plain("")]);
    let mut change = |round: u32| {
        let join = offering(&fickle.member_id, &["range"], &round.to_string());
        let (answer, held) = insist(&mut rig, &join, &steady);
        let again = rig.join(plain(&steady.member_id));
        [steady, _] = rig.stabilise([again, answer]);
        held
    };
    assert_eq!((0..11).map(&mut change).collect::<Vec<_>>(), [0, 0, 0, 0, 0, 1, 2, 4, 8, 16, 32]);
}

#[test]
fn growth_with_cooperative_handovers_is_never_held_back() {
    let mut rig = Rig::new();
    let [leader] = rig.form([plain("")]);
    let mut ids = vec![leader.member_id];
    for round in 0..40 {
        let newcomer = (round % 2 == 0).then(|| rig.join(plain("")));
        let metadata = round.to_string();
        let answers: Vec<_> =
            ids.iter().map(|id| rig.join(offering(id, &["range"], &metadata))).collect();
        let seats: Vec<_> = answers.into_iter().chain(newcomer).map(|mut it| it.seat()).collect();
        seats.iter().for_each(|seat| drop(rig.sync(seat)));
        rig.store(Ok(()));
        ids = seats.into_iter().map(|seat| seat.member_id).collect();
    }
    assert_eq!(rig.group.size(), 21);
}

#[test]
fn a_lone_member_disturbs_nobody_and_may_change_as_often_as_it_likes() {
    let mut rig = Rig::new();
    let [lone] = rig.form([plain("")]);
    for round in 0..10 {
        let answer = rig.join(offering(&lone.member_id, &["range"], &round.to_string()));
        rig.stabilise([answer]);
    }
}
