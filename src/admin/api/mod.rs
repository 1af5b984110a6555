//! The handlers of `/api/v1`. They parse, decode and encode here, and leave the rest to a shard.

mod assignment;
pub mod cluster;
pub mod fetch;
pub mod groups;
pub mod offsets;
mod page;
pub mod produce;
pub mod query;
pub mod topics;

use super::error::{ApiError, Code, quote};
use crate::broker::{Target, locate};
use crate::cluster::{Metadata, Topic, check_topic_name};

/// Suggestions come from this many topics, since comparing names is slow.
const MAX_COMPARED_TOPICS: usize = 1000;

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
    let advice = close.map(|known| format!("; did you mean {known:?}?")).unwrap_or_default();
    Err(ApiError::new(Code::UnknownTopic, format!("topic {} does not exist{advice}", quote(name))))
}

fn find_target(topic: &Topic, partition: i32) -> Result<Target, ApiError> {
    topic.partition(partition).ok_or_else(|| {
        let (name, last) = (topic.name(), topic.partition_count() - 1);
        let message = format!("topic {name:?} has no partition {partition}; its last is {last}");
        ApiError::new(Code::UnknownPartition, message)
    })?;
    Ok(Target::of(locate(topic, partition)?))
}

/// The partitions that a request lists, or else all.
fn choose(topic: &Topic, listed: Option<&[i32]>) -> Result<Vec<(i32, Target)>, ApiError> {
    let mut is_chosen = vec![false; topic.partition_count()];
    let choose_one = |partition: i32| {
        let target = find_target(topic, partition)?;
        if std::mem::replace(&mut is_chosen[partition as usize], true) {
            return Err(ApiError::invalid(format!("partition {partition} is listed twice")));
        }
        Ok((partition, target))
    };
    match listed {
        Some([]) => Err(ApiError::invalid("the list of partitions is empty")),
        Some(listed) => listed.iter().copied().map(choose_one).collect(),
        None => (0..topic.partition_count() as i32).map(choose_one).collect(),
    }
}

/// Gives the outcomes for `chosen` partitions, or names the first that failed.
fn all_of<T>(
    chosen: &[(i32, Target)],
    outcomes: Vec<Result<T, impl Into<ApiError>>>,
) -> Result<Vec<T>, ApiError> {
    let named = chosen.iter().zip(outcomes);
    named.map(|((index, _), it)| it.map_err(|error| error.into().in_partition(*index))).collect()
}

/// A count that a request may choose.
fn count_within(name: &str, count: usize, limit: usize) -> Result<usize, ApiError> {
    if (1..=limit).contains(&count) {
        return Ok(count);
    }
    Err(ApiError::invalid(format!("{name} must be from 1 to {limit}, not {count}")))
}
