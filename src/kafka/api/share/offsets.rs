//! DescribeShareGroupOffsets, AlterShareGroupOffsets and DeleteShareGroupOffsets.

use std::collections::{BTreeMap, HashMap};

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition as AlteredPartition,
    AlterShareGroupOffsetsResponseTopic as AlteredTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic as DeletedTopic;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup as AskedGroup;
use kafka_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup as DescribedGroup,
    DescribeShareGroupOffsetsResponsePartition as DescribedPartition,
    DescribeShareGroupOffsetsResponseTopic as DescribedTopic,
};
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse, DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse, DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsResponse, GroupId, TopicName,
};
use ringmq_record::Offset;
use uuid::Uuid;

use super::acknowledge::key_of;
use crate::broker::PartitionError;
use crate::broker::groups::GroupError;
use crate::broker::queues::Subscription;
use crate::broker::remote::PartitionKey;
use crate::cluster::{Metadata, Topic};
use crate::kafka::api::refusal::{Refusal, code_and_message, distinct, latest};
use crate::kafka::api::{Response, put_length, text};
use crate::kafka::errors::Hangup;
use crate::kafka::request::Request;
use crate::kafka::{Kafka, newer};

const FIRST_WITH_LAG: i16 = 1;
/// After a partition's index, its start offset and its leader's epoch.
const LAG_POSITION: usize = 16;
const UNKNOWN: i64 = -1;

type Lags = HashMap<(GroupId, PartitionKey), i64>;

fn uuid_named(metadata: &Metadata, topic: &str) -> Uuid {
    Uuid::from_u128(metadata.topic(topic).map_or(0, |topic| topic.id().0))
}

fn find_key(metadata: &Metadata, topic: &str, index: i32) -> Option<PartitionKey> {
    let topic = metadata.topic(topic).filter(|topic| topic.partition(index).is_some())?;
    Some(PartitionKey { topic: topic.id(), index })
}

/// As in Kafka, a group that does not exist has no offsets.
async fn describe_group(
    kafka: &Kafka,
    AskedGroup { group_id, topics, .. }: AskedGroup,
    lags: &mut Lags,
) -> Result<Vec<DescribedTopic>, Refusal> {
    let own = match kafka.broker.shared_topics(&group_id).await {
        Err(GroupError::UnknownGroup) => Vec::new(),
        own => own?,
    };
    let metadata = kafka.broker.metadata();
    let whole = |topic: &Topic| {
        (TopicName(text(topic.name())), (0..topic.partition_count() as i32).collect())
    };
    let asked: Vec<(TopicName, Vec<i32>)> = match topics {
        Some(topics) => topics.into_iter().map(|it| (it.topic_name, it.partitions)).collect(),
        None => own.iter().filter_map(|topic| metadata.topic_by_id(*topic)).map(whole).collect(),
    };
    let named = asked.iter().flat_map(|(name, all)| all.iter().map(move |index| (name, *index)));
    let keys = named.filter_map(|(name, index)| find_key(&metadata, name, index));
    let keys: Vec<_> = keys.filter(|key| own.contains(&key.topic)).collect();
    let progress =
        kafka.broker.progress(&keys, &Subscription::ShareGroup(group_id.to_string())).await;
    let progress: BTreeMap<_, _> = keys.into_iter().zip(progress).collect();
    let mut described = Vec::new();
    for (name, indexes) in asked {
        let id = uuid_named(&metadata, &name);
        let partition = |index| {
            let (key, mut answer) = (key_of(id, index), DescribedPartition::default());
            (answer.partition_index, answer.start_offset) = (index, UNKNOWN);
            match progress.get(&key) {
                Some(Ok(Some(depth))) => {
                    answer.start_offset = depth.start.0;
                    lags.insert((group_id.clone(), key), (depth.ready + depth.leased) as i64);
                }
                Some(Err(error)) => {
                    (answer.error_code, answer.error_message) =
                        code_and_message(Err((*error).into()));
                }
                Some(Ok(None)) | None => {}
            }
            answer.with_leader_epoch(-1)
        };
        let topic = DescribedTopic::default().with_topic_name(name).with_topic_id(id);
        described.push(topic.with_partitions(indexes.into_iter().map(partition).collect()));
    }
    Ok(described)
}

