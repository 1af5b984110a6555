//! Produce.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse,
    TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use ringmq_record::BatchError;
use ringmq_replica::{Acks, AppendError, Appended};

use super::hints::{Hints, Whereabouts};
use super::{find_target, find_topic, message, text, throttle_millis};
use crate::broker::access::{Operation::Write, Resource};
use crate::broker::monitor::{FrontEnd, RequestKind};
use crate::broker::transactions::{Enrolment, TransactionError};
use crate::broker::{Broker, Durability, PartitionError};
use crate::config::TimestampType;
use crate::kafka::Kafka;
use crate::kafka::errors::{self, Hangup};
use crate::kafka::request::{Admission, Envelope, Request};

const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_WITH_BLAME: i16 = 8;
const FIRST_WITH_HINTS: i16 = 10;
const FIRST_WITH_ABORTABLE: i16 = 11;
const FIRST_THAT_ENROLS: i16 = 12;
const FIRST_WITH_TOPIC_IDS: i16 = 13;
const ALL: i16 = -1;
/// The most records that one response names as the cause of a refusal.
const MAX_BLAMED: usize = 1000;

/// A request whose batches are queued. It gives the response once they are durable.
pub struct Producing {
    response: Pin<Box<dyn Future<Output = ProduceResponse>>>,
    envelope: Envelope,
    acknowledges: bool,
    _admission: Admission,
}

impl Future for Producing {
    type Output = ProduceResponse;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<ProduceResponse> {
        self.response.as_mut().poll(context)
    }
}

impl Producing {
    /// Encodes the response. With `acks=0` there is none, and only hanging up tells of an error.
    pub fn finish(self, response: &ProduceResponse, out: &mut BytesMut) -> Result<(), Hangup> {
        if self.acknowledges {
            return self.envelope.encode(response, out);
        }
        let mut partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        let error =
            partitions.find_map(|partition| ResponseError::try_from_code(partition.error_code));
        error.map_or(Ok(()), |error| Err(Hangup::UnacknowledgedFailure(error)))
    }
}

/// Returns once the batches are queued, so that the next request's come after them.
pub async fn produce(
    kafka: &Kafka,
    mut request: Request,
    throttle: Duration,
) -> Result<Producing, Hangup> {
    let body: ProduceRequest = request.decode()?;
    let (broker, envelope) = (&kafka.broker, request.envelope);
    let began = broker.io().turn_began();
    let acks_are_valid = (-1..=1).contains(&body.acks);
    let metadata = broker.metadata();
    let may_transact = body.transactional_id.as_ref().map_or(Ok(()), |id| {
        kafka.check(Write, Resource::TransactionalId(id)).map_err(PartitionError::from)
    });
    let mut response = ProduceResponse::default().with_throttle_time_ms(throttle_millis(throttle));
    let count = body.topic_data.iter().map(|topic| topic.partition_data.len()).sum();
    let mut batches = Vec::with_capacity(count);
    let mut may_blame = if envelope.version >= FIRST_WITH_BLAME { MAX_BLAMED } else { 0 };
    for sent in body.topic_data {
        let id = (envelope.version >= FIRST_WITH_TOPIC_IDS).then_some(sent.topic_id);
        let topic =
            may_transact.and_then(|()| kafka.permitted_topic(Write, &metadata, &sent.name, id));
        let stamps = topic.is_ok_and(|topic| {
            topic.settings.message_timestamp_type == TimestampType::LogAppendTime
        });
        let mut answers = Vec::with_capacity(sent.partition_data.len());
        for partition in sent.partition_data {
            answers.push(unanswered(partition.index, stamps));
            let records = partition.records.unwrap_or_default();
            batches.push(match (topic, find_target(topic, partition.index, -1)) {
                _ if !acks_are_valid => continue,
                (Ok(topic), _) if topic.is_internal() => Err(PartitionError::Internal),
                (Ok(topic), Ok(target)) => {
                    let allow_zstd = envelope.version >= FIRST_WITH_ZSTD;
                    let checked =
                        broker.check_batch(topic, target.place, &records, allow_zstd).await;
                    if let (Err(PartitionError::Batch(error)), Some(answer)) =
                        (&checked, answers.last_mut())
                        && error.is_of_one_record()
                        && may_blame > 0
                    {
                        let culprits = Box::pin(broker.blame(topic, &records, may_blame)).await;
                        may_blame -= culprits.len();
                        answer.record_errors = culprits.into_iter().map(culprit).collect();
                    }
                    checked
                }
                (Err(error), _) | (_, Err(error)) => Err(error),
            });
        }
        // A copy of the name lets the frame go as soon as its batches are in the log's buffers.
        let name = TopicName(text(sent.name.as_str()));
        let answer = TopicProduceResponse::default().with_name(name).with_topic_id(sent.topic_id);
        response.responses.push(answer.with_partition_responses(answers));
    }
    if let (Some(id), Ok(())) = (&body.transactional_id, may_transact) {
        let how =
            if envelope.version >= FIRST_THAT_ENROLS { Enrolment::Add } else { Enrolment::Verify };
        Box::pin(broker.enrol_batches(id, how, &mut batches)).await;
    } else {
        Broker::refuse_transactional(&mut batches);
    }
    let acks =
        if body.acks == ALL || body.transactional_id.is_some() { Acks::All } else { Acks::Leader };
    let patience = Duration::from_millis(body.timeout_ms.try_into().unwrap_or(0));
    let appending =
        broker.produce(batches, Durability { acks, ..Durability::full(patience) }).await;
    let kafka = kafka.clone();
    let response = Box::pin(async move {
        let outcomes = appending.await;
        let answers =
            response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        for (at, answer) in answers.enumerate() {
            record(answer, outcomes.get(at), envelope.version);
        }
        if outcomes.iter().any(Result::is_err) {
            kafka.broker.count_failed_produce(FrontEnd::Kafka);
            Box::pin(redirect(&kafka, envelope.version, &mut response, &outcomes)).await;
        }
        kafka.broker.count_request(FrontEnd::Kafka, RequestKind::Produce, began);
        response
    });
    Ok(Producing {
        response,
        envelope,
        acknowledges: body.acks != 0,
        _admission: request.admission,
    })
}

