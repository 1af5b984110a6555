//! Transactions over several partitions and groups. Each transactional id has a [`Coordinator`]
//! where its partition of the transaction topic is led. `docs/transactions.md` describes the design.

mod coordinator;
pub mod format;
mod machine;
mod partitions;
mod types;

use std::rc::Rc;
use std::time::Duration;

use ringmq_io::sync::Budget;
use ringmq_record::{NodeId, ProducerLife, TransactionNumber};

pub(super) use self::coordinator::Coordinator;
use self::coordinator::Proof;
use self::format::Ownership;
pub use self::format::{Participant, Phase};
use self::machine::{Step, World};
pub use self::types::*;
use super::Broker;
use super::groups::partition_of;
use super::remote::PartitionKey;
use super::roster::Roster;
use crate::cluster::{NewTopic, TRANSACTION_TOPIC};

const TRANSACTION_TOPIC_SETTINGS: [(&str, &str); 6] = [
    ("cleanup.policy", "compact"),
    ("flush", "sync"),
    ("min.insync.replicas", "1"),
    ("key.index", "false"),
    ("min.compaction.lag.ms", "0"),
    // What a new coordinator has to read is about twice this.
    ("segment.bytes", "16777216"),
];

type Outcome<T> = Result<T, TransactionError>;

/// One shard's part in coordinating transactions.
pub(super) struct Transactions {
    pub roster: Roster<Coordinator>,
    memory: Budget,
}

impl Transactions {
    pub fn new(bytes: usize) -> Self {
        Self { roster: Roster::default(), memory: Budget::new(bytes) }
    }

    pub fn used_bytes(&self) -> usize {
        self.memory.capacity() - self.memory.available()
    }
}

impl Broker {
    /// The partition that a transactional id is stored in, which this creates if need be.
    pub(super) async fn transaction_home(&self, id: &str) -> Outcome<PartitionKey> {
        if self.metadata().topic(TRANSACTION_TOPIC).is_none() {
            let settings =
                TRANSACTION_TOPIC_SETTINGS.map(|(key, value)| (key.into(), value.into()));
            let topic = NewTopic {
                name: TRANSACTION_TOPIC.to_owned(),
                partitions: Some(self.settings().transaction_state_log_num_partitions as i32),
                overrides: settings.into(),
                internal: true,
                ..NewTopic::default()
            };
            Box::pin(self.create_unless_known(topic)).await?;
        }
        let metadata = self.metadata();
        let topic = metadata.topic(TRANSACTION_TOPIC).ok_or(TransactionError::Unavailable)?;
        Ok(PartitionKey { topic: topic.id(), index: partition_of(id, topic.partition_count()) })
    }

    pub async fn transaction_coordinator_of(&self, id: &str) -> Outcome<NodeId> {
        if self.metadata().is_alone() {
            return Ok(self.node_id());
        }
        let home = self.transaction_home(id).await?;
        let metadata = self.metadata();
        let leadership = self.leaderships(&metadata, home.partition(&metadata).into_iter()).await;
        Ok(leadership.first().and_then(|it| it.leader).ok_or(TransactionError::Unavailable)?.0)
    }

    /// Runs `work` at an id's coordinator, which must be on this node.
    async fn coordinate<T: Send + 'static>(
        &self,
        id: &str,
        work: impl AsyncFnOnce(Rc<Coordinator>, String) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        if id.is_empty() {
            return Err(TransactionError::InvalidId);
        }
        let (home, id) = (self.transaction_home(id).await?, id.to_owned());
        self.with_officer(home.index, async move |it| work(it, id).await).await?
    }

    /// Takes a step for an id that must exist.
    async fn step_here(
        &self,
        id: &str,
        (proof, unknown): (Proof, TransactionError),
        step: impl Fn(&Ownership, World) -> Step + Send + 'static,
    ) -> Outcome<(ProducerLife, TransactionNumber)> {
        let step = move |known: Option<&Ownership>, world| step(known.ok_or(unknown)?, world);
        self.coordinate(id, async move |it: Rc<Coordinator>, id: String| {
            it.step(&id, proof, step).await
        })
        .await
    }

    /// Gives an id to a producer, and fences the one before. It returns once that one's transaction
    /// has ended everywhere. `was` is for a producer that asks for a new epoch.
    pub async fn init_transactions(
        &self,
        id: &str,
        was: Option<ProducerLife>,
        timeout: Duration,
    ) -> Outcome<ProducerLife> {
        if timeout.is_zero() || timeout > self.settings().transaction_max_timeout {
            return Err(TransactionError::InvalidTimeout);
        }
        let init = async move |coordinator: Rc<Coordinator>, id: String| {
            let step = |known: Option<&Ownership>, world| machine::init(known, was, timeout, world);
            let (producer, _) = coordinator.step(&id, Proof::Latest, step).await?;
            if coordinator.is_ending(&id) { Err(TransactionError::Ending) } else { Ok(producer) }
        };
        self.coordinate(id, init).await
    }

    /// As [`Self::enrol`], for a client that has found the coordinator.
    pub async fn enrol_here(&self, id: &str, request: Enrol) -> Outcome<TransactionNumber> {
        // A group does not remember which transactions have ended, so it must not hear of an old one.
        let has_group = request.participants.iter().any(|it| matches!(it, Participant::Group(_)));
        let proof = if has_group { Proof::Latest } else { Proof::Committed };
        let terms = (proof, TransactionError::UnknownProducer);
        Ok(self.step_here(id, terms, move |it, world| it.enrol(&request, world)).await?.1)
    }

    /// Returns once the verdict is durable and, unless a participant is slow, readers see it.
    /// Gives what the producer is from now on.
    pub async fn end_transaction(&self, id: &str, end: End) -> Outcome<ProducerLife> {
        let terms = (Proof::Latest, TransactionError::UnknownProducer);
        Ok(self.step_here(id, terms, move |it, world| it.end(end, world)).await?.0)
    }

    pub(super) async fn abort_here(&self, id: &str) -> Outcome<()> {
        let terms = (Proof::Latest, TransactionError::UnknownId);
        self.step_here(id, terms, Ownership::abort).await.map(drop)
    }

    pub async fn describe_transaction(&self, id: &str) -> Outcome<TransactionReport> {
        let describe = async |coordinator: Rc<Coordinator>, id: String| {
            let selection = Selection { id: Some(id), ..Selection::default() };
            coordinator.report(&selection).await?.pop().ok_or(TransactionError::UnknownId)
        };
        self.coordinate(id, describe).await
    }

    pub(super) async fn transactions_in(
        &self,
        partition: i32,
        selection: Selection,
    ) -> Outcome<Vec<TransactionReport>> {
        let report = async move |it: Rc<Coordinator>| it.report(&selection).await;
        self.with_officer(partition, report).await?
    }

    /// Those that this node coordinates.
    pub async fn transactions_here(&self, selection: Selection) -> Outcome<Vec<TransactionReport>> {
        let count = self.metadata().topic(TRANSACTION_TOPIC).map_or(0, |it| it.partition_count());
        let mut reports = Vec::new();
        for partition in 0..count as i32 {
            match self.transactions_in(partition, selection.clone()).await {
                Err(TransactionError::NotCoordinator) => {}
                outcome => reports.extend(outcome?),
            }
        }
        Ok(reports)
    }
}
