//! The lag of many groups at once.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use super::{count_within, find_key, find_topic};
use crate::admin::caller::Caller;
use crate::admin::error::ApiError;
use crate::admin::model::{FindLag, GroupLag};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::access::{Operation, Resource};
use crate::broker::remote::{Backlog, FaultKind, GroupOffset};

const MAX_GROUPS: usize = 1000;
/// The offsets of this many are held at a time.
const GROUPS_AT_ONCE: usize = 32;

pub async fn of_groups(mut request: Request) -> Answer {
    let FindLag { groups } = request.parse()?;
    count_within("the number of groups", groups.len(), MAX_GROUPS)?;
    let caller = request.caller.clone();
    let measure = async move |broker: Broker| measure(&broker, &caller, groups, None).await;
    Ok(Reply::ok(&request.service.gateway.call(measure).await?))
}

pub async fn in_topic(request: Request) -> Answer {
    let Request { service, caller, name, .. } = request;
    find_topic(&*service.gateway.metadata_with(&name).await?, &name)?;
    let measure = async move |broker: Broker| {
        let groups = broker.groups_of_topic(&name).await?;
        Ok::<_, ApiError>(measure(&broker, &caller, groups, Some(&name)).await)
    };
    Ok(Reply::ok(&service.gateway.call(measure).await??))
}

/// Leaves out what the caller may not describe. This runs on a shard.
async fn measure(
    broker: &Broker,
    caller: &Caller,
    groups: impl IntoIterator<Item = String>,
    only_topic: Option<&str>,
) -> Vec<GroupLag> {
    let may_see = |target: Resource<'_>| caller.may(Operation::Describe, target);
    let groups = groups.into_iter().filter(|group| may_see(Resource::Group(group)));
    let (groups, metadata) = (groups.take(MAX_GROUPS).collect::<Vec<_>>(), broker.metadata());
    let place = |GroupOffset { topic, partition, offset, backlog }| {
        let is_wanted = only_topic.is_none_or(|only| only == topic) && offset.0 >= 0;
        let key = find_key(metadata.topic(&topic)?, partition).ok()?;
        (is_wanted && may_see(Resource::Topic(&topic))).then_some((topic, (key, offset), backlog))
    };
    let commits = async |group: &String| match broker.describe_group_anywhere(group).await {
        Ok(report) if report.is_partial => None,
        Ok(report) => Some(report.offsets.into_iter().filter_map(place).collect::<Vec<_>>()),
        Err(fault) => (fault.kind == FaultKind::UnknownGroup).then(Vec::new),
    };
    let mut lags = Vec::new();
    for groups in groups.chunks(GROUPS_AT_ONCE) {
        let commits = join_all(groups.iter().map(commits)).await;
        let cursors: Vec<_> = commits.iter().flatten().flatten().map(|it| it.1).collect();
        let mut arrears = broker.arrears(&cursors).await.into_iter();
        for (group, commits) in groups.iter().zip(commits) {
            let own: Vec<_> = arrears.by_ref().take(commits.as_ref().map_or(0, Vec::len)).collect();
            let each = own.iter().zip(commits.iter().flatten());
            let each = each.map(|(arrears, (.., backlog))| {
                Some(backlog.map_or(arrears.as_ref().ok()?.messages, Backlog::total))
            });
            let lag: Option<u64> = each.sum();
            let lag = lag.filter(|_| commits.is_some());
            let topics: BTreeSet<_> = commits.into_iter().flatten().map(|it| it.0).collect();
            lags.push(GroupLag {
                group: group.clone(),
                lag,
                oldest: own.iter().flatten().filter_map(|it| Some(it.oldest?.0)).min(),
                topics: topics.into_iter().collect(),
            });
        }
    }
    lags
}
