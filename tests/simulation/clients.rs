//! Clients that reach every node, also those that are cut off, and check each answer.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use ringmq::broker::groups::NewOffset;
use ringmq::broker::{
    Broker, Durability, Fetch, PartitionError, PartitionFetch, Position, Target, locate,
};
use ringmq_io::Io;
use ringmq_io::sync::promise;
use ringmq_log::Batches;
use ringmq_record::{
    BatchBuilder, Codec, Offset, ProducerEpoch, ProducerId, ProducerStamp, Sequence, Timestamp,
};
use ringmq_replica::{Acks, AppendError};

use crate::model::{Model, Serial};
use crate::network::Host;
use crate::node::Node;

const KEYS: u64 = 7;
type Outcome<T> = Result<T, PartitionError>;

/// In a compacted topic, a record's key follows from its serial number, as does being a tombstone.
pub fn key_of(serial: Serial) -> (u64, bool) {
    (serial % KEYS, serial.is_multiple_of(3))
}

fn batch(serial: Serial, stamp: Option<ProducerStamp>, is_compacted: bool, now: i64) -> Bytes {
    let mut builder = BatchBuilder::new(Codec::None);
    stamp.map(|stamp| builder.producer(stamp));
    let ((key, is_tombstone), padding) =
        (key_of(serial), vec![0; (serial * serial * 37 % 3000) as usize]);
    let value = Some(&padding[..]).filter(|_| !(is_compacted && is_tombstone));
    let header = (&b"serial"[..], Some(&serial.to_le_bytes()[..]));
    builder.push(Timestamp(now), Some(&key.to_le_bytes()), value, &[header]);
    builder.finish()
}

pub fn serials(batches: &Batches) -> Vec<(Offset, Serial)> {
    let mut found = Vec::new();
    for part in &batches.parts {
        for batch in ringmq_record::split(part) {
            for record in
                ringmq_record::records(&part.slice_ref(batch.unwrap().bytes()), 1 << 20).unwrap()
            {
                let serial = record.headers[0].1.as_ref().unwrap();
                found.push((record.offset, u64::from_le_bytes(serial[..].try_into().unwrap())));
            }
        }
    }
    found
}

fn target(broker: &Broker, topic: &str, index: i32) -> Outcome<Target> {
    Ok(Target::of(locate(broker.metadata().topic(topic).ok_or(PartitionError::Unknown)?, index)?))
}

/// What all clients share. They run on a machine that never stops.
pub struct Clients {
    pub io: Io,
    pub nodes: RefCell<Vec<Rc<Node>>>,
    pub model: RefCell<Model>,
    pub random: RefCell<Rng>,
    /// Once set, each finishes what it has begun.
    pub are_ending: Cell<bool>,
    pub unfinished: Cell<usize>,
}

