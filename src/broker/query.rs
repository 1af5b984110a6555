//! Finds records by key: every shard names its newest matches, and the newest of all are read.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Bytes;
use futures_util::future::try_join_all;
use ringmq_record::{LogId, Record, ReplicaId, Timestamp};
use ringmq_replica::{Hit, KeyError, KeyIndexing, KeySearch};

use super::routing::Outcome;
use super::{Broker, PartitionError, Target};
use crate::cluster::{Place, Topic};

/// A question for the newest records of a key.
#[derive(Clone, Debug)]
pub struct KeyQuery {
    pub places: Vec<Place>,
    pub key: Bytes,
    pub times: RangeInclusive<Timestamp>,
    /// Taken as [`KeyQuery::MAX_LIMIT`] if it is more.
    pub limit: usize,
}

impl KeyQuery {
    pub const MAX_LIMIT: usize = 10_000;
}

impl From<KeyError> for PartitionError {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::UnknownReplica => Self::Unknown,
            KeyError::Unreadable(error) => error.into(),
            KeyError::Batch(error) => error.into(),
            KeyError::TooLarge(limit) => Self::AnswerTooLarge(limit),
        }
    }
}

impl Broker {
    /// Tells a local partition's log whether to index its keys.
    pub(super) fn apply_key_index(&self, place: Place, topic: &Topic) {
        let indexing = KeyIndexing {
            enabled: topic.settings.key_index,
            compacted: topic.settings.cleanup_policy.compact,
        };
        self.store(place).index_keys(place.replica, indexing, &self.memory().decoder);
    }

    /// The records that match, newest first, each with the index of its place. Also says whether older
    /// ones were left out for their size.
    pub async fn query_key(&self, query: KeyQuery) -> Outcome<(Vec<(usize, Record)>, bool)> {
        let KeyQuery { places, key, times, limit } = query;
        let search = KeySearch { key, times, limit: limit.min(KeyQuery::MAX_LIMIT) };
        let indexes: BTreeMap<ReplicaId, usize> =
            places.iter().enumerate().map(|(at, place)| (place.replica, at)).collect();

        let (limit, replicas) = (search.limit, places.iter().map(|&place| (place, place.replica)));
        let find = async move |broker: Broker, place: Place, replicas: Vec<ReplicaId>| {
            let store = broker.store(place);

            let confirm = |&replica| broker.confirm(Target::of(Place { replica, ..place }));
            try_join_all(replicas.iter().map(confirm)).await?;
            Ok(store.find_key(&replicas, &search, &broker.memory().decoder).await?)
        };
        let mut hits: Vec<Hit> = self.ask_logs(replicas, find).await?;
        hits.sort_unstable_by_key(|&hit| Reverse(hit));
        hits.truncate(limit);

        let max_bytes = (self.memory().limits.responses / 4).clamp(2 << 20, 16 << 20);
        let (found, mut bytes) = (hits.len(), 0);
        hits.retain(|hit| {
            bytes += hit.bytes;
            bytes <= max_bytes
        });
        let has_more = hits.len() < found;
        if has_more && hits.is_empty() {
            return Err(PartitionError::AnswerTooLarge(max_bytes));
        }
        let load = async move |broker: Broker, place, hits: Vec<Hit>| {
            Ok(broker.store(place).load_hits(&hits, max_bytes, &broker.memory().decoder).await?)
        };
        let hits = hits.iter().map(|&hit| (places[indexes[&hit.replica]], hit));
        let mut records = self.ask_logs(hits, load).await?;
        records.sort_unstable_by_key(|(replica, record)| {
            Reverse((record.timestamp, *replica, record.offset))
        });
        let records = records.into_iter().map(|(replica, record)| (indexes[&replica], record));
        Ok((records.collect(), has_more))
    }

    /// Asks all logs at once, each on its shard, with one of its places and its share of `items`.
    async fn ask_logs<I: Send + 'static, T: Send + 'static>(
        &self,
        items: impl Iterator<Item = (Place, I)>,
        ask: impl AsyncFnOnce(Broker, Place, Vec<I>) -> Outcome<Vec<T>> + Clone + Send + 'static,
    ) -> Outcome<Vec<T>> {
        let mut shares: BTreeMap<LogId, (Place, Vec<I>)> = BTreeMap::new();
        for (place, item) in items {
            shares.entry(place.log).or_insert((place, Vec::new())).1.push(item);
        }
        let mut calls = Vec::new();
        for (place, share) in shares.into_values() {
            let ask = ask.clone();
            let work = move |broker: &Broker| ask(broker.clone(), place, share);
            calls.push(self.begin_on(self.owner(place), work).await);
        }
        Ok(try_join_all(calls).await?.into_iter().flatten().collect())
    }
}
