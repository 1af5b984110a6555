//! The state that the metadata group's commands build. Shards get it as immutable snapshots.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::rc::Rc;
use std::sync::Arc;

use ringmq_io::sync::Signal;
use ringmq_log::format::archive::{Stored, Undecodable};
use ringmq_record::ReplicaId;
use ringmq_replica::StateMachine;
use rustc_hash::FxHashMap;

use super::format::{Command, Ledger, Place, Snapshot, TopicId, TopicRecord};
use crate::config::{Settings, TopicSettings};

/// Where groups keep their offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Whether this name is reserved for a topic that the node itself writes.
pub fn is_internal_topic(name: &str) -> bool {
    name == OFFSETS_TOPIC
}

#[derive(Debug)]
pub struct Topic {
    record: TopicRecord,
    pub settings: TopicSettings,
}

impl Topic {
    pub fn id(&self) -> TopicId {
        self.record.id
    }

    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// Clients can read an internal topic, and do nothing else to it.
    pub fn is_internal(&self) -> bool {
        is_internal_topic(self.name())
    }

    /// The settings that were given for this topic.
    pub fn overrides(&self) -> &BTreeMap<String, String> {
        &self.record.overrides
    }

    pub fn place(&self, partition: i32) -> Option<Place> {
        Some(self.record.partitions.get(usize::try_from(partition).ok()?)?.place)
    }

    /// Each partition's place, in order.
    pub fn places(&self) -> impl ExactSizeIterator<Item = Place> {
        self.record.partitions.iter().map(|partition| partition.place)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    /// Rises with each change since this process started.
    pub version: u64,
    pub(super) ledger: Ledger,
    by_name: BTreeMap<Arc<str>, Arc<Topic>>,
    by_id: FxHashMap<TopicId, Arc<Topic>>,
    partitions: usize,
}

impl Metadata {
    pub fn cluster_id(&self) -> u128 {
        self.ledger.cluster_id.unwrap_or_default()
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.by_name.get(name).map(|topic| &**topic)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Topic> {
        self.by_id.get(&id).map(|topic| &**topic)
    }

    /// In the order of their names.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.by_name.values().map(|topic| &**topic)
    }

    /// The topics whose names are not before `name`, in order.
    pub fn topics_from(&self, name: &str) -> impl Iterator<Item = &Topic> + use<'_> {
        let names = (Bound::Included(name), Bound::Unbounded);
        self.by_name.range::<str, _>(names).map(|(_, topic)| &**topic)
    }

    pub fn partition_count(&self) -> usize {
        self.partitions
    }

    pub fn is_deleted(&self, replica: ReplicaId) -> bool {
        let tombstones = &self.ledger.tombstones;
        let run = tombstones.get(tombstones.partition_point(|(_, last)| *last < replica));
        run.is_some_and(|(first, _)| *first <= replica)
    }

    fn apply(&mut self, command: Command, node: &Settings) {
        self.version += 1;
        match command {
            Command::FoundCluster { id } => self.ledger.cluster_id = Some(id),
            Command::CreateTopic(record) => self.insert(record, node),
            Command::DeleteTopic(id) => self.delete(id),
            Command::ReserveProducerIds { end } => self.ledger.reserved_producer_ids = end,
            Command::SetOverrides { topic, overrides } => {
                self.update(topic, node, |record| record.overrides = overrides);
            }
            Command::AddPartitions { topic, partitions } => {
                self.update(topic, node, |record| record.partitions.extend(partitions));
            }
        }
    }

    fn update(&mut self, id: TopicId, node: &Settings, change: impl FnOnce(&mut TopicRecord)) {
        let Some(topic) = self.by_id.get(&id) else { return };
        let mut record = topic.record.clone();
        self.partitions -= record.partitions.len();
        change(&mut record);
        self.insert(record, node);
    }

    fn insert(&mut self, record: TopicRecord, node: &Settings) {
        for partition in &record.partitions {
            self.ledger.last_partition = self.ledger.last_partition.max(partition.id);
            self.ledger.last_replica = self.ledger.last_replica.max(partition.place.replica);
        }
        let settings = TopicSettings::resolve(node, &record.overrides).unwrap_or_else(|error| {
            tracing::error!("topic {:?} uses the node's settings: {error}", record.name);
            TopicSettings::from(node)
        });
        self.partitions += record.partitions.len();
        let topic = Arc::new(Topic { record, settings });
        self.by_id.insert(topic.id(), topic.clone());
        self.by_name.insert(topic.name().into(), topic);
    }

    fn delete(&mut self, id: TopicId) {
        let Some(topic) = self.by_id.remove(&id) else { return };
        self.by_name.remove(topic.name());
        self.partitions -= topic.places().len();
        let tombstones = &mut self.ledger.tombstones;
        tombstones.extend(topic.places().map(|place| (place.replica, place.replica)));
        tombstones.sort();
        // Joining neighbours leaves no more runs than there are live replicas between them.
        tombstones.dedup_by(|next, run| {
            let joins = next.0.0 <= run.1.0 + 1;
            if joins {
                run.1 = run.1.max(next.1);
            }
            joins
        });
    }
}

/// The metadata group's state machine, shared with the controller that reads it.
#[derive(Clone)]
pub struct Machine(Rc<Shared>);

struct Shared {
    node: Arc<Settings>,
    metadata: RefCell<Arc<Metadata>>,
    changed: Signal,
}

impl Machine {
    pub fn new(node: Arc<Settings>) -> Self {
        Self(Rc::new(Shared { node, metadata: RefCell::default(), changed: Signal::default() }))
    }

    pub fn current(&self) -> Arc<Metadata> {
        self.0.metadata.borrow().clone()
    }

    /// Waits for a version above `version`.
    pub async fn newer_than(&self, version: u64) -> Arc<Metadata> {
        self.0.changed.until(|| self.0.metadata.borrow().version > version).await;
        self.current()
    }
}

impl StateMachine for Machine {
    fn apply(&mut self, command: &[u8]) -> Result<(), Undecodable> {
        let command = Command::decode(command)?;
        Arc::make_mut(&mut self.0.metadata.borrow_mut()).apply(command, &self.0.node);
        self.0.changed.notify();
        Ok(())
    }

    fn snapshot(&self) -> Vec<u8> {
        let metadata = self.current();
        let topics = metadata.topics().map(|topic| topic.record.clone()).collect();
        Snapshot { ledger: metadata.ledger.clone(), topics }.encode()
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Undecodable> {
        let Snapshot { ledger, topics } = Snapshot::decode(snapshot)?;
        let mut metadata = Metadata { version: 1, ledger, ..Metadata::default() };
        for topic in topics {
            metadata.insert(topic, &self.0.node);
        }
        self.0.metadata.replace(Arc::new(metadata));
        Ok(())
    }
}
