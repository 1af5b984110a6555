//! ShareAcknowledge, and the acknowledgements that ride on a ShareFetch.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_acknowledge_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionData, ShareAcknowledgeTopicResponse,
};
use kafka_protocol::messages::{ShareAcknowledgeRequest, ShareAcknowledgeResponse};
use ringmq_record::Offset;
use uuid::Uuid;

use super::session::{CLOSE, Claim, OPEN, PARTITIONS_AT_ONCE, Session};
use crate::broker::PartitionError;
use crate::broker::access::Operation;
use crate::broker::queues::Resolution;
use crate::broker::remote::PartitionKey;
use crate::cluster::TopicId;
use crate::kafka::api::hints::Whereabouts;
use crate::kafka::api::refusal::{Refusal, code_and_message};
use crate::kafka::api::{Response, message, throttle_millis, uuid_of};
use crate::kafka::errors::Hangup;
use crate::kafka::request::Request;
use crate::kafka::{Kafka, newer};

const FIRST_WITH_LOCK_DURATION: i16 = 2;
/// In one request. Each takes a byte there, and may take far more here.
const MAX_TYPES: usize = 64 << 10;

const GAP: i8 = 0;
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;
const RENEW: i8 = 4;

/// A first offset, a last one, and a type for all of them or for each.
pub(super) type Batch = (i64, i64, Vec<i8>);
pub(super) type Acknowledgements = BTreeMap<PartitionKey, Vec<Batch>>;
pub(super) type Verdicts = BTreeMap<PartitionKey, Result<(), Refusal>>;

pub(super) fn key_of(topic: Uuid, index: i32) -> PartitionKey {
    PartitionKey { topic: TopicId(topic.as_u128()), index }
}

/// Reads the topics of either request, whose types differ only in name.
macro_rules! acknowledgements {
    ($topics:expr) => {{
        let mut all = Acknowledgements::new();
        for topic in $topics {
            for partition in topic.partitions {
                let batches = partition.acknowledgement_batches.into_iter();
                all.entry(key_of(topic.topic_id, partition.partition_index)).or_default().extend(
                    batches.map(|it| (it.first_offset, it.last_offset, it.acknowledge_types)),
                );
            }
        }
        all
    }};
}
pub(super) use acknowledgements;

pub(super) fn renews(all: &Acknowledgements) -> bool {
    all.values().flatten().any(|(_, _, types)| types.contains(&RENEW))
}

fn resolutions(
    batches: &[Batch],
    lock_duration: Duration,
) -> Result<Vec<(Range<Offset>, Resolution)>, &'static str> {
    let (mut runs, mut floor) = (Vec::<(Range<Offset>, Resolution)>::new(), 0);
    for &(first, last, ref types) in batches {
        if first < floor || last < first || last == i64::MAX {
            return Err("the acknowledged offsets are negative, out of order, or overlap");
        }
        floor = last + 1;
        let step = match types.len() as i64 {
            1 => floor - first,
            count if count == floor - first => 1,
            _ => return Err("an acknowledgement needs one type, or one for each offset"),
        };
        for (number, kind) in (0..).zip(types) {
            let resolution = match *kind {
                GAP | ACCEPT => Resolution::Accept,
                RELEASE => Resolution::Release,
                REJECT => Resolution::Reject,
                RENEW => Resolution::Extend(lock_duration),
                _ => return Err("an acknowledgement's type is not one of 0 to 4"),
            };
            let offsets = Offset(first + number)..Offset(first + number + step);
            match runs.last_mut() {
                Some((run, same)) if (run.end, *same) == (offsets.start, resolution) => {
                    run.end = offsets.end;
                }
                _ => runs.push((offsets, resolution)),
            }
        }
    }
    Ok(runs)
}

impl Kafka {
    /// Whether the partition exists, and the caller may read it.
    pub(super) fn check_shared(&self, key: PartitionKey) -> Result<(), PartitionError> {
        let (metadata, id) = (self.broker.metadata(), uuid_of(key.topic));
        let topic = self.permitted_topic(Operation::Read, &metadata, "", Some(id))?;
        topic.partition(key.index).map(drop).ok_or(PartitionError::Unknown)
    }

    /// Returns once they are committed. Each partition's are taken all or not at all.
    pub(super) async fn settle(&self, session: &Session, all: Acknowledgements) -> Verdicts {
        let types: usize = all.values().flatten().map(|(_, _, types)| types.len()).sum();
        let settle = async |(key, batches): (PartitionKey, Vec<Batch>)| {
            let outcome = async {
                self.check_shared(key)?;
                if types > MAX_TYPES {
                    let reason =
                        format!("a request lists the types of at most {MAX_TYPES} records");
                    return Err(Refusal(ResponseError::InvalidRequest, reason));
                }
                let runs = resolutions(&batches, session.lock_duration())
                    .map_err(|reason| Refusal::new(ResponseError::InvalidRequest, reason))?;
                if !runs.is_empty() {
                    let holder = Some(session.holder);
                    self.broker.resolve(key, session.subscription(), holder, runs).await?;
                }
                Ok(())
            };
            (key, outcome.await)
        };
        stream::iter(all).map(settle).buffer_unordered(PARTITIONS_AT_ONCE).collect().await
    }

