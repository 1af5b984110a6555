//! Reading records by partition and offset, and waiting for them.

use std::sync::Arc;
use std::time::Duration;

use ringmq_record::{BatchError, Inflated, Offset};

use super::page::{PAGE_BYTES, Page};
use super::{all_of, choose, count_within, find_topic};
use crate::admin::error::{ApiError, Code};
use crate::admin::model::{self, MAX_RECORDS, Position};
use crate::admin::request::{Answer, Reply, Request, Service};
use crate::broker::Broker;
use crate::broker::access::{Operation, Resource};
use crate::broker::filter::Filter;
use crate::broker::monitor::Volume;
use crate::broker::remote::{PartitionKey, Portion};

pub async fn fetch(mut request: Request) -> Answer {
    let model::Fetch { mut positions, max_records, wait_ms, filter } = request.parse()?;
    let filter = filter.as_deref().map(Filter::strict_sql).transpose();
    let filter = filter.map_err(ApiError::invalid)?;
    let max_records = count_within("max_records", max_records.unwrap_or(MAX_RECORDS), MAX_RECORDS)?;
    let (service, name) = (request.service.clone(), std::mem::take(&mut request.name));
    let mut caller = request.caller.clone();
    // A long wait must not hold memory that producers need.
    drop(request);

    let metadata = service.gateway.metadata_with(&name).await?;
    let topic = find_topic(&metadata, &name)?;
    let listed: Vec<_> = positions.iter().map(|position| position.partition).collect();
    let chosen = choose(topic, Some(&listed))?;
    let reader = Reader { service, chosen };
    let (id, partitions) = (topic.id(), topic.partition_count());
    drop(metadata);

    let mut page = Page::new(max_records).filtered(filter);
    if !reader.read(&mut positions, &mut page).await? && wait_ms > 0 {
        reader.wait(&positions, Duration::from_millis(wait_ms)).await?;
        reader.service.refresh(&mut caller).await?;
        caller.require(Operation::Read, Resource::Topic(&name))?;
        reader.read(&mut positions, &mut page).await?;
    }
    let messages = page.records.len() as u64;
    let reply = Reply::ok(&model::Fetched { records: page.records, positions, partitions });
    if messages > 0 {
        let sent = Volume { messages, bytes: reply.body.len() as u64 };
        reader.service.gateway.call(async move |broker| broker.count_sent(id, sent)).await.ok();
    }
    Ok(reply)
}

struct Reader {
    service: Arc<Service>,
    chosen: Vec<PartitionKey>,
}

impl Reader {
    fn cursors(&self, positions: &[Position]) -> Vec<(PartitionKey, Offset)> {
        self.chosen.iter().zip(positions).map(|(key, at)| (*key, Offset(at.offset))).collect()
    }

    /// Waiting is apart from reading, so that fetches that wake together still read in turns.
    async fn wait(&self, positions: &[Position], limit: Duration) -> Result<(), ApiError> {
        let (place, cursors) = (self.service.memory.wait()?, self.cursors(positions));
        let wait =
            async move |broker: Broker| (broker.watch_anywhere(&cursors, limit).await, place);
        self.service.gateway.call(wait).await?.0.map_err(|fault| ApiError::busy(&fault.message))
    }

    /// Moves `positions` past what it puts on the page, and tells whether any moved.
    async fn read(&self, positions: &mut [Position], page: &mut Page) -> Result<bool, ApiError> {
        let cursors = self.cursors(positions);
        let read = async move |broker: Broker| broker.read_anywhere(&cursors, PAGE_BYTES).await;
        let (outcomes, _turn) = self.service.read(read).await?;
        let mut has_moved = false;
        for (position, portion) in positions.iter_mut().zip(all_of(&self.chosen, outcomes)?) {
            let from = position.offset;
            match self.decode(&portion, position, page) {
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
        portion: &Portion,
        position: &mut Position,
        page: &mut Page,
    ) -> Result<(), BatchError> {
        for part in portion.parts() {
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
            position.offset = position.offset.max(portion.next.0);
        }
        Ok(())
    }
}
