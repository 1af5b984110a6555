//! Finding the transactions that hold readers back, and aborting them.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_record::Verdict;

use crate::admin::caller::Caller;
use crate::admin::error::{ApiError, Code, quote};
use crate::admin::model::{
    AbortTransaction, AbortedTransaction, Transaction, TransactionList, TransactionPartition,
    TransactionState,
};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::access::{Operation, Resource};
use crate::broker::transactions::{
    Participant, Phase, Selection, TransactionError, TransactionReport,
};

const MAX_LISTED: usize = 1000;

pub async fn list(request: Request) -> Answer {
    let caller = request.caller.clone();
    let look = async move |broker: Broker| survey(&broker, &caller).await;
    let (list, _turn) = request.service.read(look).await?;
    Ok(Reply::ok(&list.map_err(|error| ApiError::new(Code::Unavailable, error.to_string()))?))
}

pub async fn abort(mut request: Request) -> Answer {
    let AbortTransaction {} = request.parse()?;
    let id = request.name.clone();
    let abort = async move |broker: Broker| broker.abort_transaction(&id).await;
    request.service.gateway.call(abort).await?.map_err(|error| {
        let code = match error {
            TransactionError::InvalidId => Code::InvalidName,
            TransactionError::UnknownId => Code::UnknownTransaction,
            TransactionError::InvalidState => Code::NotOpen,
            _ => Code::Unavailable,
        };
        ApiError::new(code, format!("cannot abort {}: {error}", quote(&request.name)))
    })?;
    Ok(Reply::ok(&AbortedTransaction { aborted: request.name }))
}

/// This runs on a shard.
async fn survey(broker: &Broker, caller: &Caller) -> Result<TransactionList, TransactionError> {
    let may_see = |resource: Resource<'_>| caller.may(Operation::Describe, resource);
    let mut reports = broker.transactions_anywhere(Selection::unfinished()).await?;
    reports.retain(|it| may_see(Resource::TransactionalId(&it.id)));
    reports.sort_by_key(|it| it.began);
    let truncated = reports.len() > MAX_LISTED;
    reports.truncate(MAX_LISTED);

    let keys = reports.iter().flat_map(|it| &it.participants).filter_map(|it| match it {
        Participant::Partition(key) => Some(*key),
        Participant::Group(_) => None,
    });
    let keys = Vec::from_iter(keys.collect::<BTreeSet<_>>());
    let extents: BTreeMap<_, _> = keys.iter().zip(broker.extents(&keys).await).collect();
    let (metadata, now) = (broker.metadata(), broker.io().unix_millis());
    let show = |report: TransactionReport| {
        let (mut partitions, mut groups) = (Vec::new(), Vec::new());
        for participant in report.participants {
            match participant {
                Participant::Partition(key) => {
                    let topic = metadata.topic_by_id(key.topic).map(|topic| topic.name());
                    let topic = topic.filter(|name| may_see(Resource::Topic(name)));
                    partitions.extend(topic.map(|name| TransactionPartition {
                        topic: name.to_owned(),
                        partition: key.index,
                        held_back: extents[&key].as_ref().ok().map(|it| it.end.0 - it.stable_end.0),
                    }));
                }
                Participant::Group(group) => {
                    groups.extend(may_see(Resource::Group(&group)).then_some(group));
                }
            }
        }
        let began = report.began.map_or(now, |time| time.0);
        Transaction {
            id: report.id,
            state: match report.state {
                Phase::Ending(it) if it.verdict == Verdict::Commit => TransactionState::Committing,
                Phase::Ending(_) => TransactionState::Aborting,
                _ => TransactionState::Open,
            },
            producer_id: report.producer.id.0,
            producer_epoch: report.producer.epoch.0,
            began,
            age_ms: (now - began).try_into().unwrap_or(0),
            timeout_ms: report.timeout.as_millis() as u64,
            partitions,
            groups,
        }
    };
    Ok(TransactionList { transactions: reports.into_iter().map(show).collect(), truncated })
}
