//! Members that come, go and miss answers, under a coordinator whose writes fail and that is replaced.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use futures_util::FutureExt;
use ringmq_io::sync::{Promised, promise};

use super::assignor::Claimant;
use super::member::{share_of, sources_in};
use super::*;
use crate::config::Settings;

const SECOND: Duration = Duration::from_secs(1);
const TIMING: Timing =
    Timing { session_timeout: Duration::from_secs(20), heartbeat_interval: SECOND };
const NAMES: [&str; 5] = ["a0", "a1", "a2", "b0", "secret"];

type Sources = BTreeSet<Source>;

#[derive(Clone, Default)]
struct Topics {
    edition: u64,
    all: BTreeMap<String, Listing>,
}

impl Topics {
    /// Creates or grows a topic.
    fn add(&mut self, name: &str, partitions: i32) {
        self.edition += 1;
        self.all.entry(name.into()).or_insert((TopicId(self.edition.into()), 0)).1 += partitions;
    }

    fn delete(&mut self, name: &str) {
        self.edition += 1;
        self.all.remove(name);
    }
}

impl Catalog for Topics {
    fn edition(&self) -> Edition {
        Edition(self.edition)
    }

    fn revision(&self) -> Revision {
        (self.edition(), 0)
    }

    fn find(&self, name: &str) -> Option<Listing> {
        self.all.get(name).copied()
    }

    fn has(&self, _: TopicId) -> bool {
        unreachable!("only share groups ask")
    }

    fn search(&self, _: &Client, is_wanted: &dyn Fn(&str) -> bool) -> Vec<Listing> {
        let found = self.all.iter().filter(|(name, _)| is_wanted(name) && *name != "secret");
        found.map(|(_, listing)| *listing).collect()
    }
}

/// A client. It begins to read a partition at once, and takes its time to stop.
#[derive(Default)]
struct Consumer {
    identity: Identity,
    topics: Vec<String>,
    pattern: Option<Pattern>,
    epoch: Option<Generation>,
    assignment: Sources,
    reading: Sources,
    /// What the group has heard of `reading`. `None` makes it say everything again.
    reported: Option<Sources>,
    was_full: bool,
    waiting: Option<(Promised<Result<(), GroupError>>, Standing)>,
}

impl Consumer {
    fn beat(&mut self, assignor: Assignor) -> Heartbeat {
        let reported = self.reported.replace(self.reading.clone());
        let is_full = reported.is_none();
        self.was_full = is_full;
        Heartbeat {
            intent: self.epoch.map_or(Intent::Join, Intent::Stay),
            identity: self.identity.clone(),
            rebalance_timeout: is_full.then_some(10 * SECOND),
            topics: is_full.then(|| self.topics.clone()),
            pattern: is_full.then(|| self.pattern.clone()),
            assignor: is_full.then_some(assignor),
            owned: (reported != self.reported).then(|| share_of(&self.reading)),
            ..Heartbeat::default()
        }
    }

    /// librdkafka only repeats a heartbeat that timed out.
    fn miss_answer(&mut self, says_everything: bool) {
        if self.waiting.take().is_some() {
            let outdated = [Source::new(TopicId(0), 0)].into();
            self.reported =
                self.reported.take().and((!says_everything && !self.was_full).then_some(outdated));
        }
    }

    fn stop_reading(&mut self) {
        (self.assignment, self.reading, self.reported, self.waiting) = Default::default();
    }

    fn collect_answer(&mut self) {
        let Some(stored) = self.waiting.as_mut().and_then(|(it, _)| it.now_or_never()) else {
            return;
        };
        let (Some((_, standing)), Some(Ok(()))) = (self.waiting.take(), stored) else {
            self.reported = None;
            return;
        };
        self.epoch = Some(standing.epoch);
        if let Some(share) = standing.assignment {
            self.assignment = sources_in(&share).collect();
            self.reading.extend(&self.assignment);
        }
    }

    fn subscribes_to(&self, name: &str) -> bool {
        let matches = self.pattern.as_ref().is_some_and(|it| it.matches(name)) && name != "secret";
        matches || self.topics.iter().any(|topic| topic == name)
    }
}

#[derive(Default)]
struct Rig {
    group: ConsumerGroup,
    assignor: Assignor,
    topics: Topics,
    /// What a coordinator that is behind sees instead.
    old_topics: Option<Topics>,
    consumers: Vec<Consumer>,
    founded: usize,
    /// The latest record of each key.
    log: BTreeMap<Vec<u8>, Vec<u8>>,
    writing: Option<Vec<Change>>,
    settings: Settings,
    room: usize,
    now: Moment,
}

