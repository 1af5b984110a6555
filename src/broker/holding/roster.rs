//! One shard's keepers, and the memory that they share.

use std::cell::OnceCell;
use std::rc::Rc;

use ringmq_io::sync::Budget;
use ringmq_record::Timestamp;

use super::keeper::Keeper;
use super::{Holdings, Inquirer, absent};
use crate::broker::remote::{Fault, PartitionKey};
use crate::broker::roster::Roster;
use crate::broker::{Broker, PartitionError};
use crate::cluster::{HOLDING_TOPIC, Metadata};

/// One shard's part in holding messages.
pub struct Holding {
    pub(super) roster: Roster<Keeper>,
    pub(super) inquirer: OnceCell<Box<Inquirer>>,
    /// For the records taken out of producers' batches.
    pub(super) intake: Budget,
    pub(super) shipments: Budget,
    /// Destinations that do not answer must not take the memory of those that do.
    pub(super) failing_shipments: Budget,
}

impl Holding {
    pub fn new(bytes: usize) -> Self {
        let (roster, inquirer) = Default::default();
        let [intake, shipments, failing_shipments] = [2, 4, 16].map(|it| Budget::new(bytes / it));
        Self { roster, inquirer, intake, shipments, failing_shipments }
    }

    /// What this shard's keepers hold.
    pub fn count(&self, now: Timestamp) -> Holdings {
        let mut all = Holdings::default();
        self.roster.officers().iter().for_each(|it| all.add(it.count(now)));
        all
    }

    pub fn leadership_changed(&self) {
        self.roster.leadership_changed();
    }
}

impl Broker {
    /// Call it when this shard's metadata has replaced `old`.
    pub(in crate::broker) fn update_holding(&self, old: &Metadata) {
        self.update_roster::<Keeper>(old);
    }

    /// Runs `work` on the shard that leads a holding partition, once that is loaded.
    pub(in crate::broker) async fn with_keeper<T: Send + 'static>(
        &self,
        partition: PartitionKey,
        work: impl AsyncFnOnce(Rc<Keeper>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let metadata = self.metadata();
        let topic = metadata.topic_by_id(partition.topic).ok_or(PartitionError::NotLeader)?;
        if topic.name() != HOLDING_TOPIC {
            return Err(absent());
        }
        self.with_officer(partition.index, work).await?
    }
}
