//! Transactional producers, and the checks that each transaction counts whole or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ringmq::broker::groups::{NewOffset, PendingError, Within};
use ringmq::broker::remote::PartitionKey;
use ringmq::broker::transactions::{End, Enrolment, Participant, TransactionError};
use ringmq::broker::{Broker, Durability, Fetch, PartitionError, PartitionFetch, Target, locate};
use ringmq_record::{
    BatchBuilder, Codec, Offset, ProducerLife, ProducerStamp, Sequence, Timestamp, Verdict,
};
use ringmq_replica::AppendError;

use crate::clients::Clients;
use crate::model::Serial;
use crate::network::Host;

/// Every transaction writes to the first, which shows whether it counts. The second is compacted.
pub const TOPICS: [&str; 2] = ["ledger", "balances"];
pub const PRODUCERS: u64 = 3;
const TIMEOUT: Duration = Duration::from_secs(3);

/// A record's value: the serial number of its transaction, and its own.
type Entry = (Serial, Serial);

/// One transaction, as its producer knows it.
#[derive(Default)]
pub struct Deal {
    producer: u64,
    /// The acknowledged records of each topic.
    writes: [Vec<Serial>; 2],
    may_commit: bool,
    /// Its commit was acknowledged, or a reader has seen it.
    counts: bool,
}

/// Why a producer has to begin again.
struct Lost;

/// `None` is a refusal that passes.
type Attempt<T> = Option<Result<T, Lost>>;

fn judge<T>(outcome: Result<T, TransactionError>) -> Attempt<T> {
    use TransactionError::*;
    match outcome {
        Ok(value) => Some(Ok(value)),
        Err(Ending | NotCoordinator | Loading | Unavailable) => None,
        Err(Fenced | InvalidState | NotEnrolled) => Some(Err(Lost)),
        Err(error) => panic!("promise broken: a producer is told that {error}"),
    }
}

fn name(producer: u64) -> String {
    format!("teller-{producer}")
}

fn key(producer: u64, serial: Serial) -> u64 {
    producer * 10 + serial % 3
}

/// The committed entries from `from` on, and whether no transaction is open beyond them.
async fn read(broker: &Broker, topic: &str, mut from: Offset) -> Option<(Vec<Entry>, bool)> {
    let place = locate(broker.metadata().topic(topic)?, 0).ok()?;
    let (target, mut entries) =
        (Target { accepts_follower: true, ..Target::committed(place) }, Vec::new());
    loop {
        let partitions = vec![Ok(PartitionFetch { target, from, max_bytes: 8 << 10 })];
        let fetch =
            Fetch { partitions, min_bytes: 0, max_bytes: 8 << 10, max_wait: Duration::ZERO };
        let fetched = broker.fetch(&fetch, pending()).await.0.remove(0).ok()?;
        let (status, next) = (fetched.status, fetched.batches.next);
        for part in fetched.into_parts() {
            for batch in ringmq_record::split(&part) {
                for it in ringmq_record::records(&part.slice_ref(batch.unwrap().bytes()), 1 << 20)
                    .unwrap()
                {
                    let word = |at: usize| {
                        u64::from_le_bytes(
                            it.value.as_ref().unwrap()[at..][..8].try_into().unwrap(),
                        )
                    };
                    entries.push((word(0), word(8)));
                }
            }
        }
        if next >= status.stable_end {
            return Some((entries, status.is_elected && status.stable_end == status.log_end));
        }
        assert!(next > from, "promise broken: a reader of {topic} is stuck at {from}");
        from = next;
    }
}

/// One instance of a producer.
struct Teller<'a> {
    clients: &'a Clients,
    producer: u64,
    life: ProducerLife,
    how: Enrolment,
    sequences: [Sequence; 2],
    /// Where each kind of request last succeeded.
    hosts: &'a mut BTreeMap<&'static str, Host>,
}

