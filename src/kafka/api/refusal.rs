//! Refusing one item of a request, with a reason for people.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::message;
use crate::broker::{MetadataView, PartitionError};
use crate::cluster::{ChangeError, GroupKey, Metadata, Partition, Topic, check_topic_name};
use crate::kafka::{Kafka, errors};

#[derive(Clone)]
pub(super) struct Refusal(pub ResponseError, pub String);

impl Refusal {
    pub fn new(error: ResponseError, reason: impl ToString) -> Self {
        Self(error, reason.to_string())
    }
}

impl From<ChangeError> for Refusal {
    fn from(error: ChangeError) -> Self {
        Self(errors::of_change(&error), error.to_string())
    }
}

impl From<PartitionError> for Refusal {
    fn from(error: PartitionError) -> Self {
        Self(errors::of_partition(error), error.to_string())
    }
}

/// An outcome as a response's error code and message.
pub(super) fn code_and_message(outcome: Result<(), Refusal>) -> (i16, Option<StrBytes>) {
    outcome.map_or_else(|Refusal(error, reason)| (error.code(), message(reason)), |()| (0, None))
}

/// Tells a name that no topic can have from one that none has.
pub(super) fn named_topic<'a>(
    metadata: &'a Metadata,
    name: &str,
) -> Result<&'a Topic, ChangeError> {
    // A topic that RocketMQ clients made may have a name that Kafka would refuse.
    metadata.topic(name).ok_or_else(|| check_topic_name(name).err().unwrap_or(ChangeError::Unknown))
}

pub(super) fn named_partition<'a>(
    metadata: &'a Metadata,
    topic: &str,
    index: i32,
) -> Result<(GroupKey, &'a Partition), PartitionError> {
    let topic = metadata.topic(topic).ok_or(PartitionError::Unknown)?;
    let partition = topic.partition(index).ok_or(PartitionError::Unknown)?;
    Ok((GroupKey::Partition(topic.id(), index), partition))
}

/// The metadata in which to look up what a request changes: another node may just have made it.
pub(super) async fn latest(kafka: &Kafka) -> Result<MetadataView, Refusal> {
    Ok(kafka.broker.latest_metadata().await?)
}

/// Keeps the first of the items with the same key, and refuses it if there were others.
pub(super) fn without_repeats<T, K: Hash + Eq>(
    items: Vec<T>,
    key: impl Fn(&T) -> K,
) -> Vec<(T, Result<(), Refusal>)> {
    let (mut kept, mut places) = (Vec::new(), HashMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(kept.len());
        match kept.get_mut(place) {
            None => kept.push((item, Ok(()))),
            Some((_, verdict)) => {
                *verdict = Err(Refusal::new(ResponseError::InvalidRequest, "it is listed twice"));
            }
        }
    }
    kept
}

/// Keeps the first of the items with the same key. A few bytes of a request could otherwise draw
/// a large answer many times.
pub(super) fn distinct<T, K: Hash + Eq>(
    items: Vec<T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(move |item| seen.insert(key(item)))
}
