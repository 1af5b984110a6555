//! What a partition's leader does for transactions, and says of its producers.

use ringmq_record::{Marker, ProducerLife, ReplicaId, TransactionNumber};

use super::{PATIENCE, Store};
use crate::{ActiveProducer, AppendError, Completion};

impl Store {
    /// The transaction that a producer has open here, batches in flight included.
    pub fn open_transaction(
        &self,
        id: ReplicaId,
        producer: ProducerLife,
    ) -> Result<Option<TransactionNumber>, AppendError> {
        let open = self.with(id, |replica| match replica.leads() {
            true => replica.state.producers.open_transaction(producer),
            false => Err(AppendError::NotLeader),
        });
        open.ok_or(AppendError::UnknownReplica)?
    }

    /// Appends a marker, unless that transaction has one here. Either way it completes once the
    /// marker is as safe as `acks=all` makes a batch.
    pub fn end_transaction(
        &self,
        id: ReplicaId,
        marker: Marker,
    ) -> Result<Completion, AppendError> {
        let has_room = self.has_room_for_producers();
        self.drive(id, |replica, cx| replica.end_transaction(marker, has_room, cx))
            .ok_or(AppendError::UnknownReplica)?
    }

    /// A master commits alone. This completes once promoting its slave would lose nothing so far.
    pub fn reach_slave(&self, id: ReplicaId) -> Completion {
        let reached = self.drive(id, |replica, cx| replica.reach_slave(PATIENCE, cx));
        reached.unwrap_or(Completion::failed(AppendError::UnknownReplica))
    }

    /// The clients' producers that a replica remembers, by their ids.
    pub fn producers(&self, id: ReplicaId) -> Vec<ActiveProducer> {
        self.with(id, |replica| replica.state.producers.active()).unwrap_or_default()
    }
}
