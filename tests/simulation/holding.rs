//! Clients that send delayed and half messages, and the check that each arrives once, on time.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ringmq::broker::holding::{Decision, Held, UNDECIDED_TOPIC};
use ringmq::broker::remote::{Fault, FaultKind, PartitionKey};
use ringmq::broker::{Broker, Durability, Position, locate};
use ringmq_record::{
    BatchBuilder, Codec, DELIVER_AT_HEADER, Offset, ProducerEpoch, ProducerStamp, Record, Sequence,
    Timestamp,
};

use crate::clients::Clients;
use crate::model::Serial;

pub const TOPIC: &str = "delayed";
const GROUP: &str = "producers";
const LONGEST_DELAY_MILLIS: u64 = 2500;

/// What has been promised of a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// Its sender does not know what happened.
    AtMostOnce,
    Delivered,
    Withdrawn,
    /// It was never decided.
    GivenUp,
    /// Its commit may have come after the last check.
    DeliveredOrGivenUp,
    /// Its rollback may have, or its sender does not know that it is held.
    WithdrawnOrGivenUp,
}

impl Fate {
    /// Whether it may end up that often in its topic, and among the undecided.
    fn allows(self, counts: (usize, usize)) -> bool {
        match counts {
            (0, 0) => matches!(self, Self::AtMostOnce | Self::Withdrawn | Self::WithdrawnOrGivenUp),
            (1, 0) => matches!(self, Self::AtMostOnce | Self::Delivered | Self::DeliveredOrGivenUp),
            (0, 1) => {
                matches!(self, Self::GivenUp | Self::DeliveredOrGivenUp | Self::WithdrawnOrGivenUp)
            }
            _ => false,
        }
    }
}

fn record(serial: Serial, now: Timestamp) -> Record {
    let (key, value) = (serial.to_le_bytes().to_vec(), vec![0; (serial * 37 % 700) as usize]);
    let (key, value) = (Some(key.into()), Some(value.into()));
    Record { offset: Offset(0), timestamp: now, key, value, headers: Vec::new() }
}

fn partition(broker: &Broker, topic: &str) -> Option<PartitionKey> {
    Some(PartitionKey { topic: broker.metadata().topic(topic)?.id(), index: 0 })
}

fn is_refused(fault: &Fault) -> bool {
    fault.kind != FaultKind::Undecided
}

/// The serial number and time of each record in a topic, which need not exist.
async fn read_all(broker: Broker, topic: &str) -> Option<Vec<(Serial, Timestamp)>> {
    broker.latest_metadata().await.ok()?;
    let (mut found, mut from) = (Vec::new(), Offset(0));
    let Some(key) = partition(&broker, topic) else { return Some(found) };
    let end = broker.find_anywhere(&[key], Position::End).await.remove(0).ok()??;
    while from < end {
        let portion = broker.read_anywhere(&[(key, from)], 1 << 20).await.remove(0).ok()?;
        for part in portion.parts() {
            for batch in ringmq_record::split(part) {
                let batch = part.slice_ref(batch.unwrap().bytes());
                for it in ringmq_record::records(&batch, 1 << 20).unwrap() {
                    let serial = u64::from_le_bytes(it.key.unwrap()[..].try_into().unwrap());
                    found.push((serial, it.timestamp));
                }
            }
        }
        from = Some(portion.next).filter(|next| *next > from)?;
    }
    Some(found)
}

impl Clients {
    fn wall_clock(&self) -> Timestamp {
        Timestamp(self.io.unix_millis())
    }

    fn some_time_soon(&self) -> Timestamp {
        self.wall_clock().after(Duration::from_millis(self.below(LONGEST_DELAY_MILLIS)))
    }

    fn new_message(&self, due: Timestamp, fate: Fate) -> Serial {
        let model = &mut self.model.borrow_mut();
        let serial = model.new_serial();
        model.held.insert(serial, (due, fate));
        serial
    }

    fn promise(&self, serial: Serial, fate: Fate, what: &'static str) {
        self.model.borrow_mut().held.entry(serial).and_modify(|held| held.1 = fate);
        self.count(what);
    }

    /// An idempotent Kafka producer, whose batches mix delayed and plain records.
    pub async fn produce_delayed(self: Rc<Self>) {
        let (id, mut first_sequence, mut host) = (self.producer_id().await, Sequence(0), 0);
        while !self.are_ending.get() {
            let (mut batch, count) = (BatchBuilder::new(Codec::None), 1 + self.below(20) as u32);
            batch.producer(ProducerStamp { id, epoch: ProducerEpoch(0), first_sequence });
            for _ in 0..count {
                let due = (self.below(5) > 0).then(|| self.some_time_soon());
                let serial = self.new_message(due.unwrap_or_default(), Fate::Delivered);
                let header =
                    |due: Timestamp| (DELIVER_AT_HEADER.into(), Some(due.to_string().into()));
                let headers = due.map(header).into_iter().collect();
                batch.push_record(&Record { headers, ..record(serial, self.wall_clock()) });
                self.count("records of batches with delays");
            }
            let batch = batch.finish();
            while self.call(host, Self::sending(batch.clone())).await.flatten().is_none() {
                self.rest(100).await;
                host = self.any_host();
            }
            first_sequence = first_sequence.after(count);
            self.rest(1200).await;
        }
    }

