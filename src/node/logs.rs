//! A shard opens its logs in three steps, and waits for all other shards after each.

use std::collections::BTreeMap;
use std::sync::mpsc::SyncSender;

use ringmq_io::{Core, Inbox, Io};
use ringmq_log::StorageError;
use ringmq_record::LogId;
use ringmq_replica::{Recovered, Store};

use super::disks::Opened;
use super::plan::Plan;
use super::shard::Order;
use super::{Event, StartError};
use crate::broker::ServiceError;
use crate::cluster::{EntryError, Seats, is_seat};
use crate::net::ShardId;

type Found = Vec<(LogId, Result<Recovered, StorageError>)>;

/// Reports on the first two steps. The caller reports on the last, or on the one that fails.
pub(super) async fn open(
    core: &Core,
    plan: &Plan,
    shard: ShardId,
    seats: &Seats,
    orders: &Inbox<Order>,
    events: &SyncSender<Event>,
) -> Result<Vec<Store>, StartError> {
    let found = read_found(core.io(), plan, shard, seats).await?;
    drop(events.try_send(Event::Report(Ok(()))));
    assert_eq!(orders.receive(core).await, Order::OpenFound);
    let (stores, opened) = open_found(found, seats).await;
    drop(events.try_send(Event::Opened(opened)));
    assert_eq!(orders.receive(core).await, Order::OpenTheRest);
    open_the_rest(core.io(), plan, shard, seats, stores).await
}

/// Changes nothing on disk, and fails only for what a later release has written.
async fn read_found(
    io: &Io,
    plan: &Plan,
    shard: ShardId,
    seats: &Seats,
) -> Result<Found, StartError> {
    let (mut found, config) = (Vec::new(), plan.store_config(shard));
    for (log, directories) in plan.logs_of(shard, &plan.found_logs) {
        match Recovered::read(io, directories.clone(), config, seats.machines()).await {
            Err(error) if error.is_too_new() => return Err(error.into()),
            outcome => found.push((log, outcome)),
        }
    }
    seats.check_version().map_err(|error| ServiceError::from(EntryError::from(error)))?;
    Ok(found)
}

async fn open_found(found: Found, seats: &Seats) -> (BTreeMap<LogId, Store>, Opened) {
    let (mut stores, mut opened) = (BTreeMap::new(), Opened::default());
    for (log, recovered) in found {
        match async { recovered?.start().await }.await {
            Ok(store) => drop(stores.insert(log, store)),
            Err(error) => opened.failures.push((log, error)),
        }
    }
    opened.has_owner = stores.values().any(|store| store.log().identity().owner.is_some());
    for seat in stores.values().flat_map(Store::replicas).filter(|id| is_seat(*id)) {
        let metadata = seats.metadata(seat);
        opened.seats.extend((!metadata.nodes().is_empty()).then(|| (seat, !metadata.is_alone())));
    }
    (stores, opened)
}

async fn open_the_rest(
    io: &Io,
    plan: &Plan,
    shard: ShardId,
    seats: &Seats,
    mut found: BTreeMap<LogId, Store>,
) -> Result<Vec<Store>, StartError> {
    let (logs, mut stores) = (plan.logs.get().expect("the order says so"), Vec::new());
    for (log, directories) in plan.logs_of(shard, logs) {
        stores.push(match found.remove(&log) {
            Some(store) => store,
            None => {
                Store::open(io, directories.clone(), plan.store_config(shard), seats.machines())
                    .await?
            }
        });
    }
    Ok(stores)
}