/// It lets a client tell the records that were wrong from those that only shared their batch.
fn culprit((position, error): (i32, BatchError)) -> BatchIndexAndErrorMessage {
    let culprit = BatchIndexAndErrorMessage::default().with_batch_index(position);
    culprit.with_batch_index_error_message(message(error))
}

/// Sends the producer on from the partitions that live elsewhere in a cluster.
async fn redirect(
    kafka: &Kafka,
    version: i16,
    response: &mut ProduceResponse,
    outcomes: &[Result<Appended, PartitionError>],
) {
    let (metadata, mut outcomes) = (kafka.broker.metadata(), outcomes.iter());
    let (mut refusals, mut partitions) = (Vec::new(), Vec::new());
    for sent in &mut response.responses {
        let id = (version >= FIRST_WITH_TOPIC_IDS).then_some(sent.topic_id);
        let topic = find_topic(&metadata, &sent.name, id).ok().filter(|_| !metadata.is_alone());
        for (answer, outcome) in sent.partition_responses.iter_mut().zip(&mut outcomes) {
            let Some(partition) = topic.and_then(|it| it.partition(answer.index)) else { continue };
            if let Err(PartitionError::Append(AppendError::UnknownReplica)) = outcome {
                // The replica went, perhaps after it had passed the batch on to one that stays.
                record(answer, Some(&Err(AppendError::Undecided.into())), version);
            } else if version >= FIRST_WITH_HINTS
                && answer.error_code == ResponseError::NotLeaderOrFollower.code()
            {
                refusals.push(answer);
                partitions.push(partition);
            }
        }
    }
    let Hints { leaders, nodes } = kafka.hints(&metadata, &partitions).await;
    for (answer, leader) in refusals.into_iter().zip(leaders) {
        // While this node hands over, it still leads.
        if let Some((id, epoch)) = leader.filter(|(id, _)| *id != kafka.id()) {
            answer.current_leader =
                LeaderIdAndEpoch::default().with_leader_id(id).with_leader_epoch(epoch);
        }
    }
    let endpoint = |Whereabouts { id, host, port, rack }| {
        NodeEndpoint::default().with_node_id(id).with_host(host).with_port(port).with_rack(rack)
    };
    response.node_endpoints = nodes.into_iter().map(endpoint).collect();
}

/// Until it is recorded, the time only says whether the topic stamps its records.
fn unanswered(index: i32, stamps: bool) -> PartitionProduceResponse {
    let answer = PartitionProduceResponse::default().with_index(index).with_base_offset(-1);
    answer.with_log_append_time_ms(if stamps { 0 } else { -1 })
}

/// There is no outcome if the request's `acks` was invalid.
fn record(
    answer: &mut PartitionProduceResponse,
    outcome: Option<&Result<Appended, PartitionError>>,
    version: i16,
) {
    let stamps = std::mem::replace(&mut answer.log_append_time_ms, -1) == 0;
    match outcome {
        Some(Ok(appended)) => {
            answer.base_offset = appended.base_offset.0;
            answer.log_start_offset = appended.start.0;
            if stamps {
                answer.log_append_time_ms = appended.max_time.0;
            }
        }
        Some(Err(error)) => {
            answer.error_code = match error {
                PartitionError::Transaction(TransactionError::NotEnrolled)
                    if version >= FIRST_WITH_ABORTABLE =>
                {
                    ResponseError::TransactionAbortable.code()
                }
                _ => errors::of_partition(*error).code(),
            };
            answer.error_message = message(error);
        }
        None => answer.error_code = ResponseError::InvalidRequiredAcks.code(),
    }
}
