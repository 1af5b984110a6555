//! DescribeLogDirs.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use super::metadata::BYTES_PER_PARTITION;
use super::text;
use crate::broker::locate;
use crate::cluster::{Metadata, Topic};
use crate::kafka::Kafka;

/// The data directory is the one log directory.
pub async fn describe_log_dirs(
    kafka: &Kafka,
    request: DescribeLogDirsRequest,
    _version: i16,
) -> DescribeLogDirsResponse {
    let (broker, metadata) = (&kafka.broker, kafka.broker.metadata());
    let count = match &request.topics {
        None => metadata.partition_count() + metadata.topics().count(),
        Some(asked) => asked.iter().map(|topic| topic.partitions.len() + 1).sum(),
    };
    let _building = kafka.room_for(count * BYTES_PER_PARTITION).await;
    let topics = existing_partitions(&metadata, request);
    let places = topics
        .iter()
        .flat_map(|(topic, indexes)| indexes.iter().map(|&index| locate(topic, index)));
    let mut statuses = broker.statuses(places).await.into_iter();

    let mut result = DescribeLogDirsResult::default();
    for (topic, indexes) in topics {
        let partitions = indexes.into_iter().zip(&mut statuses).filter_map(|(index, status)| {
            let partition = DescribeLogDirsPartition::default().with_partition_index(index);
            Some(partition.with_partition_size(signed(status.ok()?.bytes)))
        });
        let answer = DescribeLogDirsTopic::default().with_name(TopicName(text(topic.name())));
        result.topics.push(answer.with_partitions(partitions.collect()));
    }
    let directory = &broker.settings().data_dir;
    result.log_dir = text(std::path::absolute(directory).as_ref().unwrap_or(directory).display());
    match broker.io().space(directory) {
        Ok(space) => {
            (result.total_bytes, result.usable_bytes) =
                (signed(space.total), signed(space.available));
        }
        Err(_) => result.error_code = ResponseError::KafkaStorageError.code(),
    }
    DescribeLogDirsResponse::default().with_results(vec![result])
}

fn signed(bytes: u64) -> i64 {
    i64::try_from(bytes).unwrap_or(i64::MAX)
}

/// The partitions that the request names and that exist, each once.
fn existing_partitions(
    metadata: &Metadata,
    request: DescribeLogDirsRequest,
) -> Vec<(&Topic, Vec<i32>)> {
    let Some(asked) = request.topics else {
        let all = |topic: &Topic| (0..topic.partition_count() as i32).collect();
        return metadata.topics().map(|topic| (topic, all(topic))).collect();
    };
    let mut found = BTreeMap::new();
    for asked in asked {
        let Some(topic) = metadata.topic(&asked.topic) else { continue };
        for index in asked.partitions.into_iter().filter(|&index| locate(topic, index).is_ok()) {
            found.entry(topic.name()).or_insert((topic, BTreeSet::new())).1.insert(index);
        }
    }
    found.into_values().map(|(topic, indexes)| (topic, Vec::from_iter(indexes))).collect()
}
