//! What the monitor reads of one shard's groups.

use std::sync::Arc;

use ringmq_record::Offset;

use super::{Coordinator, GroupSummary};
use crate::broker::remote::PartitionKey;

impl Coordinator {
    pub fn used_bytes(&self) -> usize {
        let budget = &self.table.borrow().budget;
        budget.capacity() - budget.available()
    }

    pub fn summaries(&self) -> Vec<GroupSummary> {
        self.table.borrow().summaries()
    }

    /// A group's committed offsets, unless it is half loaded and they may be old ones.
    pub fn cursors(&self, group: &Arc<str>) -> Vec<(PartitionKey, Offset)> {
        let table = self.table.borrow();
        if table.groups.get(group).is_none_or(|entry| table.replaying == Some(entry.partition)) {
            return Vec::new();
        }
        let commits = table.commits.of(group).filter(|(_, commit)| commit.offset >= Offset(0));
        commits.map(|(source, commit)| (source.into(), commit.offset)).collect()
    }
}