impl Clients {
    pub fn spawn<F: Future<Output = ()> + 'static>(
        self: &Rc<Self>,
        client: impl FnOnce(Rc<Self>) -> F,
    ) {
        self.unfinished.set(self.unfinished.get() + 1);
        let (clients, client) = (self.clone(), client(self.clone()));
        self.io.spawn(async move {
            client.await;
            clients.unfinished.set(clients.unfinished.get() - 1);
        });
    }

    pub fn below(&self, limit: u64) -> u64 {
        self.random.borrow_mut().u64(..limit)
    }

    pub fn any_host(&self) -> Host {
        self.below(self.nodes.borrow().len() as u64) as usize
    }

    pub fn count(&self, what: &'static str) {
        self.model.borrow_mut().count(what);
    }

    pub async fn rest(&self, up_to_millis: u64) {
        self.io.sleep(Duration::from_micros(1 + self.below(up_to_millis * 1000))).await;
    }

    /// Runs `work` on a node. `None` if it is down, dies or takes too long; the work may still be done.
    pub async fn call<T: 'static>(
        &self,
        host: Host,
        work: impl AsyncFnOnce(Broker) -> T + 'static,
    ) -> Option<T> {
        let broker = self.nodes.borrow()[host].broker()?;
        let (done, outcome) = promise();
        broker.io().clone().spawn(async move { done.keep(work(broker).await) });
        self.io
            .before(self.io.now() + Duration::from_millis(300 + self.below(1200)), outcome)
            .await?
    }

    fn describe(&self, at: usize) -> (&'static str, i32, bool) {
        let partition = &self.model.borrow().partitions[at];
        (partition.topic, partition.index, partition.is_compacted)
    }

    /// Who leads, in the opinion of some node.
    async fn find_leader(&self, at: usize) -> Host {
        let (topic, index, _) = self.describe(at);
        let ask = async move |broker: Broker| {
            let metadata = broker.metadata();
            let partition = metadata.topic(topic)?.partition(index);
            let (leader, _) =
                broker.leaderships(&metadata, partition.into_iter()).await.pop()?.leader?;
            Some(usize::from(metadata.node(leader)?.profile.endpoints.peer.as_ref()?.port) - 1)
        };
        self.rest(60).await;
        self.call(self.any_host(), ask).await.flatten().unwrap_or_else(|| self.any_host())
    }

    /// Sends the batches without waiting in between.
    async fn send(
        &self,
        host: Host,
        at: usize,
        batches: Vec<(Serial, Option<ProducerStamp>)>,
        acks: Acks,
    ) -> Option<Vec<Outcome<Offset>>> {
        let (topic, index, is_compacted) = self.describe(at);
        let patience = Duration::from_millis(100 + self.below(1000));
        let send = async move |broker: Broker| {
            let (metadata, mut checked) = (broker.metadata(), Vec::new());
            for (serial, stamp) in batches {
                let batch = batch(serial, stamp, is_compacted, broker.io().unix_millis());
                checked.push(match target(&broker, topic, index) {
                    Ok(it) => {
                        broker
                            .check_batch(metadata.topic(topic).unwrap(), it.place, batch, true)
                            .await
                    }
                    Err(error) => Err(error),
                });
            }
            let outcomes = broker
                .produce(checked, Durability { acks, ..Durability::full(patience) })
                .await
                .await;
            outcomes
                .into_iter()
                .map(|outcome| outcome.map(|appended| appended.base_offset))
                .collect()
        };
        self.call(host, send).await
    }

    pub async fn producer_id(&self) -> ProducerId {
        loop {
            if let Some(Ok(id)) =
                self.call(self.any_host(), async |it: Broker| it.new_producer_id().await).await
            {
                assert!(
                    self.model.borrow_mut().producer_ids.insert(id),
                    "promise broken: id {id} is given twice"
                );
                return id;
            }
            self.rest(100).await;
        }
    }

    /// An idempotent producer, which sends each batch until it is acknowledged.
    pub async fn produce(self: Rc<Self>, at: usize) {
        let (id, mut sequence, mut host) = (self.producer_id().await, 0, self.any_host());
        loop {
            let is_last = self.are_ending.get();
            let mut unanswered = Vec::new();
            for _ in 0..=self.below(4) {
                let stamp = ProducerStamp {
                    id,
                    epoch: ProducerEpoch(0),
                    first_sequence: Sequence(sequence),
                };
                unanswered.push((self.model.borrow_mut().new_serial(), Some(stamp)));
                sequence += 1;
            }
            while !unanswered.is_empty() {
                let outcomes = self.send(host, at, unanswered.clone(), Acks::All).await;
                let first_error = outcomes.iter().flatten().find_map(|outcome| outcome.err());
                assert!(
                    !matches!(
                        first_error,
                        Some(PartitionError::Append(AppendError::OutOfOrder { .. }))
                    ) || self.model.borrow().partitions[at].is_forced,
                    "promise broken: a producer that kept its order is told {first_error:?}"
                );
                for offset in outcomes.into_iter().flatten().map_while(Result::ok) {
                    self.model.borrow_mut().partitions[at].holds(offset, unanswered.remove(0).0);
                    self.count("acknowledgements");
                }
                if !unanswered.is_empty() {
                    self.count("retries");
                    host = self.find_leader(at).await;
                }
            }
            if is_last {
                return;
            }
            self.rest(250).await;
        }
    }

    /// Sends each batch once, to any node, and takes a refusal at its word.
    pub async fn produce_carelessly(self: Rc<Self>, at: usize) {
        while !self.are_ending.get() {
            let serial = self.model.borrow_mut().new_serial();
            let acks = if self.below(2) == 0 { Acks::All } else { Acks::Leader };
            let outcome = self.send(self.any_host(), at, vec![(serial, None)], acks).await;
            match outcome.map(|outcomes| outcomes[0]) {
                Some(Ok(offset)) if acks == Acks::All => {
                    self.model.borrow_mut().partitions[at].holds(offset, serial)
                }
                Some(Err(PartitionError::Append(
                    AppendError::Undecided | AppendError::TooFewCopiesAfterAppend,
                ))) => {
                    self.count("unknown outcomes");
                }
                Some(Err(_)) => self.model.borrow_mut().partitions[at].refuses(serial),
                _ => {}
            }
            self.rest(100).await;
        }
    }

    /// Asks any node for a partition's end, reads from leaders and followers, and now and then trims.
    pub async fn consume(self: Rc<Self>) {
        while !self.are_ending.get() {
            let at = self.below(self.model.borrow().partitions.len() as u64) as usize;
            let host = self.any_host();
            match self.below(40) {
                0 => self.trim(at).await,
                1..25 => self.check_end(host, at).await,
                _ => self.read(host, at).await,
            }
            self.rest(40).await;
        }
    }

    pub async fn check_end(&self, host: Host, at: usize) {
        let ((topic, index, _), least) =
            (self.describe(at), self.model.borrow().partitions[at].end);
        let ask = async move |broker: Broker| {
            let question = target(&broker, topic, index).map(|target| (target, Position::End));
            broker.find_offsets(vec![question]).await.remove(0)
        };
        // A master that was thrown out does not know it.
        if let Some(Ok(Some(found))) = self.call(host, ask).await
            && !self.model.borrow().partitions[at].is_forced
        {
            assert!(
                found.offset >= least,
                "promise broken: {topic}/{index} ends at {}, not {least}",
                found.offset
            );
            let end = &mut self.model.borrow_mut().partitions[at].end;
            *end = found.offset.max(*end);
        }
    }

    async fn read(&self, host: Host, at: usize) {
        let ((topic, index, is_compacted), end) =
            (self.describe(at), self.model.borrow().partitions[at].end);
        let from = Offset((end.0 - self.below(12) as i64).max(0) / (1 + self.below(8) as i64 / 6));
        let read = async move |broker: Broker| {
            let target =
                target(&broker, topic, index).map(|it| Target { accepts_follower: true, ..it });
            let partitions =
                vec![target.map(|target| PartitionFetch { target, from, max_bytes: 16 << 10 })];
            let fetch =
                Fetch { partitions, min_bytes: 0, max_bytes: 16 << 10, max_wait: Duration::ZERO };
            broker
                .fetch(&fetch, pending())
                .await
                .0
                .remove(0)
                .map(|fetched| serials(&fetched.batches))
        };
        let outcome = self.call(host, read).await;
        let model = &mut *self.model.borrow_mut();
        let partition = &mut model.partitions[at];
        match outcome {
            _ if partition.is_forced => {}
            Some(Ok(records)) => {
                for (expected, (offset, serial)) in (from.0..).zip(records) {
                    assert!(
                        is_compacted || offset.0 == expected,
                        "promise broken: a read of {topic} skips {expected}"
                    );
                    partition.holds(offset, serial);
                }
                model.count("reads");
            }
            Some(Err(PartitionError::OutOfRange(_))) => {
                assert!(
                    from < partition.trimmed_to,
                    "promise broken: {from} of {topic}/{index} is out of range"
                );
            }
            _ => {}
        }
    }

    async fn trim(&self, at: usize) {
        let (host, (topic, index, is_compacted)) = (self.find_leader(at).await, self.describe(at));
        if is_compacted {
            return;
        }
        let start = {
            let partition = &mut self.model.borrow_mut().partitions[at];
            partition.trimmed_to =
                partition.trimmed_to.max(Offset(self.below(partition.end.0 as u64 + 1) as i64));
            partition.trimmed_to
        };
        let trim = async move |it: Broker| {
            it.delete_records(vec![target(&it, topic, index).map(|it| (it, Some(start)))]).await
        };
        if self.call(host, trim).await.is_some_and(|outcomes| outcomes[0].is_ok()) {
            self.count("trims");
        }
    }

    /// Commits rising offsets, and reads them back from any node that will say.
    pub async fn commit_offsets(self: Rc<Self>) {
        let (topic, _, _) = self.describe(0);
        let (mut generation, mut offset) = (0, Offset(0));
        while !self.are_ending.get() {
            let (group, host) = (format!("group-{generation}"), self.any_host());
            offset = offset.after(1);
            let new = NewOffset {
                topic: topic.into(),
                partition: 0,
                offset,
                term: None,
                metadata: "".into(),
                retention: None,
            };
            let name = group.clone();
            match self
                .call(host, async move |it: Broker| it.commit_offsets(&name, None, vec![new]).await)
                .await
            {
                Some(Ok(outcomes)) if outcomes[0].is_ok() => {
                    self.model.borrow_mut().commits.insert(group, offset);
                    self.count("commits");
                }
                // It may yet be carried out, after a later one.
                None => generation += 1,
                _ => {}
            }
            self.check_commit(self.any_host(), format!("group-{}", self.below(generation + 1)))
                .await;
            self.rest(120).await;
        }
    }

    /// Says whether the node answered.
    pub async fn check_commit(&self, host: Host, group: String) -> bool {
        let least = self.model.borrow().commits.get(&group).copied();
        let name = group.clone();
        let Some(Ok(found)) =
            self.call(host, async move |it: Broker| it.committed_offsets(&name).await).await
        else {
            return false;
        };
        let found = found.first().map(|committed| committed.offset);
        assert!(found >= least, "promise broken: {group} is at {found:?}, not {least:?}");
        true
    }
}
