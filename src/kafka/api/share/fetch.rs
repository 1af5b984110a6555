//! ShareFetch: acknowledges records, and then waits for more to lease.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_lite::future::{or, pending};
use futures_util::future::select_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_fetch_response::{
    AcquiredRecords, LeaderIdAndEpoch, NodeEndpoint, PartitionData, ShareFetchableTopicResponse,
};
use kafka_protocol::messages::{ShareFetchRequest, ShareFetchResponse};
use kafka_protocol::protocol::Encodable;
use ringmq_io::sync::Permit;

use super::acknowledge::{Acknowledgements, Verdicts, acknowledgements, by_topic, key_of, renews};
use super::session::{CLOSE, Claim, OPEN, Session, Word};
use crate::broker::access::{Operation, Resource};
use crate::broker::monitor::Volume;
use crate::broker::queues::{Leased, Take};
use crate::broker::remote::PartitionKey;
use crate::broker::{Acquired, PartitionError};
use crate::kafka::Kafka;
use crate::kafka::api::hints::Whereabouts;
use crate::kafka::api::refusal::{Refusal, code_and_message};
use crate::kafka::api::{Response, message, throttle_millis};
use crate::kafka::errors::Hangup;
use crate::kafka::request::{Admission, Request};
use crate::net::Connection;
use crate::net::usage::Flow;

/// Version 2 of the response is the same.
const RESPONSE_VERSION: i16 = 1;
const MAX_RECORDS: u32 = 16 << 10;
/// A fetch with an error to report waits only this long. With no wait, its client would spin.
const WAIT_WITH_ERROR: Duration = Duration::from_millis(100);

/// What each partition with records or an error gave.
type Yield = BTreeMap<PartitionKey, Result<Acquired, Refusal>>;

struct ShareFetch<'a> {
    kafka: &'a Kafka,
    connection: &'a Connection,
    session: Rc<Session>,
    max_wait: Duration,
    max_records: u32,
    max_bytes: u32,
}

impl ShareFetch<'_> {
    /// The partitions that the member may take from now, and the errors of the others.
    fn sift(&self, word: &Word) -> (Vec<PartitionKey>, Yield) {
        let group = self.kafka.check(Operation::Read, Resource::Group(self.session.group()));
        let check = |key: PartitionKey| {
            group.map_err(PartitionError::from)?;
            self.kafka.check_shared(key)?;
            let reason = match word {
                Word::Member(terms) if terms.topics.contains(&key.topic) => return Ok(()),
                Word::Member(_) => "the member does not subscribe to the topic",
                Word::Stranger => "the share group has no such member",
                Word::Unheard => "the share group's coordinator does not answer",
            };
            Err(Refusal::new(ResponseError::UnknownTopicOrPartition, reason))
        };
        let (mut keys, mut refused) = (self.session.wanted(), Yield::new());
        keys.retain(|key| check(*key).map_err(|why| refused.insert(*key, Err(why))).is_ok());
        (keys, refused)
    }

    /// With the partitions that are worth waiting for.
    async fn attempt(&self) -> (Yield, Option<Permit>, Vec<PartitionKey>) {
        let (session, word) = (&self.session, self.session.word());
        let (mut keys, mut found) = self.sift(&word);
        let Word::Member(terms) = word else { return (found, None, keys) };
        let take = Take {
            subscription: session.subscription(),
            rules: terms.rules,
            holder: session.holder,
            duration: terms.lock_duration,
            max_messages: self.max_records,
            max_bytes: self.max_bytes,
        };
        let (outcomes, permit) = self.kafka.broker.acquire(&keys, take).await;
        for (key, outcome) in outcomes {
            if outcome.is_ok() {
                session.note_leases(key);
            }
            found.insert(key, outcome.map_err(Refusal::from));
        }
        keys.retain(|key| !found.contains_key(key));
        (found, permit, keys)
    }

    async fn until_leasable(&self, keys: &[PartitionKey]) {
        let broker = &self.kafka.broker;
        let wait =
            |key: &PartitionKey| Box::pin(broker.until_leasable(*key, self.session.subscription()));
        match keys {
            [] => pending().await,
            _ => drop(select_all(keys.iter().map(wait)).await),
        }
    }

    async fn run(&self) -> (Yield, Option<Permit>) {
        let (io, wanted) = (self.kafka.broker.io(), self.session.wanted());
        let mut deadline = io.now() + self.max_wait;
        let is_known = |key: &PartitionKey| matches!(self.session.word(), Word::Member(terms) if terms.topics.contains(&key.topic));
        if !wanted.iter().all(is_known) {
            Box::pin(self.session.consult()).await;
        }
        loop {
            let (found, permit, idle) = self.attempt().await;
            if found.values().any(Result::is_ok) {
                return (found, permit);
            }
            drop(permit);
            if !found.is_empty() {
                deadline = deadline.min(io.now() + WAIT_WITH_ERROR);
            }
            let news = or(self.until_leasable(&idle), self.connection.abandoned());
            // What is leased to a client that has gone would count as delivered.
            if io.now() >= deadline
                || io.before(deadline, news).await.is_none()
                || self.connection.is_closed_by_peer()
            {
                return (found, None);
            }
            io.share_time().await;
        }
    }
}

