//! The machine against a plain model: a list of messages, each with its state.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use ringmq_io::Moment;
use ringmq_record::{Offset, Timestamp};
use ringmq_replica::Progress;

use super::consumers::{Amount, Wish};
use super::machine::{Machine, Purpose};
use super::{Appetite, Cause, ConsumerId, Glance, HolderId, QueueError, Resolution, Rules};

const HOLDERS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Waiting,
    Leased(HolderId, Option<Moment>),
    Done,
}

struct Message {
    glance: Glance,
    state: State,
    deliveries: u16,
}

struct Run {
    random: Rng,
    rules: Rules,
    machine: Machine,
    stored: Progress,
    model: BTreeMap<Offset, Message>,
    dead: Vec<(Offset, Cause)>,
    end: Offset,
    now: Moment,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let rules = Rules {
            max_priority: [0, 0, 3, 255][random.usize(..4)],
            max_deliveries: random.bool().then(|| random.u16(1..4)),
            max_messages: (random.u8(..3) == 0).then(|| random.u64(..20)),
            max_bytes: (random.u8(..3) == 0).then(|| random.u64(50..400)),
            has_dead_letters: true,
            ..Rules::default()
        };
        let stored = Progress::beginning_at(Offset(0), rules.max_priority);
        let (machine, (model, dead, end, now)) =
            (Machine::new(stored.clone(), rules), Default::default());
        Self { random, rules, machine, stored, model, dead, end, now }
    }

    /// Reads as the queue does, a few offsets at a time.
    fn catch_up(&mut self) {
        self.machine.set_bounds(Offset(0)..self.end);
        while let Some(from) =
            self.machine.backlog.next_read().or(self.machine.backlog.next_count())
        {
            let offsets = from..from.after(self.random.u32(1..9)).min(self.end);
            let messages: Vec<_> =
                self.model.range(offsets.clone()).map(|(_, it)| it.glance).collect();
            self.machine.feed(offsets, &messages, self.random.usize(1..5));
        }
    }

    fn waiting(&self) -> impl Iterator<Item = (u8, Glance)> {
        let waiting = self.model.values().filter(|it| it.state == State::Waiting);
        waiting.map(|it| (it.glance.priority.min(self.rules.max_priority), it.glance))
    }

    fn give_up(&mut self, offset: Offset, cause: Cause) {
        self.model.get_mut(&offset).unwrap().state = State::Done;
        self.dead.push((offset, cause));
    }

    fn release(&mut self, offset: Offset) {
        self.model.get_mut(&offset).unwrap().state = State::Waiting;
        if self.rules.max_deliveries.is_some_and(|most| self.model[&offset].deliveries >= most) {
            self.give_up(offset, Cause::TooManyDeliveries);
        }
    }

    fn leased(&self, wanted: impl Fn(HolderId, Option<Moment>) -> bool) -> Vec<Offset> {
        let is_wanted =
            |it: &Message| matches!(it.state, State::Leased(by, end) if wanted(by, end));
        self.model.iter().filter(|(_, it)| is_wanted(it)).map(|(offset, _)| *offset).collect()
    }

    fn append(&mut self) {
        for _ in 0..self.random.u8(1..6) {
            let (offset, priority, bytes) = (self.end, self.random.u8(..5), self.random.u32(1..40));
            let glance = Glance { offset, priority, bytes, time: Timestamp(0), lifetime: None };
            // Some offsets have no record.
            if self.random.u8(..6) > 0 {
                self.model.insert(offset, Message { glance, state: State::Waiting, deliveries: 0 });
            }
            self.end = offset.after(1);
        }
    }

    fn lease(&mut self, holder: HolderId) {
        let expected =
            self.waiting().min_by_key(|(level, it)| (255 - level, it.offset)).map(|it| it.1);
        assert_eq!(self.machine.peek(Timestamp(0)), expected);
        let Some(message) = expected else { return };
        let until =
            self.random.bool().then(|| self.now + Duration::from_secs(self.random.u64(1..9)));
        let grant =
            self.machine.lease(message, holder, until.map_or(Purpose::Request, Purpose::Until));
        let known = self.model.get_mut(&message.offset).unwrap();
        (known.state, known.deliveries) = (State::Leased(holder, until), known.deliveries + 1);
        assert_eq!(grant.deliveries, known.deliveries);
    }

    fn resolve(&mut self) {
        let Some(offset) = self.random.choice(self.leased(|_, _| true)) else { return };
        let all = [Resolution::Accept, Resolution::Release, Resolution::Reject, Resolution::Unseen];
        let resolution = all[self.random.usize(..4)];
        self.machine.resolve(offset, resolution, self.now);
        let known = self.model.get_mut(&offset).unwrap();
        match resolution {
            Resolution::Accept => known.state = State::Done,
            Resolution::Reject => self.give_up(offset, Cause::Rejected),
            Resolution::Unseen => {
                (known.state, known.deliveries) = (State::Waiting, known.deliveries - 1)
            }
            _ => self.release(offset),
        }
    }

    /// A new leader has only what was stored, and what the holders tell it.
    fn fail_over(&mut self) {
        self.machine = Machine::new(self.stored.clone(), self.rules);
        for holder in (0..HOLDERS).map(HolderId) {
            if self.random.bool() {
                self.catch_up();
            }
            let held = self.leased(|by, _| by == holder);
            let claims: Vec<_> =
                held.iter().map(|offset| (self.model[offset].glance, None)).collect();
            self.machine.attach(holder, &[], &claims, self.now);
            held.iter()
                .for_each(|it| self.model.get_mut(it).unwrap().state = State::Leased(holder, None));
        }
    }

    fn step(&mut self) {
        let holder = HolderId(self.random.u64(..HOLDERS));
        match self.random.u8(..40) {
            0..8 => self.append(),
            8..22 => self.lease(holder),
            22..34 => self.resolve(),
            34..36 => {
                self.now = self.now + Duration::from_secs(2);
                self.machine.end_late_leases(self.now);
                let late = self.leased(|_, end| end.is_some_and(|end| end <= self.now));
                late.into_iter().for_each(|offset| self.release(offset));
            }
            36 => {
                self.machine.detach(holder, self.now);
                self.leased(|by, _| by == holder).into_iter().for_each(|it| self.release(it));
            }
            37 if self.random.u8(..4) == 0 => {
                self.machine.purge();
                let waiting = self.model.values_mut().filter(|it| it.state == State::Waiting);
                waiting.for_each(|it| it.state = State::Done);
            }
            _ => self.fail_over(),
        }
        self.overflow();
        self.compare();
    }

    fn overflow(&mut self) {
        let bytes = |run: &Self| run.waiting().map(|(_, it)| u64::from(it.bytes)).sum::<u64>();
        while self.rules.max_bytes.is_some_and(|most| bytes(self) > most)
            || self.rules.max_messages.is_some_and(|most| self.waiting().count() as u64 > most)
        {
            let oldest = self.waiting().map(|(level, it)| (level, it.offset)).min().unwrap();
            self.give_up(oldest.1, Cause::Overflow);
        }
        self.catch_up();
        while self.machine.is_too_long() {
            self.machine.sweep(Timestamp(0));
            self.catch_up();
        }
        assert!(self.machine.fits(self.end, 0));
    }

    fn compare(&mut self) {
        let mut dead: Vec<_> =
            self.machine.dead_letters().map(|(it, cause)| (it.offset, cause)).collect();
        dead.sort_by_key(|it| it.0);
        self.dead.sort_by_key(|it| it.0);
        assert_eq!(dead, std::mem::take(&mut self.dead));
        self.machine.buried(dead.len());
        self.stored.merge(&self.machine.backlog.take_unsaved());
        assert_eq!(&self.stored, self.machine.backlog.progress());

        assert_eq!(self.machine.leased(), self.leased(|_, _| true).len());
        let (waiting, gaps) =
            (self.waiting().count() as u64, self.end.0 as u64 - self.model.len() as u64);
        let most = if waiting == 0 { 0 } else { waiting + gaps };
        assert!(
            (waiting..=most).contains(&self.machine.ready()),
            "{} for {waiting}",
            self.machine.ready()
        );
        let first_open = self.model.iter().find(|(_, it)| it.state != State::Done);
        assert_eq!(self.stored.start(), first_open.map_or(self.end, |(offset, _)| *offset));
    }
}