impl Rig {
    fn new(topics: &[(&str, i32)]) -> Self {
        let mut rig = Self { room: usize::MAX / 2, ..Self::default() };
        topics.iter().for_each(|(name, partitions)| rig.topics.add(name, *partitions));
        rig
    }

    fn step<T>(&mut self, input: impl FnOnce(&mut ConsumerGroup, Scene, &mut Context) -> T) -> T {
        let (settings, now, room) = (&self.settings, self.now, self.room);
        let (wall, log) = (Timestamp(0), Vec::new());
        let mut context =
            Context { settings, now, wall, random: 0, room, room_for_newcomers: room, log };
        let catalog = self.old_topics.as_ref().unwrap_or(&self.topics);
        let output = input(&mut self.group, Scene { catalog, timing: TIMING }, &mut context);
        self.writing = self.writing.take().or_else(|| self.group.take_changes());
        output
    }

    fn add(&mut self, topics: &[&str], instance: Option<String>) -> &mut Consumer {
        self.founded += 1;
        let member_id = format!("{:x}", (self.founded as u32).reverse_bits());
        let identity = Identity { member_id, instance_id: instance };
        let topics = topics.iter().map(|name| name.to_string()).collect();
        self.consumers.push(Consumer { identity, topics, ..Consumer::default() });
        self.consumers.last_mut().unwrap()
    }

    fn beat(&mut self, index: usize) -> Result<(), GroupError> {
        let (beat, (reply, stored)) = (self.consumers[index].beat(self.assignor), promise());
        let outcome = self.step(|group, scene, context| group.heartbeat(beat, scene, context));
        let consumer = &mut self.consumers[index];
        let standing = outcome.inspect_err(|_| {
            consumer.stop_reading();
            consumer.epoch = None;
        })?;
        self.group.await_stored(&standing.member_id, reply);
        consumer.waiting = Some((stored, standing));
        Ok(())
    }

    fn part(&mut self, index: usize, intent: Intent) -> Consumer {
        let consumer = self.consumers.remove(index);
        let beat =
            Heartbeat { intent, identity: consumer.identity.clone(), ..Heartbeat::default() };
        _ = self.step(|group, scene, context| group.heartbeat(beat, scene, context));
        consumer
    }

    fn end_write(&mut self, outcome: Result<(), GroupError>) {
        let Some(changes) = self.writing.take() else { return };
        for change in changes.iter().filter(|_| outcome.is_ok()) {
            match change.value() {
                Some(value) => self.log.insert(change.key("g"), value),
                None => self.log.remove(&change.key("g")),
            };
        }
        self.step(|group, _, context| group.stored(outcome, context.now));
    }