fn records_of(Acquired { leases, batches }: Acquired, answer: &mut PartitionData) {
    let acquired = |Leased { offsets, deliveries }| {
        AcquiredRecords::default()
            .with_first_offset(offsets.start.0)
            .with_last_offset(offsets.end.0 - 1)
            .with_delivery_count(deliveries.try_into().unwrap_or(i16::MAX))
    };
    answer.acquired_records = leases.into_iter().map(acquired).collect();
    answer.records = Some(match &batches.parts[..] {
        [only] => only.clone(),
        parts => parts.concat().into(),
    });
}

async fn report(
    ShareFetch { kafka, connection, session, .. }: &ShareFetch<'_>,
    verdicts: Verdicts,
    found: Yield,
) -> ShareFetchResponse {
    let (mut answers, mut failures, mut bytes) = (BTreeMap::new(), Verdicts::new(), 0);
    let blank = || PartitionData::default().with_records(Some(Bytes::new()));
    for (key, outcome) in found {
        let answer = answers.entry(key).or_insert_with(blank);
        match outcome {
            Ok(acquired) => {
                let length = acquired.batches.bytes;
                let sent = Volume { messages: acquired.messages(), bytes: length as u64 };
                kafka.broker.count_sent(key.topic, sent);
                bytes += length;
                records_of(acquired, answer);
            }
            Err(refusal) => {
                (answer.error_code, answer.error_message) = code_and_message(Err(refusal.clone()));
                failures.insert(key, Err(refusal));
            }
        }
    }
    let (leader_of, nodes) = kafka.redirections(&[&verdicts, &failures]).await;
    for (key, verdict) in verdicts {
        let answer = answers.entry(key).or_insert_with(blank);
        (answer.acknowledge_error_code, answer.acknowledge_error_message) =
            code_and_message(verdict);
    }
    let partitions = answers.into_iter().map(|(key, answer)| {
        let (id, epoch) = leader_of(key);
        let leader = LeaderIdAndEpoch::default().with_leader_id(id).with_leader_epoch(epoch);
        (key, answer.with_partition_index(key.index).with_current_leader(leader))
    });
    let topics = by_topic(partitions).into_iter().map(|(id, partitions)| {
        ShareFetchableTopicResponse::default().with_topic_id(id).with_partitions(partitions)
    });
    let nodes = nodes.into_iter().map(|Whereabouts { id, host, port, rack }| {
        NodeEndpoint::default().with_node_id(id).with_host(host).with_port(port).with_rack(rack)
    });
    ShareFetchResponse::default()
        .with_throttle_time_ms(throttle_millis(kafka.broker.throttle(
            connection,
            Flow::Fetch,
            bytes,
        )))
        .with_acquisition_lock_timeout_ms(throttle_millis(session.lock_duration()))
        .with_responses(topics.collect())
        .with_node_endpoints(nodes.collect())
}

