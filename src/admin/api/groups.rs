//! Consumer groups: their members, offsets and lag.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_record::Offset;

use super::offsets::resolve;
use super::{assignment, choose, failure, find_key, find_topic};
use crate::admin::caller::Caller;
use crate::admin::error::{ApiError, Code, quote};
use crate::admin::model::{
    Commit, Deleted, GroupDetail, GroupPartition, GroupSummary, Member, MovedOffset, Point,
    Position, ResetGroup,
};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::access::{Operation, Resource};
use crate::broker::groups::{DETACHED, GroupError, GroupState, SHARE};
use crate::broker::presence::{Census, Sighting, Sought};
use crate::broker::remote::{
    Fault, FaultKind, GroupListing, GroupOffset, GroupReport, MemberReport,
};
use crate::cluster::{Metadata, OFFSETS_TOPIC};

const CONSUMER: &str = "consumer";

/// Committed offsets by topic and partition.
type Offsets = BTreeMap<(String, i32), i64>;

pub async fn list(request: Request) -> Answer {
    let list = async |broker: Broker| broker.list_groups_anywhere().await;
    let lists = request.service.gateway.call(list).await?;
    let faults = (0..).zip(&lists).filter_map(|(index, it)| Some((index, it.as_ref().err()?)));
    if let Some(error) = failure(faults) {
        let message = format!("cannot list the groups in {OFFSETS_TOPIC}: {error}");
        return Err(ApiError { message, ..error });
    }
    let summarize = |GroupListing { id, kind, state, protocol_type, members }| GroupSummary {
        name: id,
        group_protocol: kind,
        state,
        protocol_type,
        members,
    };
    let mut groups: Vec<_> = lists.into_iter().flatten().flatten().map(summarize).collect();
    groups.retain(|group| request.caller.may(Operation::Describe, Resource::Group(&group.name)));
    groups.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Reply::ok(&groups))
}

/// The members of a RocketMQ group, which its coordinator does not have.
async fn detached_members(broker: &Broker, name: &str, group: &GroupReport) -> Census {
    match group.protocol_type == DETACHED {
        true => broker.census(Sought::Members(name.to_owned())).await,
        false => Census::default(),
    }
}

/// Such members divide the partitions among themselves, so only their pulls tell who has which.
fn describe_detached(census: &Census, metadata: &Metadata) -> Vec<Member> {
    let readers = census.readers();
    let describe = |connections: &[Sighting]| {
        let Sighting { client, terms, .. } = &connections[0];
        let own = readers.iter().filter(|(reader, _)| reader.client.id == client.id);
        let mut assignment = BTreeMap::<_, Vec<_>>::new();
        for key in own.map(|(_, reading)| reading.key) {
            if let Some(topic) = metadata.topic_by_id(key.topic) {
                assignment.entry(topic.name().to_owned()).or_default().push(key.index);
            }
        }
        Member {
            id: client.id.clone(),
            instance_id: None,
            client_id: client.id.clone(),
            host: client.host.clone(),
            assignment: Some(assignment).filter(|_| !terms.is_broadcast),
        }
    };
    census.clients().map(describe).collect()
}

pub async fn describe(request: Request) -> Answer {
    let (gateway, name) = (&request.service.gateway, request.name.clone());
    let ask = async move |broker: Broker| {
        let group = broker.describe_group_anywhere(&name).await.map_err(refusal(&name))?;
        let census = detached_members(&broker, &name, &group).await;
        Ok::<_, ApiError>((group, census, broker.fresh_metadata().await))
    };
    let (group, census, metadata) = gateway.call(ask).await??;
    let unsettled =
        |it: &GroupOffset| Some(((it.topic.clone(), it.partition), it.backlog?.total()));
    let unsettled: BTreeMap<_, _> = group.offsets.iter().filter_map(unsettled).collect();
    let (offsets, is_consumer) = (by_partition(group.offsets), group.protocol_type == CONSUMER);
    let member = |described: MemberReport| Member {
        assignment: (described.partitions)
            .or_else(|| assignment::decode(&described.assignment).filter(|_| is_consumer)),
        id: described.id,
        instance_id: described.instance_id,
        client_id: described.client_id,
        host: described.host,
    };
    let members =
        group.members.into_iter().map(member).chain(describe_detached(&census, &metadata));
    let mut members: Vec<_> = members.collect();
    let is_visible = |topic: &str| request.caller.may(Operation::Describe, Resource::Topic(topic));
    for assignment in members.iter_mut().filter_map(|member| member.assignment.as_mut()) {
        assignment.retain(|topic, _| is_visible(topic));
    }
    let is_broadcast = census.sightings.first().map(|it| it.terms.is_broadcast);
    let (state, protocol) = match is_broadcast {
        Some(is_broadcast) => (
            GroupState::Stable.name().to_owned(),
            Some(if is_broadcast { "broadcast" } else { "clustering" }.to_owned()),
        ),
        None => (group.state, group.protocol),
    };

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
            find_key(metadata.topic(topic).filter(|_| is_visible(topic))?, partition).ok()?,
        ))
    };
    let (rows, keys): (Vec<_>, Vec<_>) = owners.into_iter().filter_map(locate).unzip();
    let committed = |(topic, partition, _): &(String, i32, _)| {
        offsets.get(&(topic.clone(), *partition)).copied().filter(|&it| it >= 0)
    };
    // Nothing is unread where nothing is committed.
    let from = rows.iter().map(|row| Offset(committed(row).unwrap_or(i64::MAX)));
    let cursors: Vec<_> = keys.iter().copied().zip(from).collect();
    let measure = async move |broker: Broker| {
        let extents = broker.extents(&keys).await;
        extents.into_iter().zip(broker.arrears(&cursors).await)
    };
    let mut partitions = Vec::new();
    for (row, (extent, arrears)) in rows.into_iter().zip(gateway.call(measure).await?) {
        let (committed, (topic, partition, owner)) = (committed(&row), row);
        let arrears = arrears.ok().filter(|_| committed.is_some() && extent.is_ok());
        let unsettled = unsettled.get(&(topic.clone(), partition));
        let shared = unsettled.is_some() || group.protocol_type == SHARE;
        partitions.push(GroupPartition {
            topic,
            partition,
            committed,
            end: extent.ok().map(|it| it.end.0),
            lag: arrears.as_ref().map(|it| *unsettled.unwrap_or(&it.messages) as i64),
            oldest: arrears.and_then(|it| Some(it.oldest?.0)),
            member: owner.filter(|_| !shared).cloned(),
            shared,
        });
    }
    Ok(Reply::ok(&GroupDetail {
        name: request.name,
        state,
        group_protocol: group.kind,
        protocol_type: group.protocol_type,
        protocol,
        lag: partitions.iter().filter_map(|partition| partition.lag).sum(),
        members,
        partitions,
        warnings: census.conflicts(),
    }))
}

pub async fn delete(request: Request) -> Answer {
    let name = request.name.clone();
    let delete = async move |broker: Broker| broker.delete_group_anywhere(&name).await;
    request.service.gateway.call(delete).await?.map_err(refusal(&request.name))?;
    Ok(Reply::ok(&Deleted { deleted: request.name }))
}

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

/// This and the functions below run on a shard.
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

fn by_partition(offsets: Vec<GroupOffset>) -> Offsets {
    offsets.into_iter().map(|it| ((it.topic, it.partition), it.offset.0)).collect()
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

fn refusal(name: &str) -> impl Fn(Fault) -> ApiError {
    move |fault| ApiError::new(fault.kind.into(), format!("group {}: {fault}", quote(name)))
}
