//! Refusing one item of a request, with a reason for people.

use std::collections::HashMap;
use std::hash::Hash;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::message;
use crate::cluster::{ChangeError, Metadata, Topic, check_topic_name};
use crate::kafka::errors;

pub(super) struct Refusal(pub ResponseError, pub String);

impl Refusal {
    pub fn new(error: ResponseError, reason: &str) -> Self {
        Self(error, reason.to_owned())
    }
}

impl From<ChangeError> for Refusal {
    fn from(error: ChangeError) -> Self {
        Self(errors::of_change(&error), error.to_string())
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
    check_topic_name(name)?;
    metadata.topic(name).ok_or(ChangeError::Unknown)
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
