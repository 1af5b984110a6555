//! The metadata's one writer: it checks each change against the current state, and proposes it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use ringmq_io::Io;
use ringmq_io::sync::Budget;
use ringmq_log::format::archive::Stored;
use ringmq_record::{LogId, PartitionId, ProducerId, ReplicaId};
use ringmq_replica::{AppendError, Store};

use super::format::{Command, PartitionRecord, TopicRecord};
use super::{METADATA, Machine, Metadata, Place, Topic, TopicId, is_internal_topic};
use crate::config::{Alteration, SettingError, Settings, TopicSettings};

const MAX_NAME_BYTES: usize = 249;
/// Every setting's values are short, and each topic keeps its own in memory.
const MAX_SETTING_BYTES: usize = 32;
const PRODUCER_IDS_PER_BLOCK: i64 = 1000;

/// A topic that a client asks for.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    /// `None` for the node's default.
    pub partitions: Option<i32>,
    pub replicas: Option<i16>,
    pub overrides: BTreeMap<String, String>,
    /// Whether the node itself asks, as it must for a name that [`is_internal_topic`].
    pub internal: bool,
}

/// Why a topic was not created, changed or deleted.
#[derive(Debug, thiserror::Error)]
pub enum TopicError {
    #[error("the topic name is invalid: {0}")]
    InvalidName(&'static str),
    #[error("topic {0:?} already exists")]
    Exists(String),
    #[error("the topic does not exist")]
    Unknown,
    #[error("the topic is internal: only the node creates, changes and writes to it")]
    Internal,
    #[error("the topic has {current} partitions, and can only get more, not {wanted}")]
    NoMorePartitions { current: usize, wanted: i32 },
    #[error("the number of partitions must be at least 1, not {0}")]
    InvalidPartitions(i32),
    #[error("{wanted} more partitions would exceed the {limit} that this node's memory allows")]
    TooManyPartitions { wanted: usize, limit: usize },
    #[error("the replication factor must be 1 on a single node, not {0}")]
    InvalidReplicas(i16),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("the value of {0} is longer than {MAX_SETTING_BYTES} bytes")]
    LongSetting(String),
    #[error("deleting topics is turned off by delete.topic.enable")]
    DeletionDisabled,
    #[error(transparent)]
    Storage(#[from] AppendError),
}

/// Applies Kafka's rules, which also keep names harmless in logs, paths and labels.
pub fn check_topic_name(name: &str) -> Result<(), TopicError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    Err(TopicError::InvalidName(match name {
        "" => "it is empty",
        "." | ".." => "it cannot be \".\" or \"..\"",
        _ if name.len() > MAX_NAME_BYTES => "it is longer than 249 characters",
        _ if !name.bytes().all(legal) => "it may hold only ASCII letters, digits, '.', '_' and '-'",
        _ => return Ok(()),
    }))
}

fn changeable(metadata: &Metadata, id: TopicId) -> Result<&Topic, TopicError> {
    let topic = metadata.topic_by_id(id).ok_or(TopicError::Unknown)?;
    if topic.is_internal() { Err(TopicError::Internal) } else { Ok(topic) }
}

fn warn_of_ignored<'a>(topic: &str, keys: impl Iterator<Item = &'a String>) {
    for key in keys {
        if let Some(reason) = TopicSettings::why_ignored(key) {
            tracing::warn!("{key} has no effect on topic {topic}: {reason}");
        }
    }
}

/// A change must run to its end once it has begun: its future is not to be dropped.
pub struct Controller {
    io: Io,
    store: Store,
    machine: Machine,
    settings: Arc<Settings>,
    logs: u32,
    max_partitions: usize,
    /// One change at a time, so that each is checked against all before it.
    turn: Budget,
    next_producer_id: Cell<ProducerId>,
    /// The highest replica id on disk, which damaged metadata may not know.
    last_stored_replica: Cell<ReplicaId>,
}

