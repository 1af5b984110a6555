//! DeleteRecords.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use ringmq_record::Offset;

use super::{find_target, find_topic};
use crate::broker::{PartitionError, Target};
use crate::cluster::{Metadata, Topic};
use crate::kafka::{Kafka, errors};

const HIGH_WATERMARK: i64 = -1;

pub async fn delete_records(
    kafka: &Kafka,
    request: DeleteRecordsRequest,
    _version: i16,
) -> DeleteRecordsResponse {
    let metadata = kafka.broker.metadata();
    let mut plans = Vec::new();
    for asked in &request.topics {
        let topic = find_topic(&metadata, &asked.name, None);
        plans.extend(
            asked.partitions.iter().map(|partition| plan_deletion(&metadata, topic, partition)),
        );
    }
    let allowed = plans.iter().flatten().copied().map(Ok).collect();
    let mut starts = kafka.broker.delete_records(allowed).await.into_iter();
    let mut outcomes = plans.into_iter().map(|plan| {
        plan.and_then(|_| starts.next().expect("one for each plan").map_err(errors::of_partition))
    });

    let mut response = DeleteRecordsResponse::default();
    for asked in request.topics {
        let answers = asked.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            if let Ok(start) = outcome {
                let (name, index) = (asked.name.as_str(), partition.partition_index);
                kafka.caller().record(format_args!(
                    "deleted the records before {start} of partition {index} of topic {name:?}"
                ));
            }
            DeleteRecordsPartitionResult::default()
                .with_partition_index(partition.partition_index)
                .with_low_watermark(outcome.map_or(-1, |start| start.0))
                .with_error_code(outcome.map_or_else(|error| error.code(), |_| 0))
        });
        let answer = DeleteRecordsTopicResult::default().with_partitions(answers.collect());
        response.topics.push(answer.with_name(asked.name));
    }
    response
}

fn plan_deletion(
    metadata: &Metadata,
    topic: Result<&Topic, PartitionError>,
    asked: &DeleteRecordsPartition,
) -> Result<(Target, Option<Offset>), ResponseError> {
    let target = find_target(topic, asked.partition_index, -1).map_err(errors::of_partition)?;
    let topic = topic.map_err(errors::of_partition)?;
    metadata.check_not_owned(topic.id()).map_err(|error| errors::of_change(&error))?;
    let policy = topic.settings.cleanup_policy;
    match asked.offset {
        _ if topic.is_internal() => Err(errors::of_partition(PartitionError::Internal)),
        _ if policy.compact && !policy.delete => Err(ResponseError::PolicyViolation),
        HIGH_WATERMARK => Ok((target, None)),
        ..0 => Err(ResponseError::OffsetOutOfRange),
        offset => Ok((target, Some(Offset(offset)))),
    }
}
