//! How the settings and the machine become shards, logs and limits.

use std::sync::{Arc, OnceLock};

use ringmq_io::ring;
use ringmq_log::{Directories, LogConfig, MAX_OPEN_FILES};
use ringmq_record::LogId;
use ringmq_replica::{ReplicationConfig, StoreConfig};
use rustix::process::{Resource, getrlimit};

use super::StartError;
use super::disks::Disks;
use crate::config::{Settings, ShardBudget, ZeroCopy, show_cores, show_size};
use crate::net::tls::Certificates;
use crate::net::{ConnectionLimits, ShardId};

/// Descriptors for the HTTP listener's connections, and for each shard's rings.
const OTHER_DESCRIPTORS: usize = 96;
const DESCRIPTORS_PER_SHARD: usize = 8;

pub(super) struct Plan {
    pub settings: Arc<Settings>,
    /// The core of each shard.
    pub cores: Vec<usize>,
    /// The logs that were there at the start, by id.
    pub found_logs: Vec<Directories>,
    /// All logs, once those have been opened. At least one a shard; with fewer shards than before,
    /// or than directories, some own several.
    pub logs: OnceLock<Vec<Directories>>,
    most_logs: usize,
    pub budget: ShardBudget,
    pub register_buffers: bool,
    pub connections: ConnectionLimits,
    pub certificates: Arc<Certificates>,
}

impl Plan {
    pub fn new(
        settings: Settings,
        certificates: Arc<Certificates>,
        disks: &Disks,
    ) -> Result<Self, StartError> {
        let memory = settings.memory_budget();
        let cores = place_shards(&settings, memory)?;
        let shards = cores.len();
        let logs = disks.most_logs(shards);
        let budget = ShardBudget::new(memory, shards);
        let register_buffers = ring::prepare_process(budget.pool * shards);

        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let needed = own_descriptors(shards, logs);
        let spare = limit.checked_sub(needed).filter(|&spare| spare >= shards as u64);
        let spare = spare.ok_or(StartError::TooFewDescriptors { limit, needed })? as usize;
        let count = match settings.max_connections {
            Some(count) => (count as usize).div_ceil(shards),
            // Clients must leave some descriptors for the links to other nodes.
            None => budget.max_connections(&settings).min((spare - spare / 8) / shards).max(1),
        };
        let connections = ConnectionLimits {
            count,
            idle: settings.connections_max_idle,
            stall: settings.connections_max_stall,
            zero_copy: match settings.zero_copy {
                ZeroCopy::Auto => ring::ZeroCopy::Auto,
                ZeroCopy::Always => ring::ZeroCopy::Always,
                ZeroCopy::Never => ring::ZeroCopy::Never,
            },
        };
        tracing::info!(
            "starting {shards} shards in {} of memory, for up to {} partitions, {} connections \
             and requests of {} KiB",
            show_size(memory),
            budget.partitions * shards,
            count * shards,
            budget.max_request_bytes(&settings) >> 10,
        );
        Ok(Self {
            settings: Arc::new(settings),
            cores,
            found_logs: disks.found_logs()?,
            logs: OnceLock::new(),
            most_logs: logs,
            budget,
            register_buffers,
            connections,
            certificates,
        })
    }

    pub fn logs_of<'a>(
        &self,
        shard: ShardId,
        all: &'a [Directories],
    ) -> impl Iterator<Item = (LogId, &'a Directories)> + use<'a> {
        (0..).map(LogId).zip(all).skip(shard.0).step_by(self.cores.len())
    }

    /// A shard's logs divide its memory equally.
    pub fn store_config(&self, shard: ShardId) -> StoreConfig {
        let logs = (shard.0..self.most_logs).step_by(self.cores.len()).count();
        store_config(&self.settings, self.budget, logs)
    }
}

/// For each of the `logs` of a shard with this `budget`.
pub fn store_config(settings: &Settings, budget: ShardBudget, logs: usize) -> StoreConfig {
    let pool_bytes = budget.pool / logs;
    StoreConfig {
        log: LogConfig {
            linger: settings.flush_linger,
            ..LogConfig::new(settings.log_segment_bytes, settings.flush_async_interval, pool_bytes)
        },
        replication: ReplicationConfig {
            peer_timeout: settings.peer_timeout,
            max_lag: settings.replica_lag_time_max,
            rebalance_after: settings
                .auto_leader_rebalance_enable
                .then_some(settings.leader_rebalance_delay),
            announces_commits: settings.broker_rack.is_some(),
            ..ReplicationConfig::new(pool_bytes)
        },
        producer_expiry: settings.producer_id_expiration,
        max_producers: budget.producers / logs,
    }
}

/// The most that a node opens besides its connections.
pub(super) fn own_descriptors(shards: usize, logs: usize) -> u64 {
    (OTHER_DESCRIPTORS + shards * DESCRIPTORS_PER_SHARD + logs * MAX_OPEN_FILES) as u64
}

pub(super) fn place_shards(settings: &Settings, memory: usize) -> Result<Vec<usize>, StartError> {
    let allowed = ring::allowed_cores().map_err(StartError::Process)?;
    let cores = settings.cores.as_ref().unwrap_or(&allowed);
    if let Some(&core) = cores.iter().find(|core| !allowed.contains(core)) {
        return Err(StartError::NoSuchCore { core, allowed: show_cores(&allowed) });
    }
    let mut shards = settings.shards.map_or(cores.len(), |shards| shards as usize);
    let affordable = ShardBudget::max_shards(memory);
    if shards > affordable {
        let (memory, needed) = (show_size(memory), show_size(ShardBudget::min_memory(shards)));
        if settings.shards.is_some() || settings.cores.is_some() {
            return Err(StartError::TooLittleMemory { memory, shards, needed });
        }
        tracing::warn!(
            "{memory} is enough for {affordable} of the {shards} cores; all need --memory {needed}"
        );
        shards = affordable;
    }
    Ok(cores.iter().copied().cycle().take(shards).collect())
}
