//! Storing what queues have settled, and reading it back.

use ringmq_log::format::archive::Versioned;
use ringmq_record::{ReplicaId, Term};

use super::Store;
use crate::{AppendError, Completion, Progress, Settlement};

impl Store {
    /// Queues a settlement, if the replica leads in `term`. It completes once that and all before
    /// it are committed.
    pub fn settle(
        &self,
        id: ReplicaId,
        term: Term,
        settlement: Option<&Settlement>,
    ) -> Result<Completion, AppendError> {
        let payload = settlement.map(|it| it.to_stored().into());
        self.drive(id, |replica, cx| replica.settle(term, payload, cx))
            .ok_or(AppendError::UnknownReplica)?
    }

    /// Looks at each of a replica's subscriptions, as far as its settlements are committed.
    pub fn subscriptions<T>(
        &self,
        id: ReplicaId,
        mut look: impl FnMut(&str, &Progress) -> Option<T>,
    ) -> Vec<T> {
        let found = self.with(id, |replica| {
            let all = replica.state.applied.subscriptions.0.iter();
            all.filter_map(|(key, progress)| look(key, progress)).collect()
        });
        found.unwrap_or_default()
    }
}
