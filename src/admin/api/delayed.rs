//! Listing and cancelling the messages that wait for a time or a decision.

use futures_util::{StreamExt, stream};
use ringmq_record::{Offset, Timestamp};

use super::page::{PAGE_BYTES, shown_record};
use super::{count_within, find_topic};
use crate::admin::caller::Caller;
use crate::admin::error::{ApiError, Code, quote};
use crate::admin::model::{
    CancelDelayed, DelayedList, DelayedMessage, ListDelayed, Record, WaitsFor,
};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::access::{Operation, Resource};
use crate::broker::holding::{Awaiting, Pending, Survey, SurveyTerms, Ticket};
use crate::broker::remote::FaultKind;

const DEFAULT_LISTED: usize = 50;
const MAX_LISTED: usize = 200;
const READS_AT_ONCE: usize = 8;

pub async fn list(mut request: Request) -> Answer {
    let ListDelayed { topic, after, limit } = request.parse()?;
    let limit = count_within("limit", limit.unwrap_or(DEFAULT_LISTED), MAX_LISTED)?;
    let after = after.as_deref().map(parse_ticket).transpose()?;
    let (service, caller) = (&request.service, request.caller.clone());
    let topic = match topic {
        Some(name) => {
            caller.require(Operation::Read, Resource::Topic(&name))?;
            Some(find_topic(&*service.gateway.metadata_with(&name).await?, &name)?.id())
        }
        None => None,
    };
    let terms = SurveyTerms { topic, after, limit };
    let (list, _turn) =
        service.read(async move |broker| survey(&broker, &caller, terms).await).await?;
    Ok(Reply::ok(&list?))
}

pub async fn cancel(mut request: Request) -> Answer {
    let cancel: CancelDelayed = request.parse()?;
    let (gateway, ticket) = (&request.service.gateway, parse_ticket(&cancel.ticket)?);
    let topic = find_topic(&*gateway.metadata_with(&request.name).await?, &request.name)?.id();
    let recall = async move |broker: Broker| {
        let absent = || ApiError::new(Code::UnknownMessage, "no such message waits for its time");
        broker.fresh_metadata().await;
        let held = broker.held_at(ticket).ok_or_else(absent)?;
        broker.recall(held, ticket.due, topic).await.map_err(|fault| match fault.kind {
            FaultKind::OutOfRange => absent(),
            _ => fault.into(),
        })
    };
    gateway.call(recall).await??;
    Ok(Reply::ok(&cancel))
}

/// This and [`load`] run on a shard.
async fn survey(
    broker: &Broker,
    caller: &Caller,
    terms: SurveyTerms,
) -> Result<DelayedList, ApiError> {
    let Survey { pending, mut horizon } = broker.survey_held(terms).await?;
    let (metadata, mut chosen, mut bytes) = (broker.metadata(), Vec::new(), 0);
    for it in pending {
        let topic = metadata.topic_by_id(it.destination.topic).map(|topic| topic.name());
        if let Some(topic) = topic.filter(|name| caller.may(Operation::Read, Resource::Topic(name)))
        {
            chosen.push((it, topic.to_owned()));
            bytes += it.bytes as usize;
        }
        if bytes >= PAGE_BYTES {
            horizon = Some(it.ticket);
            break;
        }
    }
    let loads = stream::iter(chosen).map(|(it, topic)| load(broker, it, topic));
    let loaded: Vec<_> = loads.buffered(READS_AT_ONCE).collect().await;
    let messages = loaded.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?;
    Ok(DelayedList { messages, next: horizon.map(show_ticket) })
}

/// `None` if it has gone since the survey.
async fn load(
    broker: &Broker,
    Pending { ticket, destination, awaiting, .. }: Pending,
    topic: String,
) -> Result<Option<DelayedMessage>, ApiError> {
    let Some(held) = broker.held_at(ticket) else { return Ok(None) };
    let record = match broker.held_message(held).await {
        Err(fault) if fault.kind == FaultKind::OutOfRange => return Ok(None),
        outcome => outcome?.1,
    };
    let Record { partition, timestamp, key, value, headers, .. } =
        shown_record(destination.index, record);
    Ok(Some(DelayedMessage {
        ticket: show_ticket(ticket),
        waits_for: match awaiting {
            Awaiting::Time => WaitsFor::Time,
            Awaiting::Decision => WaitsFor::Decision,
            Awaiting::Destination => WaitsFor::Partition,
        },
        due: Some(ticket.due.0).filter(|due| *due > 0),
        topic,
        partition,
        timestamp,
        key,
        value,
        headers,
    }))
}

fn show_ticket(Ticket { due, partition, offset }: Ticket) -> String {
    format!("{}.{partition}.{}", due.0, offset.0)
}

fn parse_ticket(text: &str) -> Result<Ticket, ApiError> {
    let parse = || {
        let (due, rest) = text.split_once('.')?;
        let (partition, offset) = rest.split_once('.')?;
        let (due, offset) = (Timestamp(due.parse().ok()?), Offset(offset.parse().ok()?));
        Some(Ticket { due, partition: partition.parse().ok()?, offset })
    };
    parse().ok_or_else(|| {
        ApiError::invalid(format!("{} is not a ticket from a list of messages", quote(text)))
    })
}
