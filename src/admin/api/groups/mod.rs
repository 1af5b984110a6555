//! Consumer groups: their members, offsets and lag.

mod offsets;

use std::collections::BTreeMap;

use ringmq_record::Offset;

pub use self::offsets::{commit, reset};
use super::{assignment, failure, find_key};
use crate::admin::error::{ApiError, quote};
use crate::admin::model::{Deleted, GroupDetail, GroupPartition, GroupSummary, Member};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::access::{Operation, Resource};
use crate::broker::groups::{CONSUMER, DETACHED, GroupState, SHARE};
use crate::broker::presence::{Census, Sighting, Sought};
use crate::broker::remote::{Fault, GroupListing, GroupOffset, GroupReport, MemberReport};
use crate::cluster::{Metadata, OFFSETS_TOPIC};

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

fn by_partition(offsets: Vec<GroupOffset>) -> Offsets {
    offsets.into_iter().map(|it| ((it.topic, it.partition), it.offset.0)).collect()
}

fn refusal(name: &str) -> impl Fn(Fault) -> ApiError {
    move |fault| ApiError::new(fault.kind.into(), format!("group {}: {fault}", quote(name)))
}
