//! Consumer groups: their members, offsets and lag.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_record::Offset;

use super::offsets::resolve;
use super::{assignment, choose, find_topic};
use crate::admin::error::{ApiError, Code, quote};
use crate::admin::model::{
    Commit, Deleted, GroupDetail, GroupPartition, GroupSummary, Member, MovedOffset, Point,
    Position, ResetGroup,
};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::groups::{self, GroupError, MemberDescription, NewOffset};

const CONSUMER: &str = "consumer";

/// Committed offsets by topic and partition.
type Offsets = BTreeMap<(String, i32), i64>;

pub async fn list(request: Request) -> Answer {
    let groups = request.service.gateway.call(async |broker| broker.list_groups().await).await?;
    let summarize = |group: groups::GroupSummary| GroupSummary {
        name: group.id.to_string(),
        state: group.state.name().to_owned(),
        protocol_type: group.protocol_type.to_string(),
        members: group.members,
    };
    let groups = groups.map_err(|error| ApiError::new(code_of(error), error))?;
    Ok(Reply::ok(&groups.into_iter().map(summarize).collect::<Vec<_>>()))
}

pub async fn describe(request: Request) -> Answer {
    let (gateway, name) = (&request.service.gateway, request.name.clone());
    let ask = async move |broker: Broker| {
        let group = broker.describe_group(&name).await.map_err(refusal(&name))?;
        Ok::<_, ApiError>((group, committed(&broker, &name).await?))
    };
    let (group, offsets) = gateway.call(ask).await??;
    let is_consumer = &*group.protocol_type == CONSUMER;
    let member = |described: MemberDescription| Member {
        assignment: assignment::decode(&described.assignment).filter(|_| is_consumer),
        id: described.id,
        instance_id: described.instance_id,
        client_id: described.client_id,
        host: described.host,
    };
    let members: Vec<_> = group.members.into_iter().map(member).collect();

    let metadata = gateway.metadata().await?;
    let mut owners: BTreeMap<_, _> =
        offsets.keys().map(|(topic, partition)| ((topic.as_str(), *partition), None)).collect();
    for member in &members {
        for (topic, partitions) in member.assignment.iter().flatten() {
            owners.extend(partitions.iter().map(|&it| ((topic.as_str(), it), Some(&member.id))));
        }
    }
    let locate = |((topic, partition), owner): ((&str, i32), _)| {
        Some((
            (topic.to_owned(), partition, owner),
            crate::broker::locate(metadata.topic(topic)?, partition),
        ))
    };
    let (rows, places): (Vec<_>, Vec<_>) = owners.into_iter().filter_map(locate).unzip();
    let statuses = async move |broker: Broker| broker.statuses(places.into_iter()).await;
    let mut partitions = Vec::new();
    for ((topic, partition, owner), status) in rows.into_iter().zip(gateway.call(statuses).await?) {
        let Ok(status) = status else { continue };
        let (start, end) = (status.start.0, status.end.0);
        let committed = offsets.get(&(topic.clone(), partition)).copied().filter(|&it| it >= 0);
        // What has been deleted is not waiting to be read.
        let lag = committed.map(|offset| (end - offset.max(start)).max(0));
        let member = owner.cloned();
        partitions.push(GroupPartition { topic, partition, committed, end, lag, member });
    }
    Ok(Reply::ok(&GroupDetail {
        name: request.name,
        state: group.state.name().to_owned(),
        protocol_type: group.protocol_type.to_string(),
        protocol: group.protocol,
        lag: partitions.iter().filter_map(|partition| partition.lag).sum(),
        members,
        partitions,
    }))
}

pub async fn delete(request: Request) -> Answer {
    let name = request.name.clone();
    let delete = async move |broker: Broker| broker.delete_group(&name).await;
    request.service.gateway.call(delete).await?.map_err(refusal(&request.name))?;
    Ok(Reply::ok(&Deleted { deleted: request.name }))
}

