//! Finding records by key: every leader gives its newest matches, and the newest of all are kept.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use ringmq_record::{Aliases, Offset, Record, Timestamp};
use rkyv::{Archive, Deserialize, Serialize};

use super::blob::Blob;
use super::leaders::{FAILOVER_PATIENCE, pick};
use super::{Effect, Errand, Fault, Outcome, PartitionKey, Service};
use crate::broker::Broker;
use crate::broker::query::KeyQuery;

/// A question for the newest records of a key.
#[derive(Clone, Debug)]
pub struct KeyQuestion {
    pub key: Bytes,
    pub times: RangeInclusive<Timestamp>,
    pub limit: usize,
    /// Each leader stops at the record that takes it past this.
    pub max_bytes: usize,
}

/// A record, and the place of its partition among those that were asked.
pub type KeyMatch = (usize, Record);

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Match {
    offset: Offset,
    timestamp: Timestamp,
    value: Option<Blob>,
    headers: Vec<(Blob, Option<Blob>)>,
    /// Whether its node left older ones out for their size.
    is_cut_off: bool,
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct FindKey {
    partitions: Vec<PartitionKey>,
    key: Blob,
    times: RangeInclusive<Timestamp>,
    limit: usize,
    max_bytes: usize,
}

fn size(record: &Record) -> usize {
    let length = |field: &Option<Bytes>| field.as_ref().map_or(0, Bytes::len);
    let headers = record.headers.iter().map(|(key, value)| key.len() + length(value));
    length(&record.key) + length(&record.value) + headers.sum::<usize>()
}

/// A match travels without its key, which is the one `sought` unless that is an alias.
fn key_of_match(sought: &Bytes, headers: &[(Bytes, Option<Bytes>)]) -> Option<Bytes> {
    let mut aliases = Aliases::default();
    headers.iter().for_each(|(name, value)| aliases.note_header(name, value.as_deref()));
    match aliases.iter().any(|alias| alias == sought) {
        true => aliases.keys.map(Bytes::copy_from_slice),
        false => Some(sought.clone()),
    }
}

impl Errand for FindKey {
    type Answer = Vec<Outcome<Vec<Match>>>;
    const SERVICE: Service = Service::FindKey;
    const EFFECT: Effect = Effect::None;
    const PATIENCE: Duration = Duration::from_secs(60);

    async fn run(self, broker: &Broker) -> Self::Answer {
        let Self { partitions, key: Blob(key), times, limit, max_bytes } = self;
        let (metadata, statuses) = (broker.metadata(), broker.leading_statuses(&partitions).await);
        let (mut answer, mut led, mut places): (Self::Answer, _, _) = (vec![], vec![], vec![]);
        for (at, (partition, status)) in partitions.iter().zip(statuses).enumerate() {
            let target = status.and_then(|_| partition.target(&metadata));
            led.extend(target.is_ok().then_some(at));
            places.extend(target.map(|target| target.place));
            answer.push(target.map(|_| Vec::new()).map_err(Fault::from));
        }
        let (mut found, mut has_more) =
            match broker.query_key(KeyQuery { places, key, times, limit }).await {
                Ok(found) => found,
                Err(error) => {
                    led.into_iter().for_each(|at| answer[at] = Err(error.into()));
                    return answer;
                }
            };
        let mut bytes = 0;
        found.retain(|(_, record)| {
            let fits = bytes < max_bytes;
            (bytes, has_more) = (bytes + size(record), has_more || !fits);
            fits
        });
        let count = found.len();
        for (rank, (at, Record { offset, timestamp, value, headers, .. })) in (1..).zip(found) {
            let headers = headers.into_iter().map(|(key, value)| (Blob(key), value.map(Blob)));
            let (value, headers) = (value.map(Blob), headers.collect());
            let is_cut_off = has_more && rank == count;
            if let Ok(matches) = &mut answer[led[at]] {
                matches.push(Match { offset, timestamp, value, headers, is_cut_off });
            }
        }
        answer
    }
}

impl Broker {
    /// The records that match, newest first, and whether older ones were left out for their size.
    /// Or else each partition that failed.
    pub async fn query_anywhere(
        &self,
        partitions: &[PartitionKey],
        KeyQuestion { key, times, limit, max_bytes }: KeyQuestion,
    ) -> Result<(Vec<KeyMatch>, bool), Vec<(usize, Fault)>> {
        let find = |places: &[usize], _| {
            let (key, times) = (Blob(key.clone()), times.clone());
            FindKey { partitions: pick(partitions, places), key, times, limit, max_bytes }
        };
        let (mut found, mut failed) = (Vec::new(), Vec::new());
        let outcomes = self.ask_leaders(partitions, FAILOVER_PATIENCE, find).await;
        for (at, outcome) in outcomes.into_iter().enumerate() {
            match outcome {
                Ok(matches) => found.extend(matches.into_iter().map(|it| (at, it))),
                Err(fault) => failed.push((at, fault)),
            }
        }
        if !failed.is_empty() {
            return Err(failed);
        }
        found.sort_by_key(|(at, it)| Reverse((it.timestamp, partitions[*at].index, it.offset)));
        found.truncate(limit);
        // Beyond the first cut, the records of one node would be missing among the others'.
        let cut = found.iter().position(|(_, it)| it.is_cut_off);
        found.truncate(cut.map_or(limit, |at| at + 1));
        let record = |(at, Match { offset, timestamp, value, headers, .. })| {
            let headers: Vec<_> =
                headers.into_iter().map(|(key, value)| (key.0, value.map(|it| it.0))).collect();
            let (key, value) = (key_of_match(&key, &headers), value.map(|it| it.0));
            (at, Record { offset, timestamp, key, value, headers })
        };
        Ok((found.into_iter().map(record).collect(), cut.is_some()))
    }
}
