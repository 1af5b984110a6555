//! What a node would ask of the machine, for checking it without starting one.

use ringmq_io::ring;

use super::StartError;
use super::listeners::Listeners;
use super::plan::{own_descriptors, place_shards};
use crate::config::{Settings, ShardBudget};

pub struct Needs {
    pub shards: usize,
    /// Cores that it would use if it had more memory.
    pub idle_cores: usize,
    /// To register its buffers.
    pub locked_bytes: usize,
    /// For everything but connections.
    pub descriptors: u64,
    pub connections: u64,
}

impl Needs {
    pub fn of(settings: &Settings, stored_logs: usize) -> Result<Self, StartError> {
        let memory = settings.memory_budget();
        let shards = place_shards(settings, memory)?.len();
        let budget = ShardBudget::new(memory, shards);
        let wanted = match (&settings.cores, settings.shards) {
            (None, None) => ring::allowed_cores().map_err(StartError::Process)?.len(),
            _ => shards,
        };
        let logs = shards.max(stored_logs).max(settings.data_dirs().count());
        let affordable = (budget.max_connections(settings) * shards) as u64;
        Ok(Self {
            shards,
            idle_cores: wanted - shards,
            locked_bytes: budget.pool * shards,
            descriptors: own_descriptors(shards, logs),
            connections: settings.max_connections.map_or(affordable, u64::from),
        })
    }
}

/// Binds the node's ports, and lets go of them.
pub fn try_listening(settings: &Settings) -> Result<(), StartError> {
    Listeners::bind(settings).map(drop)
}