    /// The leader and its epoch for each of the partitions that this node refused as not its own.
    pub(super) async fn redirections(
        &self,
        verdicts: &[&Verdicts],
    ) -> (impl Fn(PartitionKey) -> (i32, i32) + use<>, Vec<Whereabouts>) {
        let metadata = self.broker.metadata();
        let moved = verdicts
            .iter()
            .copied()
            .flatten()
            .filter(|it| matches!(it.1, Err(Refusal(ResponseError::NotLeaderOrFollower, _))));
        let find = |key: &PartitionKey| metadata.topic_by_id(key.topic)?.partition(key.index);
        let (keys, partitions): (Vec<_>, Vec<_>) =
            moved.filter_map(|(key, _)| Some((*key, find(key)?))).unzip();
        let hints = match keys.is_empty() {
            true => Default::default(),
            false => self.hints(&metadata, &partitions).await,
        };
        let leaders: BTreeMap<_, _> = keys.into_iter().zip(hints.leaders).collect();
        let leader_of = move |key: PartitionKey| {
            leaders.get(&key).copied().flatten().map_or((-1, -1), |(id, epoch)| (id.0, epoch))
        };
        (leader_of, hints.nodes)
    }
}

/// Gathers the answers for partitions, which are in order, under their topics.
pub(super) fn by_topic<T>(
    answers: impl IntoIterator<Item = (PartitionKey, T)>,
) -> Vec<(Uuid, Vec<T>)> {
    let mut topics = Vec::<(Uuid, Vec<T>)>::new();
    for (key, answer) in answers {
        match topics.last_mut() {
            Some((topic, answers)) if topic.as_u128() == key.topic.0 => answers.push(answer),
            _ => topics.push((uuid_of(key.topic), vec![answer])),
        }
    }
    topics
}

/// With the duration of a lock.
async fn answer(
    kafka: &Kafka,
    request: ShareAcknowledgeRequest,
) -> Result<(ShareAcknowledgeResponse, Duration), Refusal> {
    let epoch = request.share_session_epoch;
    if epoch == OPEN {
        let reason = "only a fetch opens a session";
        return Err(Refusal::new(ResponseError::InvalidShareSessionEpoch, reason));
    }
    let claim = Claim { group: &request.group_id, member: &request.member_id, epoch };
    let session = kafka.shares.find(&kafka.broker, claim).await?;
    let verdicts = kafka.settle(&session, acknowledgements!(request.topics)).await;
    if epoch == CLOSE {
        kafka.shares.end(&session).await;
    }
    let (leader_of, nodes) = kafka.redirections(&[&verdicts]).await;
    let partitions = verdicts.into_iter().map(|(key, verdict)| {
        let ((code, reason), (id, epoch)) = (code_and_message(verdict), leader_of(key));
        let leader = LeaderIdAndEpoch::default().with_leader_id(id).with_leader_epoch(epoch);
        let answer = PartitionData::default().with_partition_index(key.index);
        (key, answer.with_error_code(code).with_error_message(reason).with_current_leader(leader))
    });
    let topics = by_topic(partitions).into_iter().map(|(id, partitions)| {
        ShareAcknowledgeTopicResponse::default().with_topic_id(id).with_partitions(partitions)
    });
    let nodes = nodes.into_iter().map(|Whereabouts { id, host, port, rack }| {
        NodeEndpoint::default().with_node_id(id).with_host(host).with_port(port).with_rack(rack)
    });
    let response = ShareAcknowledgeResponse::default().with_responses(topics.collect());
    Ok((response.with_node_endpoints(nodes.collect()), session.lock_duration()))
}

pub async fn acknowledge(kafka: &Kafka, mut request: Request) -> Result<Response, Hangup> {
    let (envelope, mut lock_duration) = (request.envelope, Duration::ZERO);
    let handle = async |body| match answer(kafka, body).await {
        Ok((response, duration)) => {
            lock_duration = duration;
            response
        }
        Err(Refusal(error, reason)) => ShareAcknowledgeResponse::default()
            .with_error_code(error.code())
            .with_error_message(message(reason)),
    };
    let response = kafka.guarded::<ShareAcknowledgeRequest>(request.decode_sealed()?, handle).await;
    if envelope.version < FIRST_WITH_LOCK_DURATION {
        return kafka.respond(envelope, &response);
    }
    let (mut out, millis) = (BytesMut::new(), throttle_millis(lock_duration).to_be_bytes());
    envelope.begin(&mut out);
    newer::put_with(&mut out, (&response, 1), &millis, newer::after_error)?;
    Ok(kafka.finish_response(out))
}
