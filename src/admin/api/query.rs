//! Finding records by key.

use ringmq_record::Timestamp;

use super::page::{PAGE_BYTES, Page, shown_record};
use super::{choose, count_within, failure, find_topic};
use crate::admin::error::ApiError;
use crate::admin::model::{self, MAX_MATCHES, Matches};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::remote::KeyQuestion;

const DEFAULT_MATCHES: usize = 100;

pub async fn query(mut request: Request) -> Answer {
    let model::KeyQuery { key, from, to, partitions, limit } = request.parse()?;
    let limit = count_within("limit", limit.unwrap_or(DEFAULT_MATCHES), MAX_MATCHES)?;
    let times = Timestamp(from.unwrap_or(i64::MIN))..=Timestamp(to.unwrap_or(i64::MAX));
    if times.is_empty() {
        return Err(ApiError::invalid("the time range is empty: from is after to"));
    }
    let service = &request.service;
    let metadata = service.gateway.metadata_with(&request.name).await?;
    let chosen = choose(find_topic(&metadata, &request.name)?, partitions.as_deref())?;
    let keys = chosen.clone();
    // One more shows whether there are more.
    let question = KeyQuestion { key: key.0, times, limit: limit + 1, max_bytes: PAGE_BYTES };

    let turn = service.memory.read().await;
    let search = async move |broker: Broker| (broker.query_anywhere(&keys, question).await, turn);
    let (found, _turn) = service.gateway.search(search).await?;
    let (found, has_more) = found.map_err(|failed| {
        let faults = failed.iter().map(|(place, fault)| (chosen[*place].index, fault));
        failure(faults).expect("a partition has failed")
    })?;
    let mut page = Page::new(limit);
    let count = found.len();
    for (place, record) in found {
        if page.is_full() {
            break;
        }
        page.push(shown_record(chosen[place].index, record));
    }
    Ok(Reply::ok(&Matches {
        truncated: has_more || page.records.len() < count,
        records: page.records,
    }))
}
