//! Finding offsets, and deleting the records before them.

use ringmq_record::{Offset, Timestamp};

use super::{all_of, choose, find_topic};
use crate::admin::error::{ApiError, Code};
use crate::admin::model::{self, DeleteRecords, FindOffsets, FoundOffset, Point};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::remote::PartitionKey;
use crate::broker::{Broker, Position};

pub async fn find(mut request: Request) -> Answer {
    let FindOffsets { at, partitions } = request.parse()?;
    let gateway = &request.service.gateway;
    let metadata = gateway.metadata_with(&request.name).await?;
    let chosen = choose(find_topic(&metadata, &request.name)?, partitions.as_deref())?;
    let found = gateway.call(async move |broker| resolve(&broker, &chosen, at).await).await??;
    Ok(Reply::ok(&found))
}

pub async fn delete_records(mut request: Request) -> Answer {
    let DeleteRecords { before, partitions } = request.parse()?;
    let gateway = &request.service.gateway;
    let metadata = gateway.metadata_with(&request.name).await?;
    let topic = find_topic(&metadata, &request.name)?;
    metadata.check_not_owned(topic.id())?;
    if topic.is_internal() || !topic.settings.cleanup_policy.delete {
        let message = "records can be deleted only where cleanup.policy includes delete";
        return Err(ApiError::new(Code::NotAllowed, message));
    }
    let chosen = choose(topic, partitions.as_deref())?;
    let delete = async move |broker: Broker| {
        let found = resolve(&broker, &chosen, before).await?;
        // A mistyped offset must not empty a partition.
        if let Point::Offset(offset) = before
            && let Some(FoundOffset { partition, end, .. }) =
                found.iter().find(|at| at.end < offset)
        {
            let message = format!("offset {offset} is beyond the end, which is {end}");
            return Err(ApiError::new(Code::OffsetOutOfRange, message).in_partition(*partition));
        }
        let cuts = chosen.iter().zip(&found);
        let cuts: Vec<_> = cuts.map(|(key, at)| (*key, Offset(at.offset))).collect();
        let starts = all_of(&chosen, broker.trim_anywhere(&cuts).await)?;
        let position = |(key, Offset(offset)): (&PartitionKey, _)| model::Position {
            partition: key.index,
            offset,
        };
        Ok(chosen.iter().zip(starts).map(position).collect::<Vec<_>>())
    };
    Ok(Reply::ok(&gateway.call(delete).await??))
}

/// Where `point` is in each partition. This runs on a shard.
pub(super) async fn resolve(
    broker: &Broker,
    chosen: &[PartitionKey],
    point: Point,
) -> Result<Vec<FoundOffset>, ApiError> {
    let find = async |position| {
        let found = all_of(chosen, broker.find_anywhere(chosen, position).await)?;
        Ok::<Vec<_>, ApiError>(found.into_iter().map(|found| Some(found?.0)).collect())
    };
    // The ends come first, so that a record that arrives during a search is not passed over.
    let (ends, starts) = (find(Position::End).await?, find(Position::Start).await?);
    let wanted = match point {
        Point::Start => starts.clone(),
        Point::End => ends.clone(),
        Point::Offset(offset @ ..0) => {
            return Err(ApiError::invalid(format!("the offset {offset} is negative")));
        }
        Point::Offset(offset) => vec![Some(offset); chosen.len()],
        Point::Time(time) => find(Position::Time(Timestamp(time.max(0)))).await?,
    };
    let describe = |(at, &PartitionKey { index: partition, .. }): (usize, _)| {
        let start = starts[at].unwrap_or(0);
        let end = ends[at].unwrap_or(0).max(start);
        FoundOffset { partition, offset: wanted[at].unwrap_or(end).clamp(start, end), start, end }
    };
    Ok(chosen.iter().enumerate().map(describe).collect())
}
