//! Counts connections that one shard lets in and any shard may end.

use std::collections::BTreeMap;
use std::sync::Arc;

const MIN_SWEPT: usize = 64;

/// Each connection holds a reference to its key's value, and the references are the count. So
/// ending a connection takes no lock and no message.
pub struct Tally<K, V> {
    entries: BTreeMap<K, Arc<V>>,
    sweep_at: usize,
}

impl<K, V> Default for Tally<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), sweep_at: MIN_SWEPT }
    }
}

impl<K: Ord, V: Default> Tally<K, V> {
    /// One more for `key`, unless it has `limit`. A value that nobody holds is forgotten in time,
    /// unless it still `matters`.
    pub fn take(
        &mut self,
        key: K,
        limit: Option<u64>,
        matters: impl Fn(&V) -> bool,
    ) -> Option<Arc<V>> {
        if self.entries.len() >= self.sweep_at {
            self.entries.retain(|_, value| Arc::strong_count(value) > 1 || matters(value));
            self.sweep_at = MIN_SWEPT.max(2 * self.entries.len());
        }
        let value = self.entries.entry(key).or_default();
        let held = Arc::strong_count(value) as u64 - 1;
        limit.is_none_or(|limit| held < limit).then(|| value.clone())
    }
}