#[test]
fn the_machine_agrees_with_a_plain_list() {
    for seed in 0..300 {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        (0..if run.rules.max_priority == 255 { 30 } else { 200 }).for_each(|_| run.step());
    }
}

fn wish(id: u64, limit: u32, priority: i32) -> Wish {
    let appetite = Appetite { limit: Some(limit), priority, is_exclusive: false };
    let credit = Amount { messages: 99, bytes: 99 };
    Wish { id: ConsumerId(id), appetite, since: Timestamp(id as i64), credit }
}

fn filled(rules: Rules, lifetimes: &[Option<u32>]) -> Machine {
    let mut machine = Machine::new(Progress::beginning_at(Offset(0), 0), rules);
    let message = |(at, lifetime): (i64, &Option<u32>)| Glance {
        offset: Offset(at),
        priority: 0,
        bytes: 1,
        time: Timestamp(100),
        lifetime: *lifetime,
    };
    let offsets = Offset(0)..Offset(lifetimes.len() as i64);
    machine.set_bounds(offsets.clone());
    machine.feed(offsets, &Vec::from_iter((0..).zip(lifetimes).map(message)), 99);
    machine
}

fn dealt(machine: &mut Machine, wall: i64) -> Vec<(u64, i64)> {
    let deals = std::iter::from_fn(|| machine.deal(Timestamp(wall)));
    deals.map(|((_, consumer), grant)| (consumer.0, grant.message.offset.0)).collect()
}

