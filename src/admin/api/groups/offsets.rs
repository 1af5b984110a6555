//! Moving a group's offsets from outside it.

use std::collections::BTreeSet;

use ringmq_record::Offset;

use super::{Offsets, by_partition, detached_members, refusal};
use crate::admin::api::offsets::resolve;
use crate::admin::api::{choose, find_topic};
use crate::admin::caller::Caller;
use crate::admin::error::{ApiError, Code, quote};
use crate::admin::model::{Commit, MovedOffset, Point, Position, ResetGroup};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::access::{Operation, Resource};
use crate::broker::groups::GroupError;
use crate::broker::remote::{FaultKind, GroupOffset};

pub async fn commit(mut request: Request) -> Answer {
    let commit: Commit = request.parse()?;
    request.caller.require(Operation::Read, Resource::Topic(&commit.topic))?;
    let (gateway, name) = (&request.service.gateway, request.name.clone());
    let listed: Vec<_> = commit.positions.iter().map(|position| position.partition).collect();
    choose(
        find_topic(&*gateway.metadata_with(&commit.topic).await?, &commit.topic)?,
        Some(&listed),
    )?;
    if let Some(Position { offset, .. }) = commit.positions.iter().find(|at| at.offset < 0) {
        return Err(ApiError::invalid(format!("the offset {offset} is negative")));
    }
    let offsets = commit.positions.iter();
    let offsets = offsets.map(|at| new_offset(&commit.topic, at.partition, at.offset)).collect();
    gateway.call(async move |broker| store(&broker, &name, offsets).await).await??;
    Ok(Reply::ok(&commit))
}

pub async fn reset(mut request: Request) -> Answer {
    let (reset, name, caller) = (request.parse()?, request.name, request.caller);
    let run = async move |broker| move_offsets(&broker, &caller, &name, reset).await;
    Ok(Reply::ok(&request.service.gateway.call(run).await??))
}

/// This and [`store`] run on a shard.
async fn move_offsets(
    broker: &Broker,
    caller: &Caller,
    name: &str,
    ResetGroup { to, topics, partitions, dry_run }: ResetGroup,
) -> Result<Vec<MovedOffset>, ApiError> {
    for topic in topics.iter().flatten() {
        caller.require(Operation::Read, Resource::Topic(topic))?;
    }
    let previous = match broker.describe_group_anywhere(name).await {
        Ok(group) if !detached_members(broker, name, &group).await.sightings.is_empty() => {
            let message = format!(
                "group {}: {}, or use `mqadmin resetOffsetByTime`",
                quote(name),
                GroupError::NotEmpty
            );
            return Err(ApiError::new(FaultKind::GroupActive.into(), message));
        }
        Ok(group) if group.members.is_empty() => by_partition(group.offsets),
        Ok(_) => return Err(refusal(name)(GroupError::NotEmpty.into())),
        // Naming topics sets where a new group will begin.
        Err(fault) if fault.kind == FaultKind::UnknownGroup && topics.is_some() => Offsets::new(),
        Err(fault) => return Err(refusal(name)(fault)),
    };
    let metadata = broker.fresh_metadata().await;
    let topics: BTreeSet<_> = match topics {
        Some(topics) => topics.into_iter().collect(),
        None => {
            let topics = previous.keys().map(|(topic, _)| topic);
            let visible =
                topics.filter(|topic| caller.may(Operation::Describe, Resource::Topic(topic)));
            visible.cloned().collect()
        }
    };
    if topics.is_empty() {
        return Err(ApiError::invalid("there are no offsets to reset; name a topic"));
    }
    let (mut moved, mut greatest_end) = (Vec::new(), 0);
    for topic in topics {
        caller.require(Operation::Read, Resource::Topic(&topic))?;
        let chosen = choose(find_topic(&metadata, &topic)?, partitions.as_deref())?;
        let found = resolve(broker, &chosen, to).await?;
        greatest_end = found.iter().map(|found| found.end).fold(greatest_end, i64::max);
        moved.extend(found.iter().map(|found| MovedOffset {
            topic: topic.clone(),
            partition: found.partition,
            previous:
                previous.get(&(topic.clone(), found.partition)).copied().filter(|it| *it >= 0),
            offset: found.offset,
        }));
    }
    // A mistyped offset, or a time in seconds, must not skip the whole backlog.
    if let Point::Offset(offset) = to
        && offset > greatest_end
    {
        let message =
            format!("offset {offset} is beyond every partition's end; the last is {greatest_end}");
        return Err(ApiError::new(Code::OffsetOutOfRange, message));
    }
    if !dry_run {
        let offsets = moved.iter().map(|it| new_offset(&it.topic, it.partition, it.offset));
        store(broker, name, offsets.collect()).await?;
    }
    Ok(moved)
}

async fn store(broker: &Broker, name: &str, offsets: Vec<GroupOffset>) -> Result<(), ApiError> {
    // The broker allows the empty id for old Kafka clients. Here it is a script's unset variable.
    if name.is_empty() {
        return Err(refusal(name)(GroupError::InvalidGroupId.into()));
    }
    broker.commit_anywhere(name, &offsets).await.map_err(refusal(name))
}

fn new_offset(topic: &str, partition: i32, offset: i64) -> GroupOffset {
    GroupOffset { topic: topic.to_owned(), partition, offset: Offset(offset), backlog: None }
}
