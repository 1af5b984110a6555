//! How the memory budget is divided. `docs/limits.md` gives the same shares to operators.

use super::Settings;
use super::units::{GIB, KIB, MIB};

/// The program itself, its threads' stacks, rings and the HTTP listener.
const BASE_BYTES: usize = 16 * MIB;
/// With less, a shard could not take a request of the default `message.max.bytes`.
const MIN_SHARD_BYTES: usize = 24 * MIB;

/// A connection's receive buffer and task.
const CONNECTION_BYTES: usize = 10 * KIB;
/// The same with the state of TLS, and a record that has not arrived whole.
const TLS_CONNECTION_BYTES: usize = 36 * KIB;
/// A partition's replica, Raft group, metadata and part of a checkpoint.
const PARTITION_BYTES: usize = 4 * KIB;
/// This much of the memory above 1 GiB is for partitions alone, so that 1.5 GiB holds 100,000.
const MORE_PARTITION_BYTES: usize = 320 * MIB;
/// One producer in one partition, with the slack of a hash table and its part of a checkpoint.
const PRODUCER_BYTES: usize = 512;

/// What one shard may use, in bytes unless it is a count.
#[derive(Clone, Copy, Debug)]
pub struct ShardBudget {
    /// The buffer pool. It holds the next two, and the logs' caches and writes.
    pub pool: usize,
    /// Requests too large for a connection's own buffer, until they are answered.
    pub large_requests: usize,
    /// Responses, until they are sent.
    pub responses: usize,
    /// Wide buffers for TLS, also from the pool.
    pub tls: usize,
    /// Small requests, and the decoded form of all.
    pub requests: usize,
    /// Fetches that wait for records.
    pub waiting_fetches: usize,
    /// Fetch sessions, each with the fetch that it may have waiting.
    pub fetch_sessions: usize,
    /// One decompression that takes long enough to be paused.
    pub decoder: usize,
    /// Consumer groups: their members, assignments and offsets.
    pub groups: usize,
    /// What the leaders of delayed and half messages size their tables by.
    pub holding: usize,
    /// Transactional ids, and the partitions in their transactions.
    pub transactions: usize,
    /// Queues: their leases, and the messages on their way to consumers.
    pub queues: usize,
    /// What connections have of their own.
    pub connection_bytes: usize,
    pub partitions: usize,
    pub producers: usize,
}

impl ShardBudget {
    /// The most shards that `memory` is enough for.
    pub fn max_shards(memory: usize) -> usize {
        memory.saturating_sub(BASE_BYTES) / MIN_SHARD_BYTES
    }

    /// The least memory that is enough for `shards`.
    pub fn min_memory(shards: usize) -> usize {
        BASE_BYTES + shards * MIN_SHARD_BYTES
    }

    /// The shares leave 3% for the indexes of unsealed segments, which the log sizes by its pool.
    pub fn new(memory: usize, shards: usize) -> Self {
        let for_partitions = memory.saturating_sub(GIB).min(MORE_PARTITION_BYTES);
        let percent = (memory - BASE_BYTES - for_partitions) / shards / 100;
        let pool = 50 * percent;
        Self {
            pool,
            large_requests: pool / 5,
            responses: pool / 7,
            tls: pool / 16,
            requests: 5 * percent,
            waiting_fetches: 3 * percent,
            fetch_sessions: 2 * percent,
            decoder: (6 * percent).max(10 * MIB),
            groups: 5 * percent,
            holding: 6 * percent,
            transactions: percent,
            queues: 6 * percent,
            connection_bytes: 10 * percent,
            partitions: (12 * percent + for_partitions / shards) / PARTITION_BYTES,
            producers: 3 * percent / PRODUCER_BYTES,
        }
    }

    pub fn max_connections(&self, settings: &Settings) -> usize {
        let each =
            if settings.has_tls_on_shards() { TLS_CONNECTION_BYTES } else { CONNECTION_BYTES };
        self.connection_bytes / each
    }

    pub fn max_request_bytes(&self, settings: &Settings) -> usize {
        settings.socket_request_max_bytes.min(self.large_requests / 2)
    }

    pub fn max_fetch_bytes(&self, settings: &Settings) -> usize {
        settings.fetch_max_bytes.min(self.responses / 4)
    }
}
