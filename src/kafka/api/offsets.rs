//! ListOffsets and OffsetForLeaderEpoch.

use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};
use ringmq_record::Timestamp;

use super::{epoch_of, find_target, find_topic, isolation_of, term_of};
use crate::broker::{Position, Target};
use crate::kafka::{Kafka, errors};

const FIRST_WITH_EPOCH: i16 = 4;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;

fn position_of(timestamp: i64) -> Position {
    match timestamp {
        LATEST => Position::End,
        EARLIEST | EARLIEST_LOCAL => Position::Start,
        MAX_TIMESTAMP => Position::MaxTime,
        // The rest ask about tiered storage, where nothing is.
        ..0 => Position::Time(Timestamp(i64::MAX)),
        time => Position::Time(Timestamp(time)),
    }
}

pub async fn list_offsets(
    kafka: &Kafka,
    request: ListOffsetsRequest,
    version: i16,
) -> ListOffsetsResponse {
    let isolation = isolation_of(request.isolation_level);
    let metadata = kafka.broker.metadata();
    let mut questions = Vec::new();
    for asked in &request.topics {
        let topic = find_topic(&metadata, &asked.name, None);
        questions.extend(asked.partitions.iter().map(|partition| {
            let target =
                find_target(topic, partition.partition_index, partition.current_leader_epoch)?;
            Ok((Target { isolation, ..target }, position_of(partition.timestamp)))
        }));
    }
    let mut outcomes = kafka.broker.find_offsets(questions).await.into_iter();

    let mut response = ListOffsetsResponse::default();
    for asked in request.topics {
        let answers = asked.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            let answer = ListOffsetsPartitionResponse::default()
                .with_partition_index(partition.partition_index);
            match outcome {
                Ok(Some(found)) => answer
                    .with_offset(found.offset.0)
                    .with_timestamp(found.time.unwrap_or(Timestamp::NONE).0)
                    .with_leader_epoch(if version >= FIRST_WITH_EPOCH {
                        epoch_of(found.term)
                    } else {
                        -1
                    }),
                Ok(None) => answer,
                Err(error) => answer.with_error_code(errors::of_read(error).code()),
            }
        });
        let answer = ListOffsetsTopicResponse::default().with_partitions(answers.collect());
        response.topics.push(answer.with_name(asked.name));
    }
    response
}

pub async fn offset_for_leader_epoch(
    kafka: &Kafka,
    request: OffsetForLeaderEpochRequest,
    _version: i16,
) -> OffsetForLeaderEpochResponse {
    let metadata = kafka.broker.metadata();
    let mut questions = Vec::new();
    for asked in &request.topics {
        let topic = find_topic(&metadata, &asked.topic, None);
        questions.extend(asked.partitions.iter().map(|partition| {
            let target = find_target(topic, partition.partition, partition.current_leader_epoch)?;
            Ok((target, term_of(partition.leader_epoch)))
        }));
    }
    let mut outcomes = kafka.broker.ends_of_terms(questions).await.into_iter();

    let mut response = OffsetForLeaderEpochResponse::default();
    for asked in request.topics {
        let answers = asked.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            let answer = EpochEndOffset::default().with_partition(partition.partition);
            match outcome {
                Ok(Some((term, end))) => {
                    answer.with_leader_epoch(epoch_of(term)).with_end_offset(end.0)
                }
                Ok(None) => answer,
                Err(error) => answer.with_error_code(errors::of_read(error).code()),
            }
        });
        let answer = OffsetForLeaderTopicResult::default().with_partitions(answers.collect());
        response.topics.push(answer.with_topic(asked.topic));
    }
    response
}
