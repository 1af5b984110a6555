//! Finding records by key.

use ringmq_record::Timestamp;

use super::page::Page;
use super::{choose, count_within, find_topic};
use crate::admin::error::ApiError;
use crate::admin::model::{self, Header, MAX_MATCHES, Matches, Payload, Record};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::{Broker, KeyQuery};

const DEFAULT_MATCHES: usize = 100;

pub async fn query(mut request: Request) -> Answer {
    let model::KeyQuery { key, from, to, partitions, limit } = request.parse()?;
    let limit = count_within("limit", limit.unwrap_or(DEFAULT_MATCHES), MAX_MATCHES)?;
    let times = Timestamp(from.unwrap_or(i64::MIN))..=Timestamp(to.unwrap_or(i64::MAX));
    if times.is_empty() {
        return Err(ApiError::invalid("the time range is empty: from is after to"));
    }
    let service = &request.service;
    let metadata = service.gateway.metadata().await?;
    let chosen = choose(find_topic(&metadata, &request.name)?, partitions.as_deref())?;
    let places = chosen.iter().map(|(_, target)| target.place).collect();
    // One more shows whether there are more.
    let query = KeyQuery { places, key: key.0, times, limit: limit + 1 };

    let turn = service.memory.read().await;
    let search = async move |broker: Broker| (broker.query_key(query).await, turn);
    let (found, _turn) = service.gateway.search(search).await?;
    let ((found, has_more), mut page) = (found?, Page::new(limit));
    let count = found.len();
    for (place, record) in found {
        if page.is_full() {
            break;
        }
        let header =
            |(key, value): (_, Option<_>)| Header { key: Payload(key), value: value.map(Payload) };
        page.push(Record {
            partition: chosen[place].0,
            offset: record.offset.0,
            timestamp: record.timestamp.0,
            key: record.key.map(Payload),
            value: record.value.map(Payload),
            headers: record.headers.into_iter().map(header).collect(),
        });
    }
    Ok(Reply::ok(&Matches {
        truncated: has_more || page.records.len() < count,
        records: page.records,
    }))
}