    fn sending(batch: Bytes) -> impl AsyncFnOnce(Broker) -> Option<()> {
        async move |broker: Broker| {
            let metadata = broker.metadata();
            let topic = metadata.topic(TOPIC)?;
            let checked = broker.check_batch(topic, locate(topic, 0).ok()?, batch, true).await;
            let durability = Durability::full(Duration::from_millis(800));
            broker.produce(vec![checked], durability).await.await.remove(0).ok().map(drop)
        }
    }

    /// Sends each message once, to any node, and takes a refusal at its word.
    pub async fn hold_messages(self: Rc<Self>) {
        while !self.are_ending.get() {
            if self.below(2) == 0 {
                self.set_timer().await
            } else {
                self.transact().await
            }
            self.rest(400).await;
        }
    }

    async fn set_timer(&self) {
        let due = self.some_time_soon();
        let serial = self.new_message(due, Fate::AtMostOnce);
        let record = record(serial, self.wall_clock());
        let hold = async move |it: Broker| Some(it.hold(partition(&it, TOPIC)?, record, due).await);
        match self.call(self.any_host(), hold).await.flatten() {
            Some(Ok(held)) => {
                self.promise(serial, Fate::Delivered, "timers");
                if self.below(2) == 0 {
                    self.recall(serial, held, due).await;
                }
            }
            Some(Err(fault)) if is_refused(&fault) => {
                self.promise(serial, Fate::Withdrawn, "timers refused");
            }
            _ => {}
        }
    }

    async fn recall(&self, serial: Serial, held: Held, due: Timestamp) {
        self.rest(400).await;
        let recall =
            async move |it: Broker| Some(it.recall(held, due, partition(&it, TOPIC)?.topic).await);
        match self.call(self.any_host(), recall).await.flatten() {
            Some(Ok(())) => self.promise(serial, Fate::Withdrawn, "recalls"),
            Some(Err(fault)) if is_refused(&fault) => self.count("recalls refused"),
            _ => self.promise(serial, Fate::AtMostOnce, "unknown outcomes"),
        }
    }

    async fn transact(&self) {
        let serial = self.new_message(Timestamp(0), Fate::WithdrawnOrGivenUp);
        let (record, first_check) = (record(serial, self.wall_clock()), self.some_time_soon());
        let hold = async move |it: Broker| {
            it.hold_half(partition(&it, TOPIC)?, record, None, GROUP, first_check).await.ok()
        };
        let Some(held) = self.call(self.any_host(), hold).await.flatten() else { return };
        self.rest(300).await;
        let (first, second, sure, unsure) = match self.below(20) {
            0 => return self.promise(serial, Fate::GivenUp, "transactions left open"),
            1..12 => {
                (Decision::Commit, Decision::Rollback, Fate::Delivered, Fate::DeliveredOrGivenUp)
            }
            _ => (Decision::Rollback, Decision::Commit, Fate::Withdrawn, Fate::WithdrawnOrGivenUp),
        };
        let decide = |decision| async move |it: Broker| it.decide(held, GROUP, decision).await.ok();
        let counts = loop {
            if let Some(counts) = self.call(self.any_host(), decide(first)).await.flatten() {
                break counts;
            }
            self.rest(100).await;
        };
        self.promise(serial, if counts { sure } else { unsure }, "decisions");
        let overrules = self.call(self.any_host(), decide(second)).await.flatten();
        assert_ne!(overrules, Some(true), "promise broken: message {serial} is decided twice");
    }

    /// Ends once every message has met its fate, and all have been due for a while.
    pub async fn await_held_messages(self: Rc<Self>) {
        let last_due = self.model.borrow().held.values().map(|(due, _)| due.0).max().unwrap_or(0);
        let left = u64::try_from(last_due + 100 - self.wall_clock().0).unwrap_or(0);
        self.io.sleep(Duration::from_millis(left)).await;
        loop {
            let read = async |it: Broker| {
                Some((read_all(it.clone(), TOPIC).await?, read_all(it, UNDECIDED_TOPIC).await?))
            };
            if let Some((delivered, given_up)) = self.call(self.any_host(), read).await.flatten()
                && self.have_met_their_fates(&delivered, &given_up)
            {
                return;
            }
            self.rest(1000).await;
        }
    }

    fn have_met_their_fates(
        &self,
        delivered: &[(Serial, Timestamp)],
        given_up: &[(Serial, Timestamp)],
    ) -> bool {
        let (model, mut counts) = (self.model.borrow(), BTreeMap::<_, (usize, usize)>::new());
        for (serial, time) in delivered {
            counts.entry(serial).or_default().0 += 1;
            // A record has the time at which its holder sent it.
            let is_early = *time < model.held[serial].0 && model.clock_jumps == 0;
            assert!(!is_early, "promise broken: message {serial} is early");
        }
        given_up.iter().for_each(|(serial, _)| counts.entry(serial).or_default().1 += 1);
        for (serial, counts) in &counts {
            let fate = model.held[serial].1;
            assert!(
                fate.allows(*counts),
                "promise broken: {fate:?} {serial} is there {counts:?} times"
            );
        }
        model.held.iter().all(|(serial, it)| counts.contains_key(serial) || it.1.allows((0, 0)))
    }
}
