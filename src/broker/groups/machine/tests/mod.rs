//! Scenarios, with a clock that moves only when told to.

use futures_util::FutureExt;
use ringmq_io::sync::{Promised, promise};

use super::*;
use crate::broker::groups::{Assigned, Join, Protocol, Seat, SyncRequest};

const SECOND: Duration = Duration::from_secs(1);
const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(30);

struct Answer<T>(Promised<Result<T, GroupError>>);

impl<T> Answer<T> {
    fn poll(&mut self) -> Option<Result<T, GroupError>> {
        (&mut self.0).now_or_never().map(|kept| kept.expect("a request was dropped unanswered"))
    }

    #[track_caller]
    fn error(&mut self) -> GroupError {
        self.poll().expect("it still waits").err().expect("it succeeded")
    }
}

impl Answer<Joined> {
    #[track_caller]
    fn seat(&mut self) -> Seat {
        match self.poll() {
            Some(Ok(Joined::Seated(seat))) => seat,
            other => panic!("no seat: {other:?}"),
        }
    }
}

fn offering(id: &str, protocols: &[&str], metadata: &str) -> Join {
    let metadata = Bytes::from(metadata.to_owned());
    let protocol = |name: &&str| Protocol { name: name.to_string(), metadata: metadata.clone() };
    Join {
        identity: Identity { member_id: id.into(), instance_id: None },
        client_id: "client".into(),
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocol_type: "consumer".into(),
        protocols: protocols.iter().map(protocol).collect(),
        ..Join::default()
    }
}

fn plain(id: &str) -> Join {
    offering(id, &["range"], "")
}

fn instance(name: &str) -> Join {
    Join {
        identity: Identity { instance_id: Some(name.into()), ..Identity::default() },
        ..plain("")
    }
}

fn caller(seat: &Seat) -> Caller {
    Caller { identity: plain(&seat.member_id).identity, generation: seat.generation }
}

#[derive(Default)]
struct Rig {
    group: Group,
    settings: Settings,
    now: Moment,
    room: usize,
    steps: u128,
    log: Vec<String>,
}

impl Rig {
    fn new() -> Self {
        let mut rig = Self { room: 1 << 20, ..Self::default() };
        rig.settings.group_initial_rebalance_delay = SECOND;
        rig
    }

    fn step<T>(&mut self, input: impl FnOnce(&mut Group, &mut Context) -> T) -> T {
        self.steps += 1;
        let mut context = Context {
            settings: &self.settings,
            now: self.now,
            wall: Timestamp(self.now.0.as_millis() as i64),
            random: self.steps,
            room: self.room,
            room_for_newcomers: self.room,
            log: Vec::new(),
        };
        let output = input(&mut self.group, &mut context);
        self.log.append(&mut context.log);
        output
    }

    /// Ticks only when the group has asked for it.
    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(due) = self.group.next_deadline().filter(|due| *due <= end) {
            self.now = due.max(self.now);
            self.step(Group::tick);
            assert!(self.group.next_deadline().is_none_or(|next| next > self.now), "it spins");
        }
        self.now = end;
    }

    fn pass_beating(&mut self, time: Duration, seats: &[&Seat]) {
        for _ in 0..time.as_secs() {
            for seat in seats {
                self.beat(seat).ok();
            }
            self.pass(SECOND);
        }
    }

    fn join(&mut self, join: Join) -> Answer<Joined> {
        let (reply, answer) = promise();
        self.step(|group, context| group.join(join, reply, context));
        Answer(answer)
    }

    /// A leader gives each member its own id.
    fn sync(&mut self, seat: &Seat) -> Answer<Assigned> {
        let ids = seat.members.iter().map(|(identity, _)| identity.member_id.clone());
        let assignments = ids.map(|id| (id.clone(), id.into())).collect();
        let sync =
            SyncRequest { caller: caller(seat), protocol_type: None, protocol: None, assignments };
        let (reply, answer) = promise();
        self.step(|group, context| group.sync(sync, reply, context));
        Answer(answer)
    }

    fn store(&mut self, outcome: Result<(), GroupError>) -> GroupRecord {
        let record = self.group.take_record().expect("there is nothing to store");
        self.step(|group, context| group.stored(outcome, context));
        record
    }

    fn beat(&mut self, seat: &Seat) -> Result<(), GroupError> {
        self.group.heartbeat(&caller(seat), self.now)
    }

    fn leave(&mut self, seat: &Seat) {
        self.step(|group, context| group.leave(&caller(seat).identity, None, context)).unwrap();
    }

    fn stabilise<const N: usize>(&mut self, answers: [Answer<Joined>; N]) -> [Seat; N] {
        let seats = answers.map(|mut answer| answer.seat());
        seats.iter().for_each(|seat| drop(self.sync(seat)));
        self.store(Ok(()));
        assert_eq!(self.group.state(), GroupState::Stable);
        seats
    }

    fn form<const N: usize>(&mut self, joins: [Join; N]) -> [Seat; N] {
        let answers = joins.map(|join| self.join(join));
        self.pass(SECOND);
        self.stabilise(answers)
    }

    #[track_caller]
    fn assert_logged(&self, text: &str) {
        assert!(self.log.iter().any(|line| line.contains(text)), "{:#?}", self.log);
    }
}

