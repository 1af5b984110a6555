//! The clients of a fault run. Some follow the leaders, as stock clients do. Others stay with one
//! node whatever happens to it, and so hear all that a deposed leader or a follower says.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, Scope};
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;

use super::history::{Anomaly, Floor, History, Mark, Sighting, Write};
use super::queues::{ERRANDS, Orders};
use super::transactions::{Deals, PRODUCERS};
use crate::support::amqp::Amqp;
use crate::support::cluster::{NO_RACK, is_retriable};
use crate::support::groups::{COMMIT, commit_codes, commit_request, group_id};
use crate::support::requests::*;
use crate::support::{Batch, Client, Record, StoredBatch};

pub const PARTITIONS: i32 = 4;
pub const GROUPS: usize = 3;
/// Each client rests this long between requests, so that a long run stays small.
const PACE: Duration = Duration::from_millis(50);
const REQUEST_TIMEOUT_MS: i32 = 1000;
/// Below the longest pause, so that requests are given up and reach a node late.
const CLIENT_PATIENCE: Duration = Duration::from_millis(1500);
const MAX_IN_FLIGHT: usize = 3;
/// After these errors a write may or may not be kept. After any other it must not be.
const UNDECIDED: [ResponseError; 2] = [RequestTimedOut, NotEnoughReplicasAfterAppend];

pub struct Workload {
    pub topic: Topic,
    /// For transactions.
    pub ledger: Topic,
    deals: Mutex<Deals>,
    orders: Mutex<Orders>,
    /// Of the producers that do not retry.
    acks: i16,
    history: Mutex<History>,
    nodes: Mutex<BTreeMap<i32, SocketAddr>>,
    is_over: AtomicBool,
}

/// Ends the clients when it is dropped, which a failing test does too.
pub struct Running<'a>(&'a Workload);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Ordering::Relaxed);
    }
}

fn value(Mark(mark): Mark) -> String {
    format!("{mark};").repeat(1 + mark % 31)
}

fn mark_of(record: &Record) -> Option<Mark> {
    let text = str::from_utf8(record.value.as_deref()?).ok()?;
    Some(Mark(text.split_once(';')?.0.parse().ok()?)).filter(|mark| value(*mark) == text)
}

fn batch_of(write: &Write) -> Batch {
    Batch::of(write.marks.clone().map(Mark).map(value))
}

pub fn group(index: usize) -> GroupId {
    group_id(&format!("group-{index}"))
}

impl Workload {
    pub fn new(topic: Topic, ledger: Topic, acks: i16) -> Self {
        let (deals, orders, history, nodes, is_over) = Default::default();
        Self { topic, ledger, deals, orders, acks, history, nodes, is_over }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    pub fn deals(&self) -> MutexGuard<'_, Deals> {
        self.deals.lock().unwrap()
    }

