//! What a transactional producer asks of its coordinator.

pub mod admin;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse, InitProducerIdRequest,
    InitProducerIdResponse,
};
use ringmq_record::{ProducerEpoch, ProducerLife, Verdict};

use super::{duration_of, life_of};
use crate::broker::remote::PartitionKey;
use crate::broker::transactions::{End, Enrol, Enrolment, Participant, TransactionError};
use crate::kafka::{Kafka, errors};

/// The level of Kafka's feature at which writes enrol themselves, and each end bumps the epoch.
pub const FEATURE: (&str, i16) = ("transaction.version", 2);

const FIRST_WITH_FENCED: i16 = 2;
const FIRST_INIT_WITH_FENCED: i16 = 4;
const FIRST_WITH_MANY_TRANSACTIONS: i16 = 4;
const FIRST_END_WITH_BUMP: i16 = 5;

fn code(error: TransactionError, knows_fenced: bool) -> i16 {
    match errors::of_transaction(error) {
        ResponseError::ProducerFenced if !knows_fenced => {
            ResponseError::InvalidProducerEpoch.code()
        }
        error => error.code(),
    }
}

pub async fn init_producer_id(
    kafka: &Kafka,
    request: InitProducerIdRequest,
    version: i16,
) -> InitProducerIdResponse {
    let (broker, was) = (&kafka.broker, life_of(request.producer_id, request.producer_epoch));
    let producer = match request.transactional_id {
        _ if (was.id.0 == -1) != (was.epoch.0 == -1) => Err(ResponseError::InvalidRequest.code()),
        Some(id) => {
            let timeout = duration_of(request.transaction_timeout_ms);
            let taking = broker.init_transactions(&id, (was.id.0 != -1).then_some(was), timeout);
            taking.await.map_err(|error| code(error, version >= FIRST_INIT_WITH_FENCED))
        }
        // It gets a new id even if it sends its old one.
        None => match broker.new_producer_id().await {
            Ok(id) => Ok(ProducerLife { id, epoch: ProducerEpoch(0) }),
            // There is no controller, or its disk is full. Clients try again on this error.
            Err(_) => Err(ResponseError::CoordinatorLoadInProgress.code()),
        },
    };
    let response = InitProducerIdResponse::default();
    match producer {
        Ok(it) => response.with_producer_id(it.id.0.into()).with_producer_epoch(it.epoch.0),
        Err(code) => response.with_error_code(code).with_producer_epoch(-1),
    }
}

pub async fn add_partitions_to_txn(
    kafka: &Kafka,
    request: AddPartitionsToTxnRequest,
    version: i16,
) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if version < FIRST_WITH_MANY_TRANSACTIONS {
        let producer =
            life_of(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
        let (id, topics) = (request.v3_and_below_transactional_id, request.v3_and_below_topics);
        let results = add_partitions(kafka, (&id, producer), topics, Enrolment::Add, version).await;
        return response.with_results_by_topic_v3_and_below(results);
    }
    for it in request.transactions {
        let owner = (it.transactional_id.as_str(), life_of(it.producer_id, it.producer_epoch));
        let how = if it.verify_only { Enrolment::Verify } else { Enrolment::Add };
        let results = add_partitions(kafka, owner, it.topics, how, version).await;
        let result = AddPartitionsToTxnResult::default().with_transactional_id(it.transactional_id);
        response.results_by_transaction.push(result.with_topic_results(results));
    }
    response
}

/// All are added, or none.
async fn add_partitions(
    kafka: &Kafka,
    (id, producer): (&str, ProducerLife),
    topics: Vec<AddPartitionsToTxnTopic>,
    how: Enrolment,
    version: i16,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut metadata = std::sync::Arc::clone(&kafka.broker.metadata());
    if topics.iter().any(|it| metadata.topic(&it.name).is_none()) {
        metadata = kafka.broker.fresh_metadata().await;
    }
    let find = |name: &str, index| match metadata.topic(name) {
        Some(topic) if topic.is_internal() => Err(ResponseError::TopicAuthorizationFailed),
        Some(topic) if topic.partition(index).is_some() => {
            Ok(Participant::Partition(PartitionKey { topic: topic.id(), index }))
        }
        _ => Err(ResponseError::UnknownTopicOrPartition),
    };
    let named =
        topics.iter().flat_map(|it| it.partitions.iter().map(|&index| find(&it.name, index)));
    let shared = match named.collect() {
        Ok(participants) => {
            let request = Enrol { producer, participants, how, metadata: metadata.edition() };
            let enrolled = kafka.broker.enrol_here(id, request).await;
            enrolled.err().map_or(0, |error| code(error, version >= FIRST_WITH_FENCED))
        }
        Err(_) => ResponseError::OperationNotAttempted.code(),
    };
    let result = |topic: &AddPartitionsToTxnTopic| {
        let results = topic.partitions.iter().map(|&index| {
            let code = find(&topic.name, index).err().map_or(shared, |error| error.code());
            let result = AddPartitionsToTxnPartitionResult::default().with_partition_index(index);
            result.with_partition_error_code(code)
        });
        let result = AddPartitionsToTxnTopicResult::default().with_name(topic.name.clone());
        result.with_results_by_partition(results.collect())
    };
    topics.iter().map(result).collect()
}

pub async fn add_offsets_to_txn(
    kafka: &Kafka,
    request: AddOffsetsToTxnRequest,
    version: i16,
) -> AddOffsetsToTxnResponse {
    let enrol = Enrol {
        producer: life_of(request.producer_id, request.producer_epoch),
        participants: vec![Participant::Group(request.group_id.to_string())],
        how: Enrolment::Add,
        metadata: Default::default(),
    };
    let error = kafka.broker.enrol_here(&request.transactional_id, enrol).await.err();
    let code = error.map_or(0, |error| code(error, version >= FIRST_WITH_FENCED));
    AddOffsetsToTxnResponse::default().with_error_code(code)
}

pub async fn end_txn(kafka: &Kafka, request: EndTxnRequest, version: i16) -> EndTxnResponse {
    let end = End {
        producer: life_of(request.producer_id, request.producer_epoch),
        verdict: if request.committed { Verdict::Commit } else { Verdict::Abort },
        bumps_epoch: version >= FIRST_END_WITH_BUMP,
    };
    let response = EndTxnResponse::default();
    match kafka.broker.end_transaction(&request.transactional_id, end).await {
        Ok(next) if end.bumps_epoch => {
            response.with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch.0)
        }
        Ok(_) => response,
        Err(error) => response.with_error_code(code(error, version >= FIRST_WITH_FENCED)),
    }
}
