//! The handlers of `/api/v1`. They parse, decode and encode here, and leave the rest to a shard.

pub mod acls;
pub mod assignment;
pub mod cluster;
pub mod delayed;
pub mod fetch;
pub mod groups;
pub mod lag;
pub mod lookup;
pub mod metrics;
pub mod monitoring;
pub mod node;
pub mod offsets;
mod page;
pub mod produce;
pub mod query;
pub mod recovery;
pub mod resend;
pub mod session;
pub mod topics;
pub mod topology;
pub mod transactions;
pub mod users;

use std::collections::BTreeSet;

use super::error::{ApiError, Code, quote};
use crate::broker::remote::{Fault, FaultKind, PartitionKey};
use crate::cluster::{Metadata, Topic, check_topic_name};

/// Suggestions come from this many topics, since comparing names is slow.
const MAX_COMPARED_TOPICS: usize = 1000;
/// An error names this many partitions besides the first that failed.
const MAX_NAMED_PARTITIONS: usize = 10;

fn find_topic<'a>(metadata: &'a Metadata, name: &str) -> Result<&'a Topic, ApiError> {
    if let Some(topic) = metadata.topic(name) {
        return Ok(topic);
    }
    check_topic_name(name)?;
    let is_close = |known: &&str| {
        known.eq_ignore_ascii_case(name)
            || known.len().abs_diff(name.len()) <= 1
                && name.len() > 3
                && strsim::osa_distance(known, name) == 1
    };
    let close = metadata.topics().take(MAX_COMPARED_TOPICS).map(Topic::name).find(is_close);
    let message = format!("topic {} does not exist", quote(name));
    Err(ApiError {
        suggestion: close.map(Into::into),
        ..ApiError::new(Code::UnknownTopic, message)
    })
}

fn find_key(topic: &Topic, partition: i32) -> Result<PartitionKey, ApiError> {
    topic.partition(partition).ok_or_else(|| {
        let (name, last) = (topic.name(), topic.partition_count() - 1);
        let message = format!("topic {name:?} has no partition {partition}; its last is {last}");
        ApiError::new(Code::UnknownPartition, message)
    })?;
    Ok(PartitionKey { topic: topic.id(), index: partition })
}

/// The partitions that a request lists, or else all.
fn choose(topic: &Topic, listed: Option<&[i32]>) -> Result<Vec<PartitionKey>, ApiError> {
    let mut is_chosen = vec![false; topic.partition_count()];
    let choose_one = |partition: i32| {
        let key = find_key(topic, partition)?;
        if std::mem::replace(&mut is_chosen[partition as usize], true) {
            return Err(ApiError::invalid(format!("partition {partition} is listed twice")));
        }
        Ok(key)
    };
    match listed {
        Some([]) => Err(ApiError::invalid("the list of partitions is empty")),
        Some(listed) => listed.iter().copied().map(choose_one).collect(),
        None => (0..topic.partition_count() as i32).map(choose_one).collect(),
    }
}

/// Gives the outcomes for `chosen` partitions, or names those that failed.
fn all_of<T>(chosen: &[PartitionKey], outcomes: Vec<Result<T, Fault>>) -> Result<Vec<T>, ApiError> {
    let outcomes_by_index = chosen.iter().map(|key| key.index).zip(&outcomes);
    match failure(outcomes_by_index.filter_map(|(index, it)| Some((index, it.as_ref().err()?)))) {
        Some(error) => Err(error),
        None => Ok(outcomes.into_iter().flatten().collect()),
    }
}

/// One error for the partitions that failed. It is the first's, unless another's outcome is in
/// doubt, which the client must hear of.
fn failure<'a>(faults: impl Iterator<Item = (i32, &'a Fault)>) -> Option<ApiError> {
    let faults: Vec<_> = faults.collect();
    let &(first, fault) = faults.iter().min_by_key(|(_, it)| it.kind != FaultKind::Undecided)?;
    let mut error = ApiError::from(fault.clone()).in_partition(first);
    let others: BTreeSet<_> = faults.iter().map(|it| it.0).filter(|it| *it != first).collect();
    if !others.is_empty() {
        let named: Vec<_> = others.iter().take(MAX_NAMED_PARTITIONS).map(i32::to_string).collect();
        let rest = if others.len() > named.len() { ", ..." } else { "" };
        error.message += &format!(" ({} more failed: {}{rest})", others.len(), named.join(", "));
    }
    Some(error)
}

/// A count that a request may choose.
fn count_within(name: &str, count: usize, limit: usize) -> Result<usize, ApiError> {
    if (1..=limit).contains(&count) {
        return Ok(count);
    }
    Err(ApiError::invalid(format!("{name} must be from 1 to {limit}, not {count}")))
}
