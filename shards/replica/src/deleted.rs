//! Deleted replicas that a checkpoint must still name. Replay would take the entries that one left
//! in later segments for a replica whose earlier entries are lost.

use ringmq_log::Ticket;
use ringmq_log::format::{FileNumber, ReplicaState};
use ringmq_record::ReplicaId;

/// Where a replica's last entry is at the latest.
enum Bound {
    Queued(Ticket),
    Segment(FileNumber),
}

/// Each stays for as long as a segment is unsealed.
#[derive(Default)]
pub(crate) struct Deleted {
    replicas: Vec<(ReplicaId, Bound)>,
    /// Of the last entry that is known to be durable.
    last_segment: FileNumber,
}

impl Deleted {
    /// Whether a checkpoint's state says that its replica is deleted.
    pub fn is_marker(state: &[u8]) -> bool {
        state.is_empty()
    }

    pub fn add(&mut self, id: ReplicaId, last: Ticket) {
        self.replicas.push((id, Bound::Queued(last)));
    }

    pub fn note_written(&mut self, segment: FileNumber) {
        self.last_segment = segment;
    }

    /// What the checkpoint of `closed` says of them. All up to `durable` must have been noted.
    pub fn states(&mut self, closed: FileNumber, durable: Ticket) -> Vec<ReplicaState> {
        let mut states = Vec::with_capacity(self.replicas.len());
        self.replicas.retain_mut(|(id, bound)| {
            if matches!(bound, Bound::Queued(last) if *last <= durable) {
                *bound = Bound::Segment(self.last_segment);
            }
            let is_past = matches!(bound, Bound::Segment(last) if *last <= closed);
            states.push((*id, (!is_past).then(Vec::new)));
            !is_past
        });
        states
    }
}
