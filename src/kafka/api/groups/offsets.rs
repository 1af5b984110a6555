//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    GroupId, OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchRequest, OffsetFetchResponse, TopicName,
};

use super::{code, committer, new_offsets};
use crate::broker::groups::{Caller, CommittedOffset, FoundOffsets, GroupError, OffsetQuery};
use crate::cluster::check_topic_name;
use crate::kafka::Kafka;
use crate::kafka::api::refusal::distinct;
use crate::kafka::api::{Response, epoch_of, text};
use crate::kafka::errors::Hangup;
use crate::kafka::request::Request;

const FIRST_COMMIT_WITH_EPOCHS: i16 = 9;
const FIRST_FETCH_WITH_GROUP_ERROR: i16 = 2;
const FIRST_FETCH_WITH_EPOCHS: i16 = 5;
const FIRST_FETCH_WITH_MANY_GROUPS: i16 = 8;

pub async fn offset_commit(
    kafka: &Kafka,
    request: OffsetCommitRequest,
    version: i16,
) -> OffsetCommitResponse {
    let instance = request.group_instance_id.as_ref();
    let caller = committer(&request.member_id, instance, request.generation_id_or_member_epoch);
    let retention = u64::try_from(request.retention_time_ms).ok().map(Duration::from_millis);
    let offsets = new_offsets!(&request.topics, retention);
    let count = offsets.len();
    let outcomes = kafka.broker.commit_offsets(&request.group_id, caller, offsets).await;
    let refusal = |error| match error {
        GroupError::NotEmpty => GroupError::UnknownMember,
        GroupError::UnknownGroup | GroupError::StaleEpoch if version < FIRST_COMMIT_WITH_EPOCHS => {
            GroupError::WrongGeneration
        }
        other => other,
    };
    let mut outcomes =
        outcomes.unwrap_or_else(|error| vec![Err(refusal(error)); count]).into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(outcome.err().map_or(0, code))
        });
        let partitions = partitions.collect();
        OffsetCommitResponseTopic::default().with_name(topic.name).with_partitions(partitions)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

/// Topics and their partitions; `None` asks for all that have an offset.
type Asked = Option<Vec<(TopicName, Vec<i32>)>>;

pub async fn offset_fetch(kafka: &Kafka, request: Request) -> Result<Response, Hangup> {
    let version = request.envelope.version;
    let fetch = async |body| match version {
        FIRST_FETCH_WITH_MANY_GROUPS.. => of_many(kafka, body).await,
        _ => of_one(kafka, body, version).await,
    };
    kafka.report(request, fetch).await
}

async fn of_many(kafka: &Kafka, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let mut response = OffsetFetchResponse::default();
    for group in distinct(request.groups, |group| group.group_id.clone()) {
        let asked = group.topics.map(|topics| {
            topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect()
        });
        let caller =
            committer(group.member_id.as_deref().unwrap_or_default(), None, group.member_epoch);
        let mut answer =
            of_group(kafka, group.group_id, asked, caller, request.require_stable).await;
        answer.topics.retain(|_| answer.error_code == 0);
        response.groups.push(answer);
    }
    response
}

async fn of_one(kafka: &Kafka, request: OffsetFetchRequest, version: i16) -> OffsetFetchResponse {
    let asked = request.topics.map(|topics| {
        topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect()
    });
    let group = of_group(kafka, request.group_id, asked, None, request.require_stable).await;
    if group.error_code != 0 && version >= FIRST_FETCH_WITH_GROUP_ERROR {
        return OffsetFetchResponse::default().with_error_code(group.error_code);
    }
    let partition = |found: OffsetFetchResponsePartitions| {
        let has_epoch = version >= FIRST_FETCH_WITH_EPOCHS;
        OffsetFetchResponsePartition::default()
            .with_partition_index(found.partition_index)
            .with_committed_offset(found.committed_offset)
            .with_committed_leader_epoch(if has_epoch { found.committed_leader_epoch } else { -1 })
            .with_metadata(found.metadata)
            .with_error_code(if group.error_code == 0 {
                found.error_code
            } else {
                group.error_code
            })
    };
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(partition).collect();
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions)
    });
    OffsetFetchResponse::default().with_topics(topics.collect())
}