pub async fn commit(mut request: Request) -> Answer {
    let commit: Commit = request.parse()?;
    let (gateway, name) = (&request.service.gateway, request.name.clone());
    let listed: Vec<_> = commit.positions.iter().map(|position| position.partition).collect();
    choose(find_topic(&*gateway.metadata().await?, &commit.topic)?, Some(&listed))?;
    if let Some(Position { offset, .. }) = commit.positions.iter().find(|at| at.offset < 0) {
        return Err(ApiError::invalid(format!("the offset {offset} is negative")));
    }
    let offsets = commit.positions.iter();
    let offsets = offsets.map(|at| new_offset(&commit.topic, at.partition, at.offset)).collect();
    gateway.call(async move |broker| store(&broker, &name, offsets).await).await??;
    Ok(Reply::ok(&commit))
}

pub async fn reset(mut request: Request) -> Answer {
    let (reset, name) = (request.parse()?, request.name.clone());
    let run = async move |broker| move_offsets(&broker, &name, reset).await;
    Ok(Reply::ok(&request.service.gateway.call(run).await??))
}

/// This and the functions below run on a shard.
async fn move_offsets(
    broker: &Broker,
    name: &str,
    ResetGroup { to, topics, partitions, dry_run }: ResetGroup,
) -> Result<Vec<MovedOffset>, ApiError> {
    match broker.describe_group(name).await {
        Ok(group) if !group.members.is_empty() => return Err(refusal(name)(GroupError::NotEmpty)),
        Ok(_) => {}
        // Naming topics sets where a new group will begin.
        Err(GroupError::UnknownGroup) if topics.is_some() => {}
        Err(error) => return Err(refusal(name)(error)),
    }
    let (previous, metadata) = (committed(broker, name).await?, broker.metadata());
    let topics: BTreeSet<_> = match topics {
        Some(topics) => topics.into_iter().collect(),
        None => previous.keys().map(|(topic, _)| topic.clone()).collect(),
    };
    if topics.is_empty() {
        return Err(ApiError::invalid("there are no offsets to reset; name a topic"));
    }
    let (mut moved, mut greatest_end) = (Vec::new(), 0);
    for topic in topics {
        let chosen = choose(find_topic(&metadata, &topic)?, partitions.as_deref())?;
        let found = resolve(broker, &chosen, to).await?;
        greatest_end = found.iter().map(|found| found.end).fold(greatest_end, i64::max);
        moved.extend(found.iter().map(|found| MovedOffset {
            topic: topic.clone(),
            partition: found.partition,
            previous: previous.get(&(topic.clone(), found.partition)).copied(),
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

async fn committed(broker: &Broker, name: &str) -> Result<Offsets, ApiError> {
    let offsets = broker.committed_offsets(name).await.map_err(refusal(name))?;
    Ok(offsets.iter().map(|it| ((it.topic.to_string(), it.partition), it.offset.0)).collect())
}

/// Commits from outside the group, which it allows only while it has no members.
async fn store(broker: &Broker, name: &str, offsets: Vec<NewOffset>) -> Result<(), ApiError> {
    // The broker allows the empty id for old Kafka clients. Here it is a script's unset variable.
    if name.is_empty() {
        return Err(refusal(name)(GroupError::InvalidGroupId));
    }
    let outcomes = broker.commit_offsets(name, None, offsets).await;
    let outcome = outcomes.and_then(|outcomes| outcomes.into_iter().collect());
    outcome.map_err(|error| match error {
        GroupError::UnknownMember => refusal(name)(GroupError::NotEmpty),
        error => refusal(name)(error),
    })
}

fn new_offset(topic: &str, partition: i32, offset: i64) -> NewOffset {
    NewOffset { topic: topic.into(), partition, offset: Offset(offset), ..NewOffset::default() }
}

fn refusal(name: &str) -> impl Fn(GroupError) -> ApiError {
    move |error| ApiError::new(code_of(error), format!("group {}: {error}", quote(name)))
}

fn code_of(error: GroupError) -> Code {
    match error {
        GroupError::InvalidGroupId => Code::InvalidName,
        GroupError::UnknownGroup => Code::UnknownGroup,
        GroupError::UnknownPartition => Code::UnknownPartition,
        GroupError::NotEmpty | GroupError::Rebalancing => Code::GroupActive,
        GroupError::TooLarge(_) | GroupError::OffsetMetadataTooLarge => Code::TooLarge,
        GroupError::OutOfMemory => Code::LimitReached,
        GroupError::Loading => Code::Busy,
        GroupError::Unwritable => Code::Unavailable,
        GroupError::Damaged => Code::Unreadable,
        // The rest are for members.
        _ => Code::Internal,
    }
}