impl Teller<'_> {
    async fn insist<T: 'static>(
        &mut self,
        kind: &'static str,
        request: impl AsyncFnOnce(Broker) -> Attempt<T> + Clone + 'static,
    ) -> Result<T, Lost> {
        let host = self.hosts.entry(kind).or_default();
        loop {
            match self.clients.call(*host, request.clone()).await {
                Some(Some(outcome)) => return outcome,
                // Without a new epoch, a request that is late could reach the next transaction.
                None if self.how == Enrolment::Verify && kind != "init" => return Err(Lost),
                _ => *host = self.clients.any_host(),
            }
            self.clients.rest(60).await;
        }
    }

    async fn init(&mut self) {
        let id = name(self.producer);
        let init = async move |it: Broker| judge(it.init_transactions(&id, None, TIMEOUT).await);
        let life = self.insist("init", init).await.ok().expect("a new instance is never refused");
        (self.life, self.sequences) = (life, Default::default());
    }

    async fn add(&mut self, topic: Option<&'static str>) -> Result<(), Lost> {
        let (id, life) = (name(self.producer), self.life);
        let add = async move |it: Broker| {
            let participant = match topic {
                Some(topic) => Participant::Partition(PartitionKey {
                    topic: it.metadata().topic(topic)?.id(),
                    index: 0,
                }),
                None => Participant::Group(id.clone()),
            };
            judge(it.enrol(&id, life, vec![participant], Enrolment::Add).await.map(drop))
        };
        if self.how == Enrolment::Verify { self.insist("add", add).await } else { Ok(()) }
    }

    async fn write(&mut self, deal: Serial, at: usize) -> Result<(), Lost> {
        let (id, how, topic) = (name(self.producer), self.how, TOPICS[at]);
        self.add(Some(topic)).await?;
        let serial = self.clients.model.borrow_mut().new_serial();
        let value =
            [&deal.to_le_bytes()[..], &serial.to_le_bytes(), &[0; 900][..serial as usize % 900]]
                .concat();
        let stamp = ProducerStamp {
            id: self.life.id,
            epoch: self.life.epoch,
            first_sequence: self.sequences[at],
        };
        let (now, key) =
            (Timestamp(self.clients.io.unix_millis()), key(self.producer, serial).to_le_bytes());
        let mut batch = BatchBuilder::new(Codec::None);
        let batch: Bytes =
            batch.producer(stamp).transactional().push(now, Some(&key), Some(&value), &[]).finish();
        let send = async move |it: Broker| {
            let metadata = it.metadata();
            let topic = metadata.topic(topic)?;
            let mut batches =
                vec![it.check_batch(topic, locate(topic, 0).ok()?, batch, true).await];
            it.enrol_batches(&id, how, &mut batches).await;
            match it
                .produce(batches, Durability::full(Duration::from_millis(800)))
                .await
                .await
                .remove(0)
            {
                Ok(_) => Some(Ok(())),
                Err(PartitionError::Transaction(error)) => judge(Err(error)),
                Err(PartitionError::Append(
                    AppendError::StaleEpoch { .. } | AppendError::OutsideTransaction,
                )) => Some(Err(Lost)),
                Err(PartitionError::Append(error @ AppendError::OutOfOrder { .. })) => {
                    panic!("promise broken: {error}")
                }
                Err(_) => None,
            }
        };
        self.insist(topic, send).await?;
        self.sequences[at] = self.sequences[at].after(1);
        self.clients.change_deal(deal, |it| it.writes[at].push(serial));
        Ok(())
    }

    async fn commit_offset(&mut self, deal: Serial) -> Result<(), Lost> {
        self.add(None).await?;
        let (id, producer, enrolment) = (name(self.producer), self.life, self.how);
        let commit = async move |it: Broker| {
            let offset = NewOffset {
                topic: TOPICS[0].into(),
                offset: Offset(deal as i64),
                ..NewOffset::default()
            };
            let within = Within { transactional_id: id.clone(), producer, enrolment };
            match it.commit_offsets_within(&id, within, None, vec![offset]).await {
                Ok(each) => each[0].ok().map(Ok),
                Err(PendingError::Transaction(error)) => judge(Err(error)),
                Err(PendingError::Group(_)) => None,
            }
        };
        self.insist("offsets", commit).await
    }

    async fn transact(&mut self) -> Result<(), Lost> {
        let (clients, deal) = (self.clients, self.clients.model.borrow_mut().new_serial());
        clients.change_deal(deal, |it| it.producer = self.producer);
        self.write(deal, 0).await?;
        for _ in 0..clients.below(4) {
            self.write(deal, clients.below(2) as usize).await?;
        }
        self.commit_offset(deal).await?;
        let verdict = match clients.below(20) {
            0 => return Err(Lost),
            1 => {
                clients.count("transactions left to time out");
                clients.io.sleep(TIMEOUT).await;
                Verdict::Commit
            }
            2..9 => Verdict::Abort,
            _ => Verdict::Commit,
        };
        clients.change_deal(deal, |it| it.may_commit = verdict == Verdict::Commit);
        let (id, bumps_epoch) = (name(self.producer), self.how == Enrolment::Add);
        let end = End { producer: self.life, verdict, bumps_epoch };
        let life = self
            .insist("end", async move |it: Broker| judge(it.end_transaction(&id, end).await))
            .await?;
        if life != self.life {
            (self.life, self.sequences) = (life, Default::default());
        }
        clients.change_deal(deal, |it| it.counts |= verdict == Verdict::Commit);
        clients.count(if verdict == Verdict::Commit {
            "transactions committed"
        } else {
            "transactions aborted"
        });
        Ok(())
    }
}