fn put_string(out: &mut BytesMut, text: Option<&str>) {
    put_length(out, text.map(str::len), true);
    out.put_slice(text.unwrap_or_default().as_bytes());
}

fn put_with_lags(
    out: &mut BytesMut,
    response: &DescribeShareGroupOffsetsResponse,
    lags: &Lags,
) -> Result<(), Hangup> {
    const NO_TAGGED_FIELDS: u8 = 0;
    out.put_i32(response.throttle_time_ms);
    put_length(out, Some(response.groups.len()), true);
    for group in &response.groups {
        put_string(out, Some(&group.group_id));
        put_length(out, Some(group.topics.len()), true);
        for topic in &group.topics {
            put_string(out, Some(&topic.topic_name));
            out.put_slice(topic.topic_id.as_bytes());
            put_length(out, Some(topic.partitions.len()), true);
            for partition in &topic.partitions {
                let key = key_of(topic.topic_id, partition.partition_index);
                let lag = lags.get(&(group.group_id.clone(), key)).unwrap_or(&UNKNOWN);
                newer::put_with(out, (partition, 0), &lag.to_be_bytes(), |_| LAG_POSITION)?;
            }
            out.put_u8(NO_TAGGED_FIELDS);
        }
        out.put_i16(group.error_code);
        put_string(out, group.error_message.as_deref());
        out.put_u8(NO_TAGGED_FIELDS);
    }
    out.put_u8(NO_TAGGED_FIELDS);
    Ok(())
}

pub async fn describe(kafka: &Kafka, mut request: Request) -> Result<Response, Hangup> {
    let (sealed, envelope, mut lags) = (request.decode_sealed()?, request.envelope, Lags::new());
    let describe_all = async |body: DescribeShareGroupOffsetsRequest| {
        let mut response = DescribeShareGroupOffsetsResponse::default();
        for asked in distinct(body.groups, |it| it.group_id.clone()) {
            let mut group = DescribedGroup::default().with_group_id(asked.group_id.clone());
            let topics = describe_group(kafka, asked, &mut lags).await;
            (group.error_code, group.error_message) =
                code_and_message(topics.map(|topics| group.topics = topics));
            response.groups.push(group);
        }
        response
    };
    let _turn = kafka.broker.memory().group_reports.acquire(1).await;
    let response = kafka.guarded(sealed, describe_all).await;
    if envelope.version < FIRST_WITH_LAG {
        return kafka.respond(envelope, &response);
    }
    let mut out = BytesMut::new();
    envelope.begin(&mut out);
    put_with_lags(&mut out, &response, &lags)?;
    Ok(kafka.finish_response(out))
}