    /// A client stops by itself when it has not been heard for so long that it is removed.
    fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        if self.group.next_deadline().is_some_and(|deadline| deadline <= self.now) {
            self.step(ConsumerGroup::tick);
            assert!(self.group.next_deadline().is_none_or(|deadline| deadline > self.now));
        }
        let is_removed =
            |it: &&mut Consumer| !self.group.members.contains_key(&*it.identity.member_id);
        self.consumers.iter_mut().filter(is_removed).for_each(Consumer::stop_reading);
    }

    fn fail_over(&mut self) {
        (self.group, self.writing) = Default::default();
        for (key, value) in self.log.iter().rev() {
            match Change::decode(key, Some(value)).unwrap().1 {
                Change::Epoch(record) => self.group.replay_epoch(record),
                Change::Consumer(id, record) => self.group.replay_member(id, record),
                other => panic!("{other:?}"),
            }
        }
        self.group.resume(TIMING, self.now);
    }

    fn assert_one_reader_each(&self) {
        let read: Vec<_> = self.consumers.iter().flat_map(|it| &it.reading).collect();
        assert_eq!(read.len(), BTreeSet::from_iter(&read).len(), "a partition has two readers");
        let held: Vec<_> = self.group.members.values().flat_map(Member::held).copied().collect();
        assert_eq!(held.len(), self.group.held.len(), "a partition has two holders");
        assert_eq!(HashSet::from_iter(held), self.group.held);
    }

    /// Everybody sends a heartbeat and obeys it. Gives the partitions that were taken from anybody.
    fn round(&mut self) -> Sources {
        let mut taken = Sources::new();
        for index in 0..self.consumers.len() {
            let before = self.consumers[index].reading.clone();
            if self.consumers[index].waiting.is_none() {
                _ = self.beat(index);
            }
            self.step(|_, _, _| ());
            while self.writing.is_some() {
                self.end_write(Ok(()));
            }
            self.consumers[index].collect_answer();
            self.assert_one_reader_each();
            let Consumer { reading, assignment, .. } = &mut self.consumers[index];
            reading.clone_from(assignment);
            taken.extend(before.difference(reading));
        }
        self.pass(SECOND);
        taken
    }

    /// One round to hear of a change, one to say that it is done, and one to be given the rest.
    fn settle(&mut self) -> Sources {
        let taken = (0..4).flat_map(|_| self.round()).collect();
        assert_eq!(self.group.state(), GroupState::Stable);
        taken
    }

    fn assert_all_is_read_and_even(&self) {
        let mut wanted = 0;
        for (name, &(topic, size)) in &self.topics.all {
            let takers = self.consumers.iter().filter(|it| it.subscribes_to(name));
            let Some(least) = takers.clone().map(|it| it.reading.len()).min() else { continue };
            for source in (0..size).map(|partition| Source::new(topic, partition)) {
                let reader = takers.clone().find(|it| it.reading.contains(&source));
                let load = reader.expect("a partition is unread").reading.len();
                assert!(self.assignor == Assignor::Range || load <= least + 1, "{name} is uneven");
                wanted += 1;
            }
        }
        assert_eq!(self.consumers.iter().map(|it| it.reading.len()).sum::<usize>(), wanted);
    }

    fn subscribe_at_random(&mut self, index: usize, rng: &mut Rng) {
        let consumer = &mut self.consumers[index];
        consumer.topics = NAMES.into_iter().filter(|_| rng.bool()).map(String::from).collect();
        consumer.pattern = (rng.u8(..8) == 0).then(|| Pattern::stored("a.|s.*".into()));
        consumer.reported = None;
    }

    fn act_at_random(&mut self, rng: &mut Rng) {
        let (count, name) = (self.consumers.len(), NAMES[rng.usize(..NAMES.len())]);
        let index = rng.usize(..count.max(1));
        match rng.u8(..100) {
            0..3 if count < 8 => {
                self.add(&[], rng.bool().then(|| format!("instance-{}", self.founded)));
                self.subscribe_at_random(count, rng);
            }
            3 => self.topics.add(name, rng.i32(1..6)),
            4 if rng.bool() => self.topics.delete(name),
            5 => {
                self.end_write(if rng.bool() { Ok(()) } else { Err(GroupError::NotCoordinator) });
                self.fail_over();
                self.old_topics = rng.bool().then(Topics::default);
            }
            6..12 => self.old_topics = None,
            12..14 => self.end_write(Err(GroupError::Unwritable)),
            14..34 => self.end_write(Ok(())),
            34..38 => self.pass(rng.u32(..4) * SECOND),
            _ if count == 0 => {}
            38 if rng.bool() => drop(self.consumers.remove(index)),
            38 => drop(self.part(index, Intent::Leave)),
            39 => {
                let former = self.part(index, Intent::StepAway);
                self.add(&[], former.identity.instance_id).topics = former.topics;
            }
            40 => self.subscribe_at_random(index, rng),
            41..45 => self.consumers[index].miss_answer(rng.bool()),
            45..55 => self.consumers[index].reading = self.consumers[index].assignment.clone(),
            _ if self.consumers[index].waiting.is_some() => self.consumers[index].collect_answer(),
            _ => _ = self.beat(index),
        }
    }
}

fn seeds(count: u64) -> impl Iterator<Item = Rng> {
    (0..count).inspect(|seed| println!("seed {seed}")).map(Rng::with_seed)
}