    pub fn orders(&self) -> MutexGuard<'_, Orders> {
        self.orders.lock().unwrap()
    }

    pub fn progress(&self) -> Vec<u64> {
        let mut counts = self.history().progress();
        counts.extend(self.orders().progress());
        counts
    }

    /// Starts the clients that follow leaders, one for each producer id and group.
    pub fn start<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        producers: &[i64],
        random: &mut Rng,
    ) -> Running<'a> {
        for (&producer, partition) in producers.iter().zip((0..PARTITIONS).cycle()) {
            let random = random.fork();
            scope.spawn(move || self.produce_with_retries(producer, partition, random));
        }
        for index in 0..GROUPS {
            let random = random.fork();
            scope.spawn(move || self.commit(index, random));
        }
        for producer in 0..PRODUCERS {
            let random = random.fork();
            scope.spawn(move || self.transact(producer, random));
        }
        Running(self)
    }

    /// Starts the clients that stay with one node.
    pub fn attend<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        node: i32,
        (kafka, amqp): (SocketAddr, SocketAddr),
        random: &mut Rng,
    ) {
        self.nodes.lock().unwrap().insert(node, kafka);
        for errand in ERRANDS {
            let mut random = random.fork();
            scope.spawn(move || {
                while self.rest() && self.nodes.lock().unwrap().contains_key(&node) {
                    Amqp::impatient(amqp, CLIENT_PATIENCE)
                        .and_then(|mut it| errand(self, node, &mut it, &mut random));
                }
            });
        }
        type Visit = fn(&Workload, i32, &mut Client, &mut Rng) -> Option<()>;
        for visit in
            [Self::produce_once_each as Visit, Self::consume, Self::question, Self::read_committed]
        {
            let mut random = random.fork();
            scope.spawn(move || {
                while self.rest() && self.nodes.lock().unwrap().contains_key(&node) {
                    self.connect(node).and_then(|mut it| visit(self, node, &mut it, &mut random));
                }
            });
        }
    }

    pub fn abandon(&self, node: i32) {
        self.nodes.lock().unwrap().remove(&node);
    }

    /// False once the run is over.
    pub fn rest(&self) -> bool {
        thread::sleep(PACE);
        !self.is_over.load(Ordering::Relaxed)
    }

    fn connect(&self, node: i32) -> Option<Client> {
        let address = *self.nodes.lock().unwrap().get(&node)?;
        Client::impatient(address, CLIENT_PATIENCE).ok()
    }

    /// Connects to the node that a random one names.
    pub fn follow(
        &self,
        random: &mut Rng,
        ask: impl FnOnce(&mut Client) -> Option<BrokerId>,
    ) -> Option<(i32, Client)> {
        let asked = *random.choice(self.nodes.lock().unwrap().keys())?;
        let named = ask(&mut self.connect(asked)?)?.0;
        Some((named, self.connect(named)?))
    }

    /// Whether the code is no error. One that a client would not retry is an anomaly.
    pub fn is_success(&self, node: i32, request: &str, code: i16) -> bool {
        if let Some(error) = ResponseError::try_from_code(code).filter(|_| !is_retriable(code)) {
            let detail = format!("node {node} answered {request} with {error:?}");
            self.history().report(Anomaly::FatalError, detail);
        }
        code == 0
    }

    fn produce_request(&self, write: &Write, batch: &Batch) -> ProduceRequest {
        let request = self.topic.produce_request([(write.partition, batch.encode())]);
        request.with_timeout_ms(REQUEST_TIMEOUT_MS)
    }

    /// An idempotent producer, which pipelines its batches and never gives one up.
    fn produce_with_retries(&self, producer: i64, partition: i32, mut random: Rng) {
        let (mut unanswered, mut sequence, mut leader) = (VecDeque::new(), 0, None);
        while self.rest() {
            for _ in unanswered.len()..random.usize(1..=MAX_IN_FLIGHT) {
                let write = self.history().begin_write(partition, random.usize(1..=4));
                let batch = batch_of(&write).sent_by(producer, 0, sequence);
                sequence += write.marks.len() as i32;
                unanswered.push_back((self.produce_request(&write, &batch), write));
            }
            let find_leader = |client: &mut Client| {
                let metadata = client.try_call(METADATA, &self.topic.metadata_request(false))?;
                Some(only(metadata.topics).partitions.get(partition as usize)?.leader_id)
            };
            leader = leader.or_else(|| self.follow(&mut random, find_leader));
            leader = leader.and_then(|(node, mut client)| {
                self.send_all(node, &mut client, &mut unanswered).map(|()| (node, client))
            });
        }
    }

    fn send_all(
        &self,
        node: i32,
        client: &mut Client,
        unanswered: &mut VecDeque<(ProduceRequest, Write)>,
    ) -> Option<()> {
        let sent = unanswered.iter().map(|(request, _)| client.try_send(PRODUCE, request));
        for pending in sent.collect::<Option<Vec<_>>>()? {
            let result = produced(client.try_receive(pending)?);
            self.is_success(node, "an idempotent Produce", result.error_code).then_some(())?;
            let (_, write) = unanswered.pop_front()?;
            self.history().acknowledged(node, &write, result.base_offset);
            if let Some((_, next)) = unanswered.front_mut() {
                next.floor = next.floor.max(result.base_offset + write.marks.len() as i64);
            }
        }
        Some(())
    }

    /// A producer that never retries, so that each error is the last word on its batch.
    fn produce_once_each(&self, node: i32, client: &mut Client, random: &mut Rng) -> Option<()> {
        while self.rest() {
            let write = self.history().begin_write(random.i32(0..PARTITIONS), 1);
            let request = self.produce_request(&write, &batch_of(&write)).with_acks(self.acks);
            let result = produced(client.try_call(PRODUCE, &request)?);
            if self.is_success(node, "Produce", result.error_code) {
                self.history().acknowledged(node, &write, result.base_offset);
            } else if UNDECIDED.iter().all(|error| error.code() != result.error_code) {
                self.history().refused(node, &write);
            }
        }
        Some(())
    }

    /// Follows the ends of the partitions, and now and then looks at older records.
    fn consume(&self, node: i32, client: &mut Client, random: &mut Rng) -> Option<()> {
        let ends = || (0..PARTITIONS).map(|partition| self.history().floor(partition).end);
        let mut positions: Vec<_> = ends().map(|end| (end - 100).max(0)).collect();
        while self.rest() {
            if random.u8(..10) == 0 {
                let older: Vec<_> = ends().map(|end| random.i64(0..=end)).collect();
                self.fetch(node, client, (0..).zip(older).collect(), random.i32(1..8 << 10))?;
            }
            let asked = (0..).zip(positions.iter().copied()).collect();
            let answers = self.fetch(node, client, asked, 64 << 10)?;
            for (partition, (position, last)) in (0..).zip(positions.iter_mut().zip(answers)) {
                // Now and then it is a consumer that comes over from a node that is further on.
                let end = (random.u8(..8) == 0).then(|| self.history().floor(partition).end);
                *position = end.or(last.map(|last| last.offset + 1)).unwrap_or(*position);
                if let Some(last) = last.filter(|_| random.u8(..8) == 0) {
                    self.validate(node, client, partition, last)?;
                }
            }
        }
        Some(())
    }

    /// Gives the last record that came for each `(partition, offset)`.
    pub fn fetch(
        &self,
        node: i32,
        client: &mut Client,
        positions: Vec<(i32, i64)>,
        max_bytes: i32,
    ) -> Option<Vec<Option<Sighting>>> {
        let floors: Vec<_> = positions.iter().map(|(it, _)| self.history().floor(*it)).collect();
        let request = self.topic.fetch_request(positions.clone()).with_max_bytes(max_bytes);
        let answers = fetched(client.try_call(FETCH, &request.with_rack_id(text(NO_RACK)))?);
        let check =
            |((data, (partition, from)), floor): ((fetch_response::PartitionData, _), _)| {
                assert_eq!(data.partition_index, partition);
                if data.error_code == OffsetOutOfRange.code() {
                    self.history().out_of_range(node, partition, from, floor);
                    return None;
                }
                self.is_success(node, "Fetch", data.error_code).then_some(())?;
                let mut records = Vec::new();
                for batch in StoredBatch::all_with_gaps_in(&data) {
                    records.extend(batch.offsets.iter().zip(&batch.records).map(
                        |(&offset, record)| Sighting {
                            offset,
                            epoch: batch.leader_epoch,
                            mark: mark_of(record),
                        },
                    ));
                }
                self.history().fetched(node, partition, from, &records);
                records.last().copied()
            };
        Some(answers.into_iter().zip(positions).zip(floors).map(check).collect())
    }

    /// Asks, as a consumer does after a change of leader, whether what it read is still there.
    fn validate(
        &self,
        node: i32,
        client: &mut Client,
        partition: i32,
        read: Sighting,
    ) -> Option<()> {
        let request = self.topic.epoch_request(partition, read.epoch);
        let response = client.try_call(OFFSET_FOR_LEADER_EPOCH, &request)?;
        let answer = only(only(response.topics).partitions);
        if self.is_success(node, "OffsetForLeaderEpoch", answer.error_code) {
            self.history().epoch_ended(node, partition, read, answer.end_offset);
        }
        Some(())
    }

    /// Asks for leaders, latest offsets, groups' offsets and producer ids.
    fn question(&self, node: i32, client: &mut Client, random: &mut Rng) -> Option<()> {
        let mut epochs = [0; PARTITIONS as usize];
        while self.rest() {
            let metadata = client.try_call(METADATA, &self.topic.metadata_request(false))?;
            let topic = only(metadata.topics);
            self.is_success(node, "Metadata", topic.error_code);
            for it in topic.partitions.iter().filter(|it| it.leader_id.0 >= 0) {
                let (partition, epoch) = (it.partition_index, it.leader_epoch);
                let earlier = std::mem::replace(&mut epochs[partition as usize], epoch);
                self.history().led(node, partition, it.leader_id.0, epoch, earlier);
            }
            self.ask_latest(node, client, random.i32(0..PARTITIONS))?;
            self.ask_group(node, client, random.usize(..GROUPS))?;
            // Seldom, because it waits if it needs a controller and there is none.
            if random.u8(..16) == 0 {
                let answer = client.try_call(INIT_PRODUCER_ID, &producer_id_request())?;
                if self.is_success(node, "InitProducerId", answer.error_code) {
                    self.history().producer_id(node, answer.producer_id.0);
                }
            }
        }
        Some(())
    }

    fn ask_latest(&self, node: i32, client: &mut Client, partition: i32) -> Option<()> {
        let floor = self.history().floor(partition);
        let request = self.topic.list_offsets_request(partition, LATEST);
        let answer = listed(client.try_call(LIST_OFFSETS, &request)?);
        if self.is_success(node, "ListOffsets", answer.error_code) {
            let answer = Floor { end: answer.offset, epoch: answer.leader_epoch };
            self.history().latest(node, partition, floor, answer);
        }
        Some(())
    }

    /// Whether the node gave an offset.
    pub fn ask_group(&self, node: i32, client: &mut Client, index: usize) -> Option<bool> {
        let floor = self.history().group_floor(index);
        let asked = OffsetFetchRequestTopic::default().with_name(self.topic.name.clone());
        let request = OffsetFetchRequest::default()
            .with_group_id(group(index))
            .with_topics(Some(vec![asked.with_partition_indexes(vec![0])]));
        let response = client.try_call(7, &request)?;
        if !self.is_success(node, "OffsetFetch", response.error_code) {
            return Some(false);
        }
        let answer = only(only(response.topics).partitions);
        let is_given = self.is_success(node, "OffsetFetch", answer.error_code);
        if is_given {
            self.history().group_offset(node, index, floor, answer.committed_offset);
        }
        Some(is_given)
    }

    fn commit(&self, index: usize, mut random: Rng) {
        let find = FindCoordinatorRequest::default().with_key(group(index).0);
        let mut coordinator = None;
        while self.rest() {
            let find = |client: &mut Client| Some(client.try_call(3, &find)?.node_id);
            coordinator = coordinator.or_else(|| self.follow(&mut random, find));
            coordinator = coordinator.and_then(|(node, mut client)| {
                let offset = self.history().begin_commit(index);
                let request = commit_request(&group(index), &self.topic, &[(0, offset)]);
                let Some(response) = client.try_call(COMMIT, &request) else {
                    self.history().commit_abandoned(index, offset);
                    return None;
                };
                self.is_success(node, "OffsetCommit", only(commit_codes(response))).then(|| {
                    self.history().committed(index, offset);
                    (node, client)
                })
            });
        }
    }
}