/// Brings the request's session up to date, and gives what it acknowledges.
async fn begin<'a>(
    kafka: &'a Kafka,
    connection: &'a Connection,
    request: ShareFetchRequest,
) -> Result<(ShareFetch<'a>, Acknowledgements), Refusal> {
    let (broker, epoch) = (&kafka.broker, request.share_session_epoch);
    let mut acknowledged = acknowledgements!(request.topics);
    let named: Vec<_> = acknowledged.keys().copied().collect();
    acknowledged.retain(|_, batches| !batches.is_empty());
    if epoch == OPEN && !acknowledged.is_empty() {
        let reason = "a session's first request cannot acknowledge records";
        return Err(Refusal::new(ResponseError::InvalidRequest, reason));
    }
    let claim = Claim { group: &request.group_id, member: &request.member_id, epoch };
    let session = kafka.shares.find(broker, claim).await?;
    let forgotten = request.forgotten_topics_data.iter();
    let forgotten =
        forgotten.flat_map(|it| it.partitions.iter().map(|index| key_of(it.topic_id, *index)));
    if let Err(refusal) = session.update(named.into_iter(), forgotten) {
        kafka.shares.end(&session).await;
        return Err(refusal);
    }
    let size = |value: i32| u32::try_from(value).unwrap_or(0);
    // One response holds no more than a second's quota, unless its first batch does.
    let quota = broker.quota(connection, Flow::Fetch).and_then(|rate| rate.try_into().ok());
    let max_wait = Duration::from_millis(size(request.max_wait_ms).into());
    let takes_more = epoch != CLOSE && !renews(&acknowledged);
    let fetch = ShareFetch {
        kafka,
        connection,
        session,
        max_wait: max_wait.min(broker.settings().connections_max_idle),
        max_records: if takes_more { size(request.max_records).min(MAX_RECORDS) } else { 0 },
        max_bytes: size(request.max_bytes).min(quota.unwrap_or(u32::MAX)),
    };
    Ok((fetch, acknowledged))
}

async fn answer(
    kafka: &Kafka,
    connection: &Connection,
    (request, admission): (ShareFetchRequest, Admission),
) -> Result<(ShareFetchResponse, Option<Permit>), Refusal> {
    let is_last = request.share_session_epoch == CLOSE;
    let (fetch, acknowledged) = begin(kafka, connection, request).await?;
    let verdicts = kafka.settle(&fetch.session, acknowledged).await;
    // The session's charge covers the wait.
    drop(admission);
    let (found, permit) =
        if fetch.max_records > 0 { fetch.run().await } else { Default::default() };
    if is_last {
        kafka.shares.end(&fetch.session).await;
    }
    Ok((report(&fetch, verdicts, found).await, permit))
}

pub async fn fetch(
    kafka: &Kafka,
    connection: &Connection,
    mut request: Request,
) -> Result<Response, Hangup> {
    let (sealed, mut _room) = (request.decode_sealed::<ShareFetchRequest>()?, None);
    let (envelope, admission) =
        (request.envelope.with_version(RESPONSE_VERSION), request.admission);
    let handle = async |body| match answer(kafka, connection, (body, admission)).await {
        Ok((response, permit)) => {
            _room = permit;
            response
        }
        Err(Refusal(error, reason)) => ShareFetchResponse::default()
            .with_error_code(error.code())
            .with_error_message(message(reason)),
    };
    let response = kafka.guarded(sealed, handle).await;
    let mut out =
        BytesMut::with_capacity(16 + response.compute_size(RESPONSE_VERSION).unwrap_or(0));
    envelope.encode(&response, &mut out)?;
    Ok(kafka.response_of(out))
}
