//! Rebuilding replicas from what a log holds.

use ringmq_log::format::Body;
use ringmq_log::{Recovery, StorageError};
use ringmq_record::ReplicaId;
use rustc_hash::FxHashMap;

use crate::StateMachine;
use crate::replica::Replica;

/// Rebuilds every replica's state from the checkpoint and the unsealed segments.
pub(crate) async fn replay(
    recovery: &mut Recovery,
    machines: Vec<(ReplicaId, Box<dyn StateMachine>)>,
) -> Result<FxHashMap<ReplicaId, Box<Replica>>, StorageError> {
    let log = recovery.log().clone();
    let undecodable =
        |id, error| StorageError::damaged(log.directory(), format!("replica {id}: {error}"));
    let mut replicas = FxHashMap::<ReplicaId, Box<Replica>>::default();
    for (id, machine) in machines {
        replicas.entry(id).or_default().state.machine = Some(machine);
    }
    for (id, state) in recovery.checkpoint().await? {
        replicas
            .entry(id)
            .or_default()
            .state
            .restore(&state)
            .map_err(|error| undecodable(id, error))?;
    }
    while let Some(entries) = recovery.next_segment().await? {
        for entry in entries {
            let id = entry.header.replica;
            let replica = replicas.entry(id).or_default();
            replica.changed = true;
            // The only voter's durable entries are on a majority, and no other leader can follow.
            let applied = replica.state.apply(&entry.header, entry.command.as_deref());
            applied.map_err(|error| undecodable(id, error))?;
            if let Body::Batch(batch) = entry.header.body {
                log.publish(id, batch.extent, entry.location);
            }
        }
    }
    for (&id, replica) in &mut replicas {
        if let Some(start) = log.stored_start(id) {
            replica.state.trim(start);
        }
    }
    Ok(replicas)
}

/// Brings `machines` up to date from a log that is only looked at.
pub async fn replay_into(
    recovery: &mut Recovery,
    machines: Vec<(ReplicaId, Box<dyn StateMachine>)>,
) -> Result<(), StorageError> {
    replay(recovery, machines).await.map(drop)
}
