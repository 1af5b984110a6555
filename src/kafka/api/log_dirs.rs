//! DescribeLogDirs and AlterReplicaLogDirs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, DescribeLogDirsRequest,
    DescribeLogDirsResponse, TopicName,
};

use super::metadata::BYTES_PER_PARTITION;
use super::text;
use crate::broker::{DirectoryStatus, locate};
use crate::cluster::{Metadata, Topic};
use crate::kafka::Kafka;

/// Each data directory is a log directory, with the replicas in its logs.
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

    let directories = broker.data_directories().await;
    let mut results: Vec<_> = directories.iter().map(describe).collect();
    for (topic, indexes) in topics {
        let name = TopicName(text(topic.name()));
        for (index, status) in indexes.into_iter().zip(&mut statuses) {
            let (Ok(place), Ok(status)) = (locate(topic, index), status) else { continue };
            let home = directories.iter().position(|it| it.logs.contains(&place.log));
            let Some(listed) = home.map(|at| &mut results[at].topics) else { continue };
            let partition = DescribeLogDirsPartition::default().with_partition_index(index);
            let partition = partition.with_partition_size(signed(status.bytes));
            match listed.last_mut().filter(|last| last.name == name) {
                Some(last) => last.partitions.push(partition),
                None => {
                    let answer = DescribeLogDirsTopic::default().with_name(name.clone());
                    listed.push(answer.with_partitions(vec![partition]));
                }
            }
        }
    }
    DescribeLogDirsResponse::default().with_results(results)
}

fn describe(
    DirectoryStatus { path, is_online, space, .. }: &DirectoryStatus,
) -> DescribeLogDirsResult {
    DescribeLogDirsResult::default()
        .with_log_dir(text(absolute(path).display()))
        .with_error_code(if *is_online { 0 } else { ResponseError::KafkaStorageError.code() })
        .with_total_bytes(space.map_or(-1, |space| signed(space.total)))
        .with_usable_bytes(space.map_or(-1, |space| signed(space.available)))
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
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

/// A replica stays in its log, so this only confirms one that is where it is wanted. The plans
/// that the reassignment tool prints for a rollback name directories, and need that much.
pub async fn alter_replica_log_dirs(
    kafka: &Kafka,
    request: AlterReplicaLogDirsRequest,
    _version: i16,
) -> AlterReplicaLogDirsResponse {
    let (directories, metadata) = (kafka.broker.data_directories().await, kafka.broker.metadata());
    let paths: Vec<_> = directories.iter().map(|it| absolute(&it.path)).collect();
    let mut response = AlterReplicaLogDirsResponse::default();
    for asked in request.dirs {
        let wanted = paths.iter().position(|path| path == Path::new(asked.path.as_str()));
        for topic in asked.topics {
            let answer = |&index: &i32| {
                let place = metadata.topic(&topic.name).and_then(|it| locate(it, index).ok());
                let error = match (wanted.map(|at| &directories[at]), place) {
                    (None, _) => Some(ResponseError::LogDirNotFound),
                    (Some(wanted), _) if !wanted.is_online => {
                        Some(ResponseError::KafkaStorageError)
                    }
                    // The tool asks again, until the replica has arrived.
                    (_, None) => Some(ResponseError::ReplicaNotAvailable),
                    (Some(wanted), Some(place)) if wanted.logs.contains(&place.log) => None,
                    _ => Some(ResponseError::PolicyViolation),
                };
                let answer =
                    AlterReplicaLogDirPartitionResult::default().with_partition_index(index);
                answer.with_error_code(error.map_or(0, |error| error.code()))
            };
            let answers = topic.partitions.iter().map(answer).collect();
            let answer = AlterReplicaLogDirTopicResult::default().with_partitions(answers);
            response.results.push(answer.with_topic_name(topic.name));
        }
    }
    response
}
