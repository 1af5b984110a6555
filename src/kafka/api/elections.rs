//! ElectLeaders.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use ringmq_io::Moment;

use super::metadata::BYTES_PER_PARTITION;
use super::refusal::{Refusal, code_and_message, named_partition};
use super::{duration_of, text};
use crate::cluster::{ChangeError, Group, GroupKey, Metadata};
use crate::kafka::{Kafka, errors};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

const FIRST_WITH_OWN_ERROR: i16 = 1;

/// The request holds memory while it waits.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// Topics and their partitions.
type Asked = Vec<(TopicName, Vec<i32>)>;

pub async fn elect_leaders(
    kafka: &Kafka,
    request: ElectLeadersRequest,
    version: i16,
) -> ElectLeadersResponse {
    let (mut response, kind) = (ElectLeadersResponse::default(), request.election_type);
    if ![PREFERRED, UNCLEAN].contains(&kind) {
        return response.with_error_code(ResponseError::InvalidRequest.code());
    }
    // The answer must arrive before the client gives up.
    let timeout = duration_of(request.timeout_ms);
    let deadline = kafka.broker.io().now() + (timeout * 9 / 10).min(MAX_WAIT);
    let latest = kafka.broker.latest_metadata().await;
    if let (Err(error), FIRST_WITH_OWN_ERROR..) = (&latest, version) {
        return response.with_error_code(errors::of_change(error).code());
    }
    let metadata = latest.clone().unwrap_or_else(|_| kafka.broker.metadata());
    let asked: Asked = match request.topic_partitions {
        Some(topics) => topics.into_iter().map(|topic| (topic.topic, topic.partitions)).collect(),
        None => all_that_need(&metadata, kind),
    };
    let mut keys = Vec::new();
    let mut verdicts = Vec::new();
    for (topic, indexes) in &asked {
        verdicts.extend(indexes.iter().map(|&index| {
            latest.as_ref().map_err(ChangeError::clone)?;
            plan(&metadata, kind, topic, index).map(|key| keys.push(key))
        }));
    }
    if !keys.is_empty() {
        let count = keys.len();
        kafka
            .caller()
            .record(format_args!("asked for the preferred leaders of {count} partitions"));
    }
    let mut elected = elect(kafka, keys, deadline).await.into_iter();

    let _building = kafka.room_for(verdicts.len() * BYTES_PER_PARTITION).await;
    let mut outcomes = verdicts
        .into_iter()
        .map(|verdict| verdict.and_then(|()| elected.next().expect("one for each key")));
    for (topic, indexes) in asked {
        let answers = indexes.into_iter().zip(&mut outcomes).map(|(index, outcome)| {
            let (code, reason) = code_and_message(outcome);
            let answer = PartitionResult::default().with_partition_id(index);
            answer.with_error_code(code).with_error_message(reason)
        });
        let answer = ReplicaElectionResult::default().with_partition_result(answers.collect());
        response.replica_election_results.push(answer.with_topic(topic));
    }
    response
}

fn is_needed(metadata: &Metadata, group: &Group, kind: i8) -> bool {
    let leader = group.leader.and_then(|id| group.member(id)).filter(|it| metadata.is_online(it));
    let is_wanted = |replica| {
        kind == UNCLEAN || group.target().members.first().is_some_and(|it| it.replica == replica)
    };
    // A leader steps down without a majority, and has nobody to tell. A lone node records none.
    let has_majority = group.settled.has_majority(|it| metadata.is_online(it));
    !(metadata.is_alone() || has_majority && leader.is_some_and(|it| is_wanted(it.replica)))
}

/// A request for all partitions is not told of those that have the leader it wants.
fn all_that_need(metadata: &Metadata, kind: i8) -> Asked {
    let topics = metadata.topics().filter_map(|topic| {
        let needy =
            (0..).zip(topic.partitions()).filter(|(_, it)| is_needed(metadata, &it.group, kind));
        let indexes: Vec<_> = needy.map(|(index, _)| index).collect();
        (!indexes.is_empty()).then(|| (TopicName(text(topic.name())), indexes))
    });
    topics.collect()
}

fn plan(metadata: &Metadata, kind: i8, topic: &str, index: i32) -> Result<GroupKey, Refusal> {
    let (key, partition) = named_partition(metadata, topic, index)?;
    let group = &partition.group;
    let is_preferred_online =
        group.target().members.first().is_some_and(|it| metadata.is_online(it));
    match (kind, is_needed(metadata, group, kind)) {
        (UNCLEAN, false) => {
            Err(Refusal::new(ResponseError::ElectionNotNeeded, "the partition has a leader"))
        }
        (UNCLEAN, true) => Err(Refusal::new(
            ResponseError::EligibleLeadersNotAvailable,
            "unclean elections are refused, as they lose acknowledged records without saying so. \
             Bring back a majority of the replicas, or run `ringmq cluster recover`, which says \
             what may be lost (`ringmq cluster promote` for a master and its slave)",
        )),
        (_, false) => Err(ChangeError::AlreadyPreferred.into()),
        _ if !is_preferred_online => Err(ChangeError::NotInSync.into()),
        _ if !group.settled.has_majority(|it| metadata.is_online(it)) => Err(Refusal::new(
            ResponseError::PreferredLeaderNotAvailable,
            "a majority of the partition's replicas is down",
        )),
        _ => Ok(key),
    }
}

async fn elect(kafka: &Kafka, keys: Vec<GroupKey>, deadline: Moment) -> Vec<Result<(), Refusal>> {
    let explain = |outcome: Result<bool, ChangeError>| match outcome? {
        true => Ok(()),
        false => Err(Refusal::new(
            ResponseError::RequestTimedOut,
            "the preferred replica does not lead yet; it takes over as soon as it can",
        )),
    };
    kafka.broker.elect_preferred(keys, deadline).await.into_iter().map(explain).collect()
}