mod flapping;
mod instances;

#[test]
fn an_empty_group_waits_for_company_but_not_past_its_deadline() {
    let mut rig = Rig::new();
    let mut first = rig.join(plain(""));
    for _ in 0..59 {
        rig.pass(SECOND / 2);
        rig.join(plain(""));
    }
    assert!(first.poll().is_none());
    rig.pass(SECOND / 2);
    assert_eq!((first.seat().members.len(), rig.now), (60, Moment(REBALANCE)));
}

#[test]
fn assignments_are_given_out_only_once_they_are_stored() {
    let mut rig = Rig::new();
    let answers = [rig.join(plain("")), rig.join(plain(""))];
    rig.pass(SECOND);
    let [leader, follower] = answers.map(|mut answer| answer.seat());
    assert_eq!((leader.members.len(), follower.members.len()), (2, 0));
    let mut waiting = [rig.sync(&follower), rig.sync(&leader)];
    assert!(waiting.iter_mut().all(|answer| answer.poll().is_none()));
    assert_eq!(
        rig.group.admit_commit(Some(&caller(&leader)), rig.now),
        Err(GroupError::Rebalancing)
    );
    let record = rig.store(Ok(()));
    assert_eq!(waiting[0].poll().unwrap().unwrap().assignment, follower.member_id);

    rig.group = Group::restore(record, rig.now);
    assert_eq!(rig.beat(&leader), Ok(()));
    assert_eq!(rig.sync(&follower).poll().unwrap().unwrap().assignment, follower.member_id);
    assert_eq!(rig.join(plain(&follower.member_id)).seat().generation, leader.generation);
}

#[test]
fn a_failed_write_starts_again_and_a_stale_one_confirms_nothing() {
    let mut rig = Rig::new();
    let mut answer = rig.join(plain(""));
    rig.pass(SECOND);
    let seat = answer.seat();
    let mut waiting = rig.sync(&seat);
    rig.store(Err(GroupError::Unwritable));
    assert_eq!(waiting.error(), GroupError::Unwritable);

    let seat = rig.join(plain(&seat.member_id)).seat();
    let mut overtaken = rig.sync(&seat);
    assert!(rig.group.take_record().is_some());
    let seat = rig.join(offering(&seat.member_id, &["range"], "new")).seat();
    assert_eq!(overtaken.error(), GroupError::Rebalancing);
    let mut waiting = rig.sync(&seat);
    assert!(rig.group.take_record().is_none());
    rig.step(|group, context| group.stored(Ok(()), context));
    assert!(waiting.poll().is_none());
    assert_eq!(rig.store(Ok(())).generation, seat.generation.0);
    assert!(waiting.poll().unwrap().is_ok());
}

#[test]
fn members_vote_among_the_protocols_that_all_have() {
    let mut rig = Rig::new();
    let offers = [&["x", "a", "b"][..], &["b", "a"], &["x", "b", "a"]];
    let [seat, ..] = rig.form(offers.map(|names| offering("", names, "")));
    assert_eq!(seat.protocol, "b");
    let other_type = Join { protocol_type: "connect".into(), ..offering("", &["a"], "") };
    for join in [offering("", &["x"], ""), offering("", &[], ""), other_type] {
        assert_eq!(rig.join(join).error(), GroupError::InconsistentProtocol);
    }
    assert_eq!(rig.beat(&seat), Ok(()));
}