impl Clients {
    fn change_deal(&self, deal: Serial, change: impl FnOnce(&mut Deal)) {
        change(self.model.borrow_mut().deals.entry(deal).or_default());
    }

    /// The first producer keeps its epoch from one transaction to the next, as old clients do.
    pub async fn transact_forever(self: Rc<Self>, producer: u64) {
        let how = if producer == 0 { Enrolment::Verify } else { Enrolment::Add };
        let life = ProducerLife { id: Default::default(), epoch: Default::default() };
        let (sequences, hosts) = (Default::default(), &mut BTreeMap::new());
        let mut teller = Teller { clients: &self, producer, life, how, sequences, hosts };
        while !self.are_ending.get() {
            teller.init().await;
            self.count("transactional producers");
            while !self.are_ending.get() && teller.transact().await.is_ok() {
                self.rest(150).await;
            }
        }
    }

    fn note_visible(&self, entries: &[Entry]) {
        for &(deal, _) in entries {
            self.change_deal(deal, |it| {
                assert!(
                    it.may_commit,
                    "promise broken: transaction {deal} is read, but not committed"
                );
                it.counts = true;
            });
        }
    }

    pub async fn read_committed(self: Rc<Self>) {
        while !self.are_ending.get() {
            let (topic, from) = (TOPICS[self.below(2) as usize], Offset(self.below(200) as i64));
            let reading = async move |it: Broker| read(&it, topic, from).await;
            if let Some((entries, _)) = self.call(self.any_host(), reading).await.flatten() {
                self.note_visible(&entries);
                self.count("reads of what is committed");
            }
            self.rest(300).await;
        }
    }

    async fn until_answered<T: 'static>(
        &self,
        ask: impl AsyncFnOnce(Broker) -> Option<T> + Clone + 'static,
    ) -> T {
        loop {
            if let Some(answer) = self.call(self.any_host(), ask.clone()).await.flatten() {
                return answer;
            }
            self.rest(200).await;
        }
    }

    /// Once every transaction has ended, compares the topics and the groups' offsets with them.
    pub async fn audit_transactions(self: Rc<Self>) {
        let settled = |topic| {
            async move |it: Broker| {
                let unfinished = it.transactions_anywhere(Default::default()).await.ok()?;
                unfinished.iter().all(|it| it.began.is_none()).then_some(())?;
                read(&it, topic, Offset(0)).await.filter(|(_, is_whole)| *is_whole)
            }
        };
        let ((ledger, _), (balances, _)) = (
            self.until_answered(settled(TOPICS[0])).await,
            self.until_answered(settled(TOPICS[1])).await,
        );
        self.note_visible(&ledger);
        self.note_visible(&balances);
        for producer in 0..PRODUCERS {
            let ask = async move |it: Broker| it.committed_offsets(&name(producer)).await.ok();
            let offset = self.until_answered(ask).await.first().map(|it| it.offset.0 as Serial);
            let deals = &self.model.borrow().deals;
            let counted = || deals.iter().filter(|(_, it)| it.counts && it.producer == producer);
            let written = |at: usize| {
                counted()
                    .flat_map(move |(deal, it)| it.writes[at].iter().map(|serial| (*deal, *serial)))
            };
            let is_own = |entry: &&Entry| deals[&entry.0].producer == producer;
            let found: Vec<_> = ledger.iter().filter(is_own).copied().collect();
            assert_eq!(
                found,
                Vec::from_iter(written(0)),
                "promise broken: the ledger of {producer}"
            );
            let latest = |entries: &mut dyn Iterator<Item = Entry>| {
                let by_key: BTreeMap<_, _> = entries.map(|it| (key(producer, it.1), it)).collect();
                BTreeSet::from_iter(by_key.into_values())
            };
            let found = latest(&mut balances.iter().filter(is_own).copied());
            assert_eq!(
                found,
                latest(&mut written(1)),
                "promise broken: the balances of {producer}"
            );
            let last = counted().next_back().map(|(deal, _)| *deal);
            assert_eq!(offset, last, "promise broken: the offset of {producer}");
        }
    }
}