#[test]
fn no_partition_ever_has_two_readers_and_the_group_converges() {
    for mut rng in seeds(80) {
        let mut rig = Rig::new(&[("a0", 7), ("b0", 3), ("secret", 2)]);
        rig.assignor = Assignor::ALL[rng.usize(..3) / 2];
        for _ in 0..1500 {
            rig.act_at_random(&mut rng);
            rig.assert_one_reader_each();
        }
        rig.old_topics = None;
        rig.add(&["a0"], None);
        // The sessions of those that have gone must end.
        (0..TIMING.session_timeout.as_secs() + 2).for_each(|_| drop(rig.round()));
        rig.settle();
        rig.assert_all_is_read_and_even();

        let epoch = rig.group.epoch;
        rig.fail_over();
        rig.old_topics = Some(Topics::default());
        assert_eq!(rig.settle(), Sources::new(), "a coordinator that is behind took partitions");
        rig.old_topics = None;
        assert_eq!((rig.settle(), rig.group.epoch), (Sources::new(), epoch));

        while !rig.consumers.is_empty() {
            rig.part(0, Intent::Leave);
        }
        (0..2).for_each(|_| rig.end_write(Ok(())));
        assert!(rig.group.is_vacant() && rig.group.next_deadline().is_none());
        assert_eq!((rig.log.len(), rig.group.bytes()), (1, size_of::<ConsumerGroup>()));
    }
}

#[test]
fn only_the_newcomers_share_moves_and_a_departure_takes_nothing_from_anybody() {
    for mut rng in seeds(20) {
        let sizes = [("a0", rng.i32(1..60)), ("a1", rng.i32(1..30)), ("a2", rng.i32(1..4))];
        let (mut rig, total) =
            (Rig::new(&sizes), sizes.iter().map(|it| it.1 as usize).sum::<usize>());
        for before in 0..12 {
            rig.add(&NAMES, None);
            let taken = rig.settle();
            rig.assert_all_is_read_and_even();
            if before > 0 {
                assert_eq!(taken, rig.consumers[before].reading);
                assert_eq!(taken.len(), total / (before + 1));
            }
        }
        while rig.consumers.len() > 1 {
            rig.part(rng.usize(..rig.consumers.len()), Intent::Leave);
            rig.topics.add("a1", rng.i32(0..3));
            assert_eq!(rig.settle(), Sources::new());
            rig.assert_all_is_read_and_even();
        }
    }
}

#[test]
fn range_keeps_like_partitions_together_and_uniform_spreads_each_topic() {
    let (topics, sizes) = ([TopicId(1), TopicId(2)], [(TopicId(1), 7), (TopicId(2), 7)].into());
    let mut members: Vec<_> =
        (0..3).map(|_| Claimant { topics: &topics, held: Vec::new() }).collect();
    let runs =
        [vec![0, 1, 2], vec![3, 4], vec![5, 6]].map(|run| topics.map(|it| (it, run.clone())));
    let shares = Assignor::Range.assign(&members, &sizes);
    assert_eq!(shares.iter().map(share_of).collect::<Vec<_>>(), runs);

    members[0].held = shares.concat();
    for share in Assignor::Uniform.assign(&members[..2], &sizes) {
        assert!((3..=4).contains(&share.iter().filter(|it| it.topic() == topics[0]).count()));
    }
}

#[test]
fn a_member_that_keeps_its_partitions_too_long_is_removed() {
    let mut rig = Rig::new(&[("a0", 2)]);
    rig.add(&["a0"], None);
    rig.settle();
    rig.add(&["a0"], None);
    let mut intervals = Vec::new();
    while rig.beat(1).and(rig.beat(0)).is_ok() {
        intervals.push(rig.consumers[1].waiting.as_ref().unwrap().1.interval);
        (0..2).for_each(|_| rig.end_write(Ok(())));
        rig.consumers.iter_mut().for_each(Consumer::collect_answer);
        assert_eq!(rig.consumers[1].reading, Sources::new());
        rig.pass(SECOND);
    }
    // The one that waits asks often, but less so as time passes.
    assert_eq!((intervals.len(), intervals[0], intervals[8]), (10, SECOND / 4, SECOND / 2));
    assert_eq!(rig.group.size(), 1);
}

#[test]
fn partitions_beyond_the_memory_wait_for_it_and_others_are_read_meanwhile() {
    let mut rig = Rig::new(&[("a0", 2), ("b0", 100)]);
    rig.room = 50 * PARTITION_BYTES;
    rig.add(&["a0", "b0"], None);
    assert_eq!((rig.beat(0), rig.group.size()), (Err(GroupError::OutOfMemory), 0));
    rig.consumers[0].topics.pop();
    rig.settle();
    rig.topics.add("a0", 100);
    assert_eq!((rig.settle().len(), rig.consumers[0].reading.len()), (0, 2));
    rig.room *= 2;
    rig.settle();
    rig.assert_all_is_read_and_even();
}