#[test]
fn consumers_take_turns_by_priority_or_one_takes_all() {
    let wishes = [wish(1, 2, 0), wish(2, 9, 0), wish(3, 1, 5)];
    let mut shared = filled(Rules::default(), &[None; 7]);
    assert_eq!(shared.set_consumers(HolderId(0), &wishes), []);
    assert_eq!(dealt(&mut shared, 0), [(3, 0), (1, 1), (2, 2), (1, 3), (2, 4), (2, 5), (2, 6)]);
    let exclusive =
        Wish { appetite: Appetite { is_exclusive: true, ..Appetite::default() }, ..wish(4, 1, 0) };
    assert_eq!(shared.set_consumers(HolderId(1), &[exclusive]), [ConsumerId(4)]);

    let mut single = filled(Rules { has_single_consumer: true, ..Rules::default() }, &[None; 4]);
    single.set_consumers(HolderId(0), &wishes[..2]);
    assert_eq!(dealt(&mut single, 0), [(1, 0), (1, 1)]);
    single.set_consumers(HolderId(0), &wishes[1..2]);
    assert_eq!(dealt(&mut single, 0), [(2, 2), (2, 3)]);
}

#[test]
fn the_shorter_lifetime_counts_and_none_at_all_is_offered_once() {
    let rules = Rules { lifetime: Some(Duration::from_millis(50)), ..Rules::default() };
    let mut machine = filled(rules, &[Some(10), Some(0), Some(90), Some(0), None]);
    machine.set_consumers(HolderId(0), &[wish(1, 2, 0)]);
    assert_eq!(dealt(&mut machine, 120), [(1, 1), (1, 2)]);
    machine.sweep(Timestamp(120));
    assert_eq!(machine.ready(), 1);
    machine.detach(HolderId(0), Moment::default());
    machine.sweep(Timestamp(149));
    assert_eq!(machine.ready(), 2);
    machine.sweep(Timestamp(150));
    assert_eq!((machine.ready(), machine.backlog.progress().start()), (0, Offset(5)));
}

#[test]
fn resolving_is_all_or_nothing_and_takes_one_step_for_a_settled_run() {
    let (origin, now) = (Offset(1 << 60), Moment::default());
    let mut machine = Machine::new(Progress::beginning_at(origin, 0), Rules::default());
    let message = |at| Glance {
        offset: origin.after(at),
        priority: 0,
        bytes: 1,
        time: Timestamp(0),
        lifetime: None,
    };
    machine.set_bounds(origin..origin.after(3));
    machine.feed(origin..origin.after(3), &[0, 1, 2].map(message), 9);
    for (at, holder) in [(0, 1), (1, 2)] {
        machine.lease(message(at), HolderId(holder), Purpose::Request);
    }
    let mut resolve = |holder: Option<u64>, count, resolution| {
        let all = [(Offset(0)..origin.after(count), resolution)];
        (machine.resolve_all(holder.map(HolderId), &all, now), machine.leased())
    };
    let refused = (Err(QueueError::NotLeased), 2);
    assert_eq!(resolve(Some(1), 2, Resolution::Accept), refused, "one is another's");
    assert_eq!(resolve(Some(1), 1, Resolution::Release), refused, "most are settled");
    assert_eq!(resolve(None, 3, Resolution::Accept), refused, "one was never delivered");
    assert_eq!(resolve(Some(1), 1, Resolution::Accept), (Ok(()), 1));
    assert_eq!(resolve(None, 2, Resolution::Accept), (Ok(()), 0));
}
