//! Finding transactions and their producers, and aborting them.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::describe_transactions_response::{self as described, TopicData};
use kafka_protocol::messages::list_transactions_response as listed;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeProducersResponse, DescribeTransactionsRequest,
    DescribeTransactionsResponse, ListTransactionsRequest, ListTransactionsResponse, TopicName,
    TransactionalId, WriteTxnMarkersRequest, WriteTxnMarkersResponse,
};
use ringmq_record::{ProducerId, Verdict};
use ringmq_replica::ActiveProducer;

use crate::broker::groups::consumer::Pattern;
use crate::broker::groups::partition_of;
use crate::broker::transactions::{Participant, Phase, Selection, TransactionReport};
use crate::cluster::{Metadata, OFFSETS_TOPIC};
use crate::kafka::api::refusal::distinct;
use crate::kafka::api::{find_target, find_topic, life_of, message, text};
use crate::kafka::{Kafka, errors};

/// Kafka's states. No id is ever seen in the last two.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareAbort",
    "PrepareCommit",
    "CompleteAbort",
    "CompleteCommit",
    "Dead",
    "PrepareEpochFence",
];

fn state_name(phase: Phase) -> &'static str {
    match phase {
        Phase::Idle(None) => "Empty",
        Phase::Open => "Ongoing",
        Phase::Ending(marker) if marker.verdict == Verdict::Abort => "PrepareAbort",
        Phase::Ending(_) => "PrepareCommit",
        Phase::Idle(Some(Verdict::Abort)) => "CompleteAbort",
        Phase::Idle(Some(Verdict::Commit)) => "CompleteCommit",
    }
}

pub async fn list_transactions(
    kafka: &Kafka,
    request: ListTransactionsRequest,
    _version: i16,
) -> ListTransactionsResponse {
    let response = ListTransactionsResponse::default();
    let pattern = request.transactional_id_pattern.filter(|it| !it.is_empty());
    let Ok(pattern) = pattern.map(|it| Pattern::new(&it)).transpose() else {
        return response.with_error_code(ResponseError::InvalidRegularExpression.code());
    };
    let mut producers: Vec<_> =
        request.producer_id_filters.iter().map(|it| ProducerId(it.0)).collect();
    producers.sort_unstable();
    let running_for = u64::try_from(request.duration_filter).ok().map(Duration::from_millis);
    let _turn = kafka.broker.memory().group_reports.acquire(1).await;
    let selection = Selection { producers, running_for, ..Selection::default() };
    let reports = match kafka.broker.transactions_here(selection).await {
        Ok(reports) => reports,
        Err(error) => return response.with_error_code(errors::of_transaction(error).code()),
    };
    let is_asked = |state: &&str| request.state_filters.iter().any(|it| it == *state);
    let states: Vec<_> = STATES.into_iter().filter(is_asked).collect();
    let mut listing = Vec::new();
    for TransactionReport { id, producer, state, .. } in reports {
        let state = state_name(state);
        if (request.state_filters.is_empty() || states.contains(&state))
            && pattern.as_ref().is_none_or(|pattern| pattern.matches(&id))
        {
            let entry = listed::TransactionState::default().with_transaction_state(state.into());
            let entry = entry.with_transactional_id(TransactionalId(id.into()));
            listing.push(entry.with_producer_id(producer.id.0.into()));
        }
        kafka.broker.io().share_time().await;
    }
    let unknown = request.state_filters.iter().filter(|it| !STATES.contains(&it.as_str()));
    response.with_unknown_state_filters(unknown.cloned().collect()).with_transaction_states(listing)
}

/// A group appears as the partition that stores it, as in Kafka.
fn topics_of(participants: &[Participant], metadata: &Metadata) -> Vec<TopicData> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for participant in participants {
        let found = match participant {
            Participant::Partition(key) => {
                metadata.topic_by_id(key.topic).map(|it| (it, key.index))
            }
            Participant::Group(group) => metadata
                .topic(OFFSETS_TOPIC)
                .map(|it| (it, partition_of(group, it.partition_count()))),
        };
        found
            .into_iter()
            .for_each(|(topic, index)| topics.entry(topic.name()).or_default().push(index));
    }
    let data = |(name, indexes)| {
        TopicData::default().with_topic(TopicName(text(name))).with_partitions(indexes)
    };
    topics.into_iter().map(data).collect()
}

