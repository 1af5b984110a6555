//! A transactional producer on the wire, and a reader of what is committed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::*;

use super::batch::{CONTROL, TRANSACTIONAL, at};
use super::cluster::is_retriable;
use super::requests::*;
use super::{Batch, Client, Record, StoredBatch, assert_code, wait_for};

const READ_COMMITTED: i8 = 1;

/// Which versions of the requests a producer speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// It adds partitions itself, and keeps its epoch.
    Explicit,
    /// KIP-890: a write adds its partition, and each end bumps the epoch.
    Implicit,
}

impl Style {
    pub const BOTH: [Self; 2] = [Self::Explicit, Self::Implicit];

    pub fn produce_version(self) -> i16 {
        if self == Self::Explicit { PRODUCE } else { 12 }
    }

    pub fn end_version(self) -> i16 {
        if self == Self::Explicit { 3 } else { 5 }
    }
}

/// A producer's state, from which it makes requests.
#[derive(Clone)]
pub struct Identity {
    pub id: TransactionalId,
    pub style: Style,
    pub producer: ProducerId,
    pub epoch: i16,
    sequences: BTreeMap<(TopicName, i32), i32>,
}

impl Identity {
    pub fn new(id: &str, style: Style) -> Self {
        let (id, sequences) = (TransactionalId(text(id)), BTreeMap::new());
        Self { id, style, producer: ProducerId(-1), epoch: -1, sequences }
    }

    pub fn find_request(&self) -> FindCoordinatorRequest {
        FindCoordinatorRequest::default().with_key_type(1).with_key(self.id.0.clone())
    }

    pub fn init_request(&self, timeout_ms: i32) -> InitProducerIdRequest {
        producer_id_request()
            .with_transactional_id(Some(self.id.clone()))
            .with_transaction_timeout_ms(timeout_ms)
            .with_producer_id(self.producer)
            .with_producer_epoch(self.epoch)
    }

    pub fn adopt(&mut self, producer: ProducerId, epoch: i16) {
        (self.producer, self.epoch) = (producer, epoch);
        self.sequences.clear();
    }

    pub fn add_request(&self, topic: &Topic, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default().with_name(topic.name.clone());
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions.to_vec())])
    }

    pub fn produce_request(
        &mut self,
        topic: &Topic,
        partition: i32,
        batch: Batch,
    ) -> ProduceRequest {
        let sequence = self.sequences.entry((topic.name.clone(), partition)).or_default();
        let batch = batch.sent_by(self.producer.0, self.epoch, *sequence);
        *sequence += batch.records.len() as i32;
        let bytes =
            batch.forge(at::ATTRIBUTES, &(TRANSACTIONAL | batch.codec as i16).to_be_bytes());
        topic.produce_request([(partition, bytes)]).with_transactional_id(Some(self.id.clone()))
    }

    pub fn end_request(&self, commits: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer)
            .with_producer_epoch(self.epoch)
            .with_committed(commits)
    }

    pub fn note_end(&mut self, response: &EndTxnResponse) {
        if self.style == Style::Implicit && response.error_code == 0 {
            self.adopt(response.producer_id, response.producer_epoch);
        }
    }
}

pub fn added(response: AddPartitionsToTxnResponse) -> Vec<i16> {
    let results = only(response.results_by_topic_v3_and_below).results_by_partition;
    results.iter().map(|it| it.partition_error_code).collect()
}

/// Kafka ends a transaction after it has answered, and has the next request come again.
fn insist(mut ask: impl FnMut() -> i16) -> i16 {
    wait_for("a coordinator", || Some(ask()).filter(|code| !is_retriable(*code)))
}

/// A producer whose coordinator and leaders are one broker.
pub struct Transactor {
    pub client: Client,
    pub identity: Identity,
}

impl Transactor {
    pub fn new(broker: SocketAddr, style: Style) -> Self {
        Self::named(broker, &Topic::unique().name, style, 60_000)
    }

    pub fn named(broker: SocketAddr, id: &str, style: Style, timeout_ms: i32) -> Self {
        let mut it = Self { client: Client::connect(broker), identity: Identity::new(id, style) };
        assert_code!(insist(|| it.client.call(3, &it.identity.find_request()).error_code), None);
        assert_code!(it.init(timeout_ms), None);
        it
    }

    pub fn init(&mut self, timeout_ms: i32) -> i16 {
        insist(|| {
            let answer =
                self.client.call(INIT_PRODUCER_ID, &self.identity.init_request(timeout_ms));
            if answer.error_code == 0 {
                self.identity.adopt(answer.producer_id, answer.producer_epoch);
            }
            answer.error_code
        })
    }