async fn alter_topics(
    kafka: &Kafka,
    AlterShareGroupOffsetsRequest { group_id, topics, .. }: AlterShareGroupOffsetsRequest,
) -> Result<Vec<AlteredTopic>, Refusal> {
    let (metadata, mut targets) = (latest(kafka).await?, BTreeMap::new());
    for topic in &topics {
        for asked in topic.partitions.iter().filter(|it| it.start_offset >= 0) {
            let key = find_key(&metadata, &topic.topic_name, asked.partition_index);
            targets.extend(key.map(|key| (key, Some(Offset(asked.start_offset)))));
        }
    }
    let mut outcomes = BTreeMap::new();
    if !targets.is_empty() {
        let (broker, keys) = (&kafka.broker, Vec::from_iter(targets.keys().copied()));
        let added = keys.chunk_by(|a, b| a.topic == b.topic).map(|keys| keys[0].topic).collect();
        broker.edit_shared_topics(&group_id, added, Vec::new()).await?;
        let subscription = Subscription::ShareGroup(group_id.to_string());
        outcomes.extend(keys.into_iter().zip(broker.reset_each(&subscription, targets).await));
        kafka.caller().record(format_args!("reset share group {:?}", group_id.as_str()));
    }
    let answers = topics.into_iter().map(|topic| {
        let id = uuid_named(&metadata, &topic.topic_name);
        let partitions = topic.partitions.iter().map(|asked| {
            let (code, reason) =
                code_and_message(match outcomes.get(&key_of(id, asked.partition_index)) {
                    _ if asked.start_offset < 0 => {
                        Err(Refusal::new(ResponseError::InvalidRequest, "the offset is negative"))
                    }
                    Some(outcome) => outcome.map_err(Refusal::from),
                    None => Err(PartitionError::Unknown.into()),
                });
            let answer = AlteredPartition::default().with_partition_index(asked.partition_index);
            answer.with_error_code(code).with_error_message(reason)
        });
        let answer = AlteredTopic::default().with_partitions(partitions.collect());
        answer.with_topic_name(topic.topic_name).with_topic_id(id)
    });
    Ok(answers.collect())
}

pub async fn alter(
    kafka: &Kafka,
    request: AlterShareGroupOffsetsRequest,
    _version: i16,
) -> AlterShareGroupOffsetsResponse {
    let mut response = AlterShareGroupOffsetsResponse::default();
    let outcome = alter_topics(kafka, request).await.map(|topics| response.responses = topics);
    (response.error_code, response.error_message) = code_and_message(outcome);
    response
}

async fn delete_topics(
    kafka: &Kafka,
    DeleteShareGroupOffsetsRequest { group_id, topics, .. }: DeleteShareGroupOffsetsRequest,
) -> Result<Vec<DeletedTopic>, Refusal> {
    let (broker, metadata) = (&kafka.broker, latest(kafka).await?);
    if !broker.describe_share_group(&group_id).await?.members.is_empty() {
        return Err(GroupError::NotEmpty.into());
    }
    let (own, subscription) =
        (broker.shared_topics(&group_id).await?, Subscription::ShareGroup(group_id.to_string()));
    let (mut answers, mut removed) = (Vec::new(), Vec::new());
    for name in topics.into_iter().map(|topic| topic.topic_name) {
        let (code, reason) = code_and_message(match metadata.topic(&name).map(Topic::id) {
            Some(topic) if removed.contains(&topic) => Ok(()),
            Some(topic) if own.contains(&topic) => {
                let forgotten = broker.forget_progress(&subscription, &[topic]).await;
                forgotten.map(|()| removed.push(topic)).map_err(Refusal::from)
            }
            Some(_) => Err(Refusal::new(
                ResponseError::UnknownTopicOrPartition,
                "the group has no offsets in the topic",
            )),
            None => Err(PartitionError::Unknown.into()),
        });
        let answer = DeletedTopic::default().with_topic_id(uuid_named(&metadata, &name));
        answers.push(answer.with_topic_name(name).with_error_code(code).with_error_message(reason));
    }
    if !removed.is_empty() {
        broker.edit_shared_topics(&group_id, Vec::new(), removed).await?;
        kafka
            .caller()
            .record(format_args!("deleted offsets of share group {:?}", group_id.as_str()));
    }
    Ok(answers)
}

pub async fn delete(
    kafka: &Kafka,
    request: DeleteShareGroupOffsetsRequest,
    _version: i16,
) -> DeleteShareGroupOffsetsResponse {
    let mut response = DeleteShareGroupOffsetsResponse::default();
    let outcome = delete_topics(kafka, request).await.map(|topics| response.responses = topics);
    (response.error_code, response.error_message) = code_and_message(outcome);
    response
}