/// With an error, the partitions that were asked for are listed without offsets.
async fn of_group(
    kafka: &Kafka,
    group: GroupId,
    mut asked: Asked,
    caller: Option<Caller>,
    require_stable: bool,
) -> OffsetFetchResponseGroup {
    let is_possible = |name: &str| {
        kafka.broker.metadata().topic(name).is_some() || check_topic_name(name).is_ok()
    };
    // Each is answered once, or four bytes of a request could draw all of an offset's metadata.
    let wanted = asked.as_mut().map(|topics| {
        let mut wanted = HashSet::new();
        for (name, partitions) in topics.iter_mut().filter(|(name, _)| is_possible(name)) {
            let name = Arc::<str>::from(name.as_str());
            partitions.retain(|&partition| wanted.insert((name.clone(), partition)));
        }
        wanted.into_iter().collect()
    });
    let found = kafka.broker.query_offsets(&group, OffsetQuery { wanted, caller }).await;
    let error_code = found.as_ref().err().map_or(0, |error| code(*error));
    let FoundOffsets { committed: found, unstable } = found.unwrap_or_default();
    let asked = asked.unwrap_or_else(|| {
        let topics = found.chunk_by(|a, b| a.topic == b.topic);
        let name = |offsets: &[CommittedOffset]| TopicName(text(&offsets[0].topic));
        topics.map(|all| (name(all), all.iter().map(|one| one.partition).collect())).collect()
    });
    let topics = asked.into_iter().map(|(name, partitions)| {
        let partitions = partitions.into_iter().map(|partition| {
            let key = (name.as_str(), partition);
            if require_stable && unstable.binary_search_by(|it| (&*it.0, it.1).cmp(&key)).is_ok() {
                return fetched(partition, None)
                    .with_error_code(ResponseError::UnstableOffsetCommit.code());
            }
            let at = found.binary_search_by(|one| (&*one.topic, one.partition).cmp(&key));
            fetched(partition, at.ok().map(|at| &found[at]))
        });
        OffsetFetchResponseTopics::default().with_partitions(partitions.collect()).with_name(name)
    });
    OffsetFetchResponseGroup::default()
        .with_group_id(group)
        .with_error_code(error_code)
        .with_topics(topics.collect())
}

fn fetched(partition: i32, found: Option<&CommittedOffset>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(partition)
        .with_committed_offset(found.map_or(-1, |found| found.offset.0))
        .with_committed_leader_epoch(found.and_then(|found| found.term).map_or(-1, epoch_of))
        .with_metadata(Some(text(found.map_or("", |found| &found.metadata))))
}

pub async fn offset_delete(
    kafka: &Kafka,
    request: OffsetDeleteRequest,
    _version: i16,
) -> OffsetDeleteResponse {
    let named = request.topics.iter().flat_map(|topic| {
        let name = Arc::<str>::from(topic.name.as_str());
        topic.partitions.iter().map(move |partition| (name.clone(), partition.partition_index))
    });
    let mut outcomes = match kafka.broker.delete_offsets(&request.group_id, named.collect()).await {
        Ok(outcomes) => outcomes.into_iter(),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(code(error)),
    };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            if outcome.is_ok() {
                let (group, name) = (request.group_id.as_str(), topic.name.as_str());
                let index = partition.partition_index;
                kafka.caller().record(format_args!(
                    "deleted the offset of group {group:?} in partition {index} of topic {name:?}"
                ));
            }
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(outcome.err().map_or(0, code))
        });
        let partitions = partitions.collect();
        OffsetDeleteResponseTopic::default().with_name(topic.name).with_partitions(partitions)
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