    pub fn add(&mut self, topic: &Topic, partition: i32) -> i16 {
        insist(|| only(added(self.client.call(3, &self.identity.add_request(topic, &[partition])))))
    }

    pub fn send(&mut self, request: &ProduceRequest) -> i16 {
        let version = self.identity.style.produce_version();
        insist(|| produced(self.client.call(version, request)).error_code)
    }

    /// Without adding the partition.
    pub fn try_write(&mut self, topic: &Topic, partition: i32, batch: Batch) -> i16 {
        let request = self.identity.produce_request(topic, partition, batch);
        self.send(&request)
    }

    #[track_caller]
    pub fn write(&mut self, topic: &Topic, partition: i32, batch: Batch) {
        if self.identity.style == Style::Explicit {
            assert_code!(self.add(topic, partition), None);
        }
        assert_code!(self.try_write(topic, partition, batch), None);
    }

    pub fn end(&mut self, commits: bool) -> i16 {
        insist(|| {
            let request = self.identity.end_request(commits);
            let response = self.client.call(self.identity.style.end_version(), &request);
            self.identity.note_end(&response);
            response.error_code
        })
    }

    /// A whole transaction in partition 0.
    #[track_caller]
    pub fn transact(&mut self, topic: &Topic, batch: Batch, commits: bool) {
        self.write(topic, 0, batch);
        assert_code!(self.end(commits), None);
    }
}

impl Topic {
    pub fn committed_request(&self, partition: i32, from: i64) -> FetchRequest {
        self.fetch_request([(partition, from)]).with_isolation_level(READ_COMMITTED)
    }
}

/// What a stock consumer makes of one response. It moves `next` on.
pub fn committed_in(data: &PartitionData, next: &mut i64) -> Vec<Record> {
    let mut aborted = data.aborted_transactions.clone().expect("a list of aborts");
    aborted.sort_by_key(|it| it.first_offset);
    let (mut aborted, mut aborting, mut records) =
        (aborted.iter().peekable(), BTreeSet::new(), Vec::new());
    for batch in StoredBatch::all_with_gaps_in(data) {
        assert!(batch.next_offset <= data.last_stable_offset, "an undecided batch was served");
        while let Some(it) = aborted.next_if(|it| it.first_offset < batch.next_offset) {
            aborting.insert(it.producer_id.0);
        }
        if batch.attributes & CONTROL != 0 {
            if batch.records[0].key.as_deref() == Some(&[0; 4]) {
                aborting.remove(&batch.producer_id);
            }
        } else if batch.attributes & TRANSACTIONAL == 0 || !aborting.contains(&batch.producer_id) {
            let unread = batch.offsets.iter().zip(batch.records).filter(|(at, _)| **at >= *next);
            records.extend(unread.map(|(_, record)| record));
        }
        *next = batch.next_offset;
    }
    records
}

impl Client {
    /// The committed values from the start to the last stable offset, in fetches of `max_bytes`.
    pub fn committed_values_by(
        &mut self,
        topic: &Topic,
        partition: i32,
        max_bytes: i32,
    ) -> Vec<String> {
        let (mut next, mut values) = (self.start_offset(topic, partition), Vec::new());
        loop {
            let request = topic.committed_request(partition, next).with_max_bytes(max_bytes);
            let (data, from) = (only(fetched(self.call(FETCH, &request))), next);
            assert_code!(data.error_code, None, "fetching offset {next}");
            values.extend(committed_in(&data, &mut next).iter().map(Record::text));
            if next >= data.last_stable_offset {
                return values;
            }
            assert!(next > from, "a reader is stuck at {from}");
        }
    }

    pub fn committed_values(&mut self, topic: &Topic, partition: i32) -> Vec<String> {
        self.committed_values_by(topic, partition, 1 << 20)
    }

    pub fn stable_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        let request = topic.list_offsets_request(partition, LATEST);
        let answer = listed(self.call(LIST_OFFSETS, &request.with_isolation_level(READ_COMMITTED)));
        assert_code!(answer.error_code, None);
        answer.offset
    }

    #[track_caller]
    pub fn wait_until_stable(&mut self, topic: &Topic, partition: i32, offset: i64) {
        wait_for("a marker", || (self.stable_offset(topic, partition) >= offset).then_some(()));
        assert_eq!(self.stable_offset(topic, partition), offset);
    }
}
