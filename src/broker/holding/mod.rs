//! Messages that wait for a time or a decision before they reach their partition. Each partition of
//! the holding topic has a [`Keeper`] where it is led. `docs/delays.md` describes the design.

mod count;
mod courier;
mod firing;
pub mod format;
mod headers;
mod intake;
mod journal;
mod keeper;
mod ledger;
mod limits;
mod merge;
mod roster;
mod survey;
mod timers;
mod transactions;

use std::pin::Pin;

use ringmq_record::{BatchBuilder, Codec, Offset, Record, Timestamp};

pub use self::count::Holdings;
pub(super) use self::format::Owner;
pub(super) use self::intake::Consignment;
pub(super) use self::roster::Holding;
pub use self::survey::{Awaiting, Pending, Survey, SurveyTerms, Ticket};
pub use self::transactions::{Decision, Inquiry, UNDECIDED_TOPIC};
use self::{format::Half, intake::Deposit};
use super::remote::{Fault, FaultKind, PartitionKey};
use super::{Broker, PartitionError};
use crate::cluster::{HOLDING_TOPIC, NewTopic, TopicId};

const HOLDING_TOPIC_SETTINGS: [(&str, &str); 9] = [
    ("cleanup.policy", "compact"),
    ("flush", "sync"),
    ("min.insync.replicas", "1"),
    ("key.index", "false"),
    ("min.cleanable.dirty.ratio", "0.5"),
    ("min.compaction.lag.ms", "0"),
    // Tombstones are small, and so would not make compaction due.
    ("max.compaction.lag.ms", "21600000"),
    ("delete.retention.ms", "3600000"),
    ("segment.bytes", "1073741824"),
];

/// Passes an inquiry on to a producer, without waiting for its decision.
pub type Inquirer = dyn Fn(Inquiry) -> Pin<Box<dyn Future<Output = ()>>>;

/// Where a message is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held {
    pub partition: PartitionKey,
    pub offset: Offset,
}

fn absent() -> Fault {
    Fault::new(FaultKind::OutOfRange, "no such message is held")
}

impl Broker {
    /// Appends `record` to `destination` once `due` has come.
    pub async fn hold(
        &self,
        destination: PartitionKey,
        record: Record,
        due: Timestamp,
    ) -> Result<Held, Fault> {
        self.hold_one(destination, &record, due, None).await
    }

    /// Appends `record` to `destination` once its `group` commits it, and `due` has come. From
    /// `first_check` on, the group is asked to decide.
    pub async fn hold_half(
        &self,
        destination: PartitionKey,
        record: Record,
        due: Option<Timestamp>,
        group: &str,
        first_check: Timestamp,
    ) -> Result<Held, Fault> {
        let half = Half { owner: Owner::of(group), next_check: first_check };
        self.hold_one(destination, &record, due.unwrap_or_default(), Some(half)).await
    }

    /// Says how this shard reaches the producers of half messages.
    pub fn inquire_with(&self, inquirer: Box<Inquirer>) {
        self.0.holding.inquirer.get_or_init(|| inquirer);
    }

    async fn hold_one(
        &self,
        destination: PartitionKey,
        record: &Record,
        due: Timestamp,
        half: Option<Half>,
    ) -> Result<Held, Fault> {
        let metadata = self.metadata();
        let topic = metadata.topic_by_id(destination.topic).ok_or(PartitionError::Unknown)?;
        topic.partition(destination.index).ok_or(PartitionError::Unknown)?;
        if topic.is_internal() {
            return Err(PartitionError::Internal.into());
        }
        let batch = BatchBuilder::new(Codec::None).push_record(record).finish();
        self.vet_batch(&topic.with_room_for(batch.len()), batch).await?;
        let deposits = vec![Deposit::new(record, due, half)];
        self.consign(Consignment { destination, producer: None, deposits }).await
    }

    /// All messages for a destination share a holding partition, which keeps them in order.
    async fn consign(&self, consignment: Consignment) -> Result<Held, Fault> {
        if self.metadata().topic(HOLDING_TOPIC).is_none() {
            let settings = HOLDING_TOPIC_SETTINGS.map(|(key, value)| (key.into(), value.into()));
            let topic = NewTopic {
                name: HOLDING_TOPIC.to_owned(),
                partitions: Some(self.settings().holding_topic_num_partitions as i32),
                overrides: settings.into(),
                internal: true,
                ..NewTopic::default()
            };
            self.create_unless_known(topic).await?;
        }
        let metadata = self.metadata();
        let topic = metadata.topic(HOLDING_TOPIC).ok_or(PartitionError::NotLeader)?;
        let PartitionKey { topic: TopicId(id), index } = consignment.destination;
        let index = (id.wrapping_add(index as u128) % topic.partition_count() as u128) as i32;
        let partition = PartitionKey { topic: topic.id(), index };
        Ok(Held { partition, offset: self.consign_to(partition, consignment).await? })
    }
}