pub async fn describe_transactions(
    kafka: &Kafka,
    request: DescribeTransactionsRequest,
    _version: i16,
) -> DescribeTransactionsResponse {
    let mut response = DescribeTransactionsResponse::default();
    for id in distinct(request.transactional_ids, Clone::clone) {
        let report = kafka.broker.describe_transaction(&id).await;
        let state = described::TransactionState::default().with_transactional_id(id);
        response.transaction_states.push(match report {
            Ok(it) => state
                .with_transaction_state(state_name(it.state).into())
                .with_transaction_timeout_ms(it.timeout.as_millis() as i32)
                .with_transaction_start_time_ms(it.began.map_or(-1, |time| time.0))
                .with_producer_id(it.producer.id.0.into())
                .with_producer_epoch(it.producer.epoch.0)
                .with_topics(topics_of(&it.participants, &kafka.broker.metadata())),
            Err(error) => state.with_error_code(errors::of_transaction(error).code()),
        });
    }
    response
}

fn producer_state(it: ActiveProducer) -> ProducerState {
    ProducerState::default()
        .with_producer_id(it.life.id.0.into())
        .with_producer_epoch(it.life.epoch.0.into())
        .with_last_sequence(it.last_sequence.map_or(-1, |sequence| sequence.0))
        .with_last_timestamp(it.last_seen.0)
        .with_coordinator_epoch(-1)
        .with_current_txn_start_offset(it.open_since.map_or(-1, |offset| offset.0))
}

pub async fn describe_producers(
    kafka: &Kafka,
    request: DescribeProducersRequest,
    _version: i16,
) -> DescribeProducersResponse {
    let _turn = kafka.broker.memory().group_reports.acquire(1).await;
    let (metadata, mut response) = (kafka.broker.metadata(), DescribeProducersResponse::default());
    let mut seen = HashSet::new();
    for asked in request.topics {
        let (topic, mut answers) = (find_topic(&metadata, &asked.name, None), Vec::new());
        for index in asked.partition_indexes {
            if !seen.insert((asked.name.clone(), index)) {
                continue;
            }
            let answer = PartitionResponse::default().with_partition_index(index);
            let producers = async { kafka.broker.producers(find_target(topic, index, -1)?).await };
            answers.push(match producers.await {
                Ok(all) => {
                    answer.with_active_producers(all.into_iter().map(producer_state).collect())
                }
                Err(error) => answer
                    .with_error_code(errors::of_read(error).code())
                    .with_error_message(message(error)),
            });
        }
        response
            .topics
            .push(TopicResponse::default().with_name(asked.name).with_partitions(answers));
    }
    response
}

/// For an operator's abort. Nodes send each other markers over their own links, so a commit is refused.
pub async fn write_txn_markers(
    kafka: &Kafka,
    request: WriteTxnMarkersRequest,
    _version: i16,
) -> WriteTxnMarkersResponse {
    let (metadata, mut response) = (kafka.broker.metadata(), WriteTxnMarkersResponse::default());
    for marker in request.markers {
        let producer = life_of(marker.producer_id, marker.producer_epoch);
        let mut result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
        for asked in marker.topics {
            let (topic, mut answers) = (find_topic(&metadata, &asked.name, None), Vec::new());
            for index in asked.partition_indexes {
                let abort = async {
                    kafka
                        .broker
                        .abort_in_partition(find_target(topic, index, -1)?.place, producer)
                        .await
                };
                let error = match marker.transaction_result {
                    true => Some(ResponseError::InvalidRequest),
                    false => abort.await.err().map(errors::of_partition),
                };
                if error.is_none() {
                    let (id, name) = (marker.producer_id.0, asked.name.as_str());
                    kafka.caller().record(format_args!(
                        "aborted the transaction of producer {id} in partition {index} of topic {name:?}"
                    ));
                }
                let answer =
                    WritableTxnMarkerPartitionResult::default().with_partition_index(index);
                answers.push(answer.with_error_code(error.map_or(0, |error| error.code())));
            }
            let topic = WritableTxnMarkerTopicResult::default().with_name(asked.name);
            result.topics.push(topic.with_partitions(answers));
        }
        response.markers.push(result);
    }
    response
}