#[test]
fn a_silent_member_expires_and_a_waiting_one_does_not() {
    let mut rig = Rig::new();
    let [a, b] = rig.form([plain(""), plain("")]);
    rig.pass_beating(SESSION, &[&b]);
    assert_eq!(rig.beat(&a), Err(GroupError::UnknownMember));
    assert_eq!(rig.beat(&b), Err(GroupError::Rebalancing));
    assert_eq!(rig.group.admit_commit(Some(&caller(&b)), rig.now), Ok(()));
    rig.assert_logged("sent no heartbeat");

    // Heartbeats alone keep `b` only until the deadline, which a later join does not move.
    rig.pass_beating(5 * SECOND, &[&b]);
    let mut late = rig.join(plain(""));
    rig.pass_beating(REBALANCE - 6 * SECOND, &[&b]);
    assert!(late.poll().is_none());
    rig.pass(SECOND);
    assert_eq!(late.seat().members.len(), 1);
    rig.assert_logged("did not join in time");
}

#[test]
fn a_leader_that_never_assigns_is_removed() {
    let mut rig = Rig::new();
    let answers = [rig.join(plain("")), rig.join(plain(""))];
    rig.pass(SECOND);
    let [leader, follower] = answers.map(|mut answer| answer.seat());
    let mut waiting = rig.sync(&follower);
    rig.pass_beating(REBALANCE, &[&leader]);
    assert_eq!(waiting.error(), GroupError::Rebalancing);
    assert_eq!(rig.join(plain(&follower.member_id)).seat().leader, follower.member_id);
}

#[test]
fn a_leave_can_end_a_rebalance_and_the_last_empties_the_group() {
    let mut rig = Rig::new();
    let [a, b] = rig.form([plain(""), plain("")]);
    let mut waiting = rig.join(plain(&a.member_id));
    assert_eq!(rig.group.admit_commit(None, rig.now), Err(GroupError::NotEmpty));
    rig.leave(&b);
    rig.leave(&waiting.seat());
    let record = rig.store(Ok(()));
    assert_eq!((record.generation, record.members.len()), (3, 0));
    assert!(record.emptied.is_some() && rig.group.next_deadline().is_none());
    assert_eq!(rig.group.admit_commit(None, rig.now), Ok(()));
}

#[test]
fn an_offered_id_disturbs_nobody_and_lapses() {
    let mut rig = Rig::new();
    let [member] = rig.form([plain("")]);
    let offer = rig.join(Join { can_take_id_first: true, ..plain("") }).poll();
    let Some(Ok(Joined::IdOffered(id))) = offer else { panic!("{offer:?}") };
    rig.pass_beating(SESSION, &[&member]);
    assert_eq!(rig.join(plain(&id)).error(), GroupError::UnknownMember);
    assert_eq!(rig.beat(&member), Ok(()));
}

#[test]
fn a_full_group_refuses_newcomers_and_still_rebalances() {
    let mut rig = Rig::new();
    let [member] = rig.form([plain("")]);
    rig.room = 0;
    assert_eq!(rig.join(plain("")).error(), GroupError::OutOfMemory);
    let grown = offering(&member.member_id, &["range"], "more");
    assert_eq!(rig.join(grown).error(), GroupError::OutOfMemory);
    let answer = rig.join(plain(&member.member_id));
    rig.stabilise([answer]);
    rig.settings.group_max_size = 1;
    assert_eq!(rig.join(plain("")).error(), GroupError::TooManyMembers);
}

#[test]
fn the_log_escapes_and_shortens_what_clients_say() {
    let mut rig = Rig::new();
    let (client_id, reason) = ("\x1b[2J".to_owned(), Some("\né".repeat(9000)));
    rig.join(Join { client_id, reason, ..plain("") });
    rig.assert_logged(r#"member "\u{1b}[2J-"#);
    assert!(rig.log[0].len() < 400 && !rig.log[0].contains(char::is_control));
}