impl Controller {
    /// `store` has replayed the metadata group into `machine`.
    pub fn new(
        io: Io,
        store: Store,
        machine: Machine,
        settings: Arc<Settings>,
        logs: u32,
        max_partitions: usize,
    ) -> Self {
        Self {
            next_producer_id: Cell::new(machine.current().ledger.reserved_producer_ids),
            last_stored_replica: Cell::new(METADATA.replica),
            turn: Budget::new(1),
            io,
            store,
            machine,
            settings,
            logs,
            max_partitions,
        }
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Keeps new replicas from taking an id up to `replica`.
    pub fn avoid_ids_up_to(&self, replica: ReplicaId) {
        self.last_stored_replica.set(self.last_stored_replica.get().max(replica));
    }

    /// Starts the metadata group, and gives a new cluster its id.
    pub async fn start(&self) -> Result<(), AppendError> {
        self.store.start(METADATA.replica);
        if self.machine.current().ledger.cluster_id.is_none() {
            self.commit(Command::FoundCluster { id: self.random_id() }).await?;
        }
        Ok(())
    }

    async fn commit(&self, command: Command) -> Result<(), AppendError> {
        self.store.propose(METADATA.replica, command.encode().into())?.await
    }

    fn random_id(&self) -> u128 {
        // Kafka shows ids in Base64, and its tools would take a leading "-" for an option.
        (u128::from(self.io.random()) << 64 | u128::from(self.io.random())) >> 1 | 1 << 64
    }

    /// Returns the new topic's id and number of partitions. With `check_only`, changes nothing.
    pub async fn create_topic(
        &self,
        topic: NewTopic,
        check_only: bool,
    ) -> Result<(TopicId, usize), TopicError> {
        let _turn = self.turn.acquire(1).await;
        let record = self.plan_topic(topic)?;
        let created = (record.id, record.partitions.len());
        if !check_only {
            let (name, overrides) = (record.name.clone(), record.overrides.clone());
            self.commit(Command::CreateTopic(record)).await?;
            tracing::info!("created topic {name} with {} partitions", created.1);
            warn_of_ignored(&name, overrides.keys());
        }
        Ok(created)
    }

    fn plan_topic(&self, topic: NewTopic) -> Result<TopicRecord, TopicError> {
        let NewTopic { name, partitions, replicas, overrides, internal } = topic;
        let metadata = self.machine.current();
        check_topic_name(&name)?;
        if metadata.topic(&name).is_some() {
            return Err(TopicError::Exists(name));
        }
        if is_internal_topic(&name) && !internal {
            return Err(TopicError::Internal);
        }
        if let Some(replicas) = replicas.filter(|&replicas| replicas != 1) {
            return Err(TopicError::InvalidReplicas(replicas));
        }
        let wanted = match partitions {
            Some(count) if count < 1 => return Err(TopicError::InvalidPartitions(count)),
            Some(count) => count as usize,
            None => self.settings.num_partitions as usize,
        };
        // Users' topics must not keep the node from making its few own.
        if !internal {
            self.check_room(&metadata, wanted)?;
        }
        self.check_overrides(&overrides)?;
        let partitions = self.plan_partitions(&metadata, wanted);
        Ok(TopicRecord { id: TopicId(self.random_id()), name, overrides, partitions })
    }

    fn check_room(&self, metadata: &Metadata, wanted: usize) -> Result<(), TopicError> {
        if metadata.partition_count() + wanted > self.max_partitions {
            return Err(TopicError::TooManyPartitions { wanted, limit: self.max_partitions });
        }
        Ok(())
    }

    fn check_overrides(&self, overrides: &BTreeMap<String, String>) -> Result<(), TopicError> {
        TopicSettings::check(&self.settings, overrides)?;
        match overrides.iter().find(|(_, value)| value.len() > MAX_SETTING_BYTES) {
            Some((key, _)) => Err(TopicError::LongSetting(key.clone())),
            None => Ok(()),
        }
    }

    fn plan_partitions(&self, metadata: &Metadata, count: usize) -> Vec<PartitionRecord> {
        let last_replica = metadata.ledger.last_replica.max(self.last_stored_replica.get());
        let partition = |number: u64| {
            let id = PartitionId(metadata.ledger.last_partition.0 + number);
            let log = LogId(((id.0 - 1) % u64::from(self.logs)) as u32);
            PartitionRecord {
                id,
                place: Place { log, replica: ReplicaId(last_replica.0 + number) },
            }
        };
        (1..=count as u64).map(partition).collect()
    }

    /// Makes all of the edits to a topic's settings, or none.
    pub async fn alter_topic(
        &self,
        id: TopicId,
        alteration: Alteration,
        check_only: bool,
    ) -> Result<(), TopicError> {
        let _turn = self.turn.acquire(1).await;
        let (name, old) = {
            let metadata = self.machine.current();
            let topic = changeable(&metadata, id)?;
            (topic.name().to_owned(), topic.overrides().clone())
        };
        let new = alteration.apply(&self.settings, &old)?;
        self.check_overrides(&new)?;
        if !check_only && new != old {
            self.commit(Command::SetOverrides { topic: id, overrides: new.clone() }).await?;
            tracing::info!("topic {name} now has the settings {new:?}");
            warn_of_ignored(&name, new.keys().filter(|key| old.get(*key) != new.get(*key)));
        }
        Ok(())
    }

    /// Brings a topic to `total` partitions.
    pub async fn add_partitions(
        &self,
        id: TopicId,
        total: i32,
        check_only: bool,
    ) -> Result<(), TopicError> {
        let _turn = self.turn.acquire(1).await;
        let (name, partitions) = {
            let metadata = self.machine.current();
            let topic = changeable(&metadata, id)?;
            let current = topic.places().len();
            let more = usize::try_from(total).unwrap_or(0).saturating_sub(current);
            if more == 0 {
                return Err(TopicError::NoMorePartitions { current, wanted: total });
            }
            self.check_room(&metadata, more)?;
            (topic.name().to_owned(), self.plan_partitions(&metadata, more))
        };
        if !check_only {
            self.commit(Command::AddPartitions { topic: id, partitions }).await?;
            tracing::info!("topic {name} now has {total} partitions");
        }
        Ok(())
    }

    pub async fn delete_topic(&self, id: TopicId) -> Result<(), TopicError> {
        if !self.settings.delete_topic_enable {
            return Err(TopicError::DeletionDisabled);
        }
        let _turn = self.turn.acquire(1).await;
        let name = changeable(&self.machine.current(), id)?.name().to_owned();
        self.commit(Command::DeleteTopic(id)).await?;
        tracing::info!("deleted topic {name}");
        Ok(())
    }

    /// An id that no producer has had, before or after any restart.
    pub async fn new_producer_id(&self) -> Result<ProducerId, AppendError> {
        let _turn = self.turn.acquire(1).await;
        let id = self.next_producer_id.get();
        if id >= self.machine.current().ledger.reserved_producer_ids {
            let end = ProducerId(id.0 + PRODUCER_IDS_PER_BLOCK);
            self.commit(Command::ReserveProducerIds { end }).await?;
        }
        self.next_producer_id.set(ProducerId(id.0 + 1));
        Ok(id)
    }
}
