//! Rebuilding replicas from what a log holds.

use std::collections::BTreeSet;

use ringmq_log::format::Newer;
use ringmq_log::format::archive::Undecodable;
use ringmq_log::{Location, Recovery, ScannedEntry, StorageError, Ticket};
use ringmq_record::ReplicaId;
use rustc_hash::FxHashMap;

use crate::Machines;
use crate::deleted::Deleted;
use crate::replica::Replica;

pub(crate) type Replicas = FxHashMap<ReplicaId, Box<Replica>>;

/// Rebuilds every replica's state from the checkpoint and the unsealed segments.
pub(crate) async fn replay(
    recovery: &mut Recovery,
    machines: &Machines,
) -> Result<(Replicas, Deleted), StorageError> {
    let log = recovery.log().clone();
    let too_new = |newer| StorageError::too_new(log.directory(), newer);
    let undecodable = |id, error| match error {
        Undecodable::Newer(newer) => too_new(newer),
        error => StorageError::damaged(log.directory(), format!("replica {id}: {error}")),
    };
    let (mut replicas, mut gone, mut deleted) =
        (Replicas::default(), BTreeSet::new(), Deleted::default());
    for (id, checkpoint) in recovery.checkpoint().await? {
        if Deleted::is_marker(&checkpoint) {
            gone.insert(id);
            continue;
        }
        let mut replica = Replica::new(id, machines(id));
        replica.restore(&checkpoint, &log).map_err(|error| undecodable(id, error))?;
        replicas.insert(id, replica);
    }
    while let Some(entries) = recovery.next_segment().await? {
        for entry in entries {
            check_version(&entry).map_err(too_new)?;
            let id = entry.header.replica;
            deleted.note_written(entry.location.segment);
            if gone.contains(&id) {
                continue;
            }
            let replica = replicas.entry(id).or_insert_with(|| Replica::new(id, machines(id)));
            let replayed = replica.replay(entry.header, entry.location, entry.command, &log);
            replayed.map_err(|error| undecodable(id, error))?;
        }
    }
    for (&id, replica) in &mut replicas {
        replica.commit_if_alone(&log).map_err(|error| undecodable(id, error))?;
        if let Some(start) = log.stored_start(id) {
            replica.state.trim(start);
        }
        if replica.state.lost_entries {
            recovery.doubt();
        }
    }
    gone.into_iter().for_each(|id| deleted.add(id, Ticket::default()));
    Ok((replicas, deleted))
}

/// Also for an entry that is not applied yet: once the node runs, it is too late to refuse it.
fn check_version(entry: &ScannedEntry) -> Result<(), Newer> {
    let Some(&[version, ..]) = entry.command.as_deref() else { return Ok(()) };
    let (body, Location { segment, position, .. }) = (entry.header.body, entry.location);
    let what = format_args!("the {body:?} entry at position {position} of segment {segment}");
    Newer::check(what, version.into())
}

/// Brings the state machines up to date from a log that is only looked at.
pub async fn replay_into(recovery: &mut Recovery, machines: &Machines) -> Result<(), StorageError> {
    replay(recovery, machines).await.map(drop)
}
