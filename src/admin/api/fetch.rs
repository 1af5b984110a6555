//! Reading records by partition and offset, and waiting for them.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use ringmq_record::{BatchError, Inflated, Offset};

use super::page::{PAGE_BYTES, Page};
use super::{all_of, choose, count_within, find_topic};
use crate::admin::error::{ApiError, Code};
use crate::admin::model::{self, MAX_RECORDS, Position};
use crate::admin::request::{Answer, Reply, Request, Service};
use crate::broker::{Broker, Fetch, Fetched, PartitionFetch, Target};

const MAX_WAIT: Duration = Duration::from_secs(10);

/// What a waiting fetch holds for each partition, on its shard and on the owner's.
const WAITING_BYTES_PER_PARTITION: usize = 160;

pub async fn fetch(mut request: Request) -> Answer {
    let model::Fetch { mut positions, max_records, wait_ms } = request.parse()?;
    let max_records = count_within("max_records", max_records.unwrap_or(MAX_RECORDS), MAX_RECORDS)?;
    let (service, name) = (request.service.clone(), std::mem::take(&mut request.name));
    // A long wait must not hold memory that producers need.
    drop(request);

    let metadata = service.gateway.metadata().await?;
    let topic = find_topic(&metadata, &name)?;
    let listed: Vec<_> = positions.iter().map(|position| position.partition).collect();
    let chosen = choose(topic, Some(&listed))?;
    let reader = Reader { service, chosen };
    let partitions = topic.partition_count();
    drop(metadata);

    let mut page = Page::new(max_records);
    if !reader.read(&mut positions, &mut page).await? && wait_ms > 0 {
        reader.wait(&positions, Duration::from_millis(wait_ms).min(MAX_WAIT)).await?;
        reader.read(&mut positions, &mut page).await?;
    }
    Ok(Reply::ok(&model::Fetched { records: page.records, positions, partitions }))
}

struct Reader {
    service: Arc<Service>,
    chosen: Vec<(i32, Target)>,
}

impl Reader {
    fn plan(&self, positions: &[Position], max_bytes: usize, max_wait: Duration) -> Fetch {
        let plan = |(&(_, target), position): (&(i32, Target), &Position)| {
            Ok(PartitionFetch { target, from: Offset(position.offset), max_bytes })
        };
        let partitions = self.chosen.iter().zip(positions).map(plan).collect();
        Fetch { partitions, min_bytes: 1, max_bytes, max_wait }
    }

    /// Waiting is apart from reading, so that fetches that wake together still read in turns.
    async fn wait(&self, positions: &[Position], limit: Duration) -> Result<(), ApiError> {
        let (place, fetch) = (self.service.memory.wait()?, self.plan(positions, 0, limit));
        let wait = async move |broker: Broker| {
            let cost = fetch.partitions.len() * WAITING_BYTES_PER_PARTITION;
            let room = broker.memory().waiting_fetches.try_acquire(cost);
            let room = room.ok_or_else(|| ApiError::busy("too many fetches are waiting"))?;
            drop((broker.fetch(&fetch, pending()).await, room, place));
            Ok(())
        };
        self.service.gateway.call(wait).await?
    }

    /// Moves `positions` past what it puts on the page, and tells whether any moved.
    async fn read(&self, positions: &mut [Position], page: &mut Page) -> Result<bool, ApiError> {
        let turn = self.service.memory.read().await;
        let fetch = self.plan(positions, PAGE_BYTES, Duration::ZERO);
        let read = async move |broker: Broker| (broker.fetch(&fetch, pending()).await.0, turn);
        let (outcomes, _turn) = self.service.gateway.call(read).await?;
        let mut has_moved = false;
        for (position, fetched) in positions.iter_mut().zip(all_of(&self.chosen, outcomes)?) {
            let from = position.offset;
            match self.decode(&fetched, position, page) {
                Ok(()) => has_moved |= position.offset != from,
                // The records before a bad batch are given, and the next fetch tells of it.
                Err(_) if !page.records.is_empty() => return Ok(true),
                Err(error) => {
                    let message = format!("cannot read offset {}: {error}", position.offset);
                    let error = ApiError::new(Code::Unreadable, message);
                    return Err(error.in_partition(position.partition));
                }
            }
        }
        Ok(has_moved)
    }

    fn decode(
        &self,
        fetched: &Fetched,
        position: &mut Position,
        page: &mut Page,
    ) -> Result<(), BatchError> {
        for part in &fetched.batches.parts {
            for batch in ringmq_record::split(part) {
                if page.is_full() {
                    return Ok(());
                }
                let batch = batch?;
                if !batch.is_control() {
                    let limit = self.service.memory.decoded_bytes;
                    page.fill(&Inflated::new(&part.slice_ref(batch.bytes()), limit)?, position)?;
                }
            }
        }
        if !page.is_full() {
            position.offset = position.offset.max(fetched.batches.next.0);
        }
        Ok(())
    }
}
