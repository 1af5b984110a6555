//! Fetch. In a session, a request lists only what changed, and a response only what is new.
//!
//! A session lives on the shard of its connection. A consumer that reconnects to another is told
//! that it is not found, and starts a new one.

mod cache;
mod count;
mod encode;
mod redirect;
mod session;

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use ringmq_record::Offset;
use uuid::Uuid;

use self::cache::Held;
pub use self::cache::Sessions;
use self::encode::encode;
use self::redirect::redirect;
use self::session::Session;
use super::{Response, find_target, isolation_of};
use crate::broker::access::Operation;
use crate::broker::{Fetch, Fetched, Isolation, PartitionError, PartitionFetch, Target, Vicinity};
use crate::cluster::{Node, Topic};
use crate::kafka::Kafka;
use crate::kafka::errors::Hangup;
use crate::kafka::request::Request;
use crate::net::Connection;
use crate::net::usage::Flow;

const FIRST_WITH_TOPIC_IDS: i16 = 13;

const NO_SESSION: i32 = 0;
/// The epochs of full requests, which ask for a new session and for none.
const OPEN: i32 = 0;
const CLOSE: i32 = -1;

/// What a waiting fetch holds for each topic or partition, on this shard and on the owner's.
const WAITING_BYTES_PER_ITEM: usize = 160;
/// Such a fetch keeps its admission while it waits. With no wait at all, its client would spin.
const WAIT_WITHOUT_ROOM: Duration = Duration::from_millis(100);

type Outcome<T> = Result<T, PartitionError>;

/// What the response repeats of one requested topic.
struct Asked {
    name: String,
    id: Uuid,
    partitions: Vec<i32>,
}

/// What a request says of one partition.
#[derive(Clone, Copy)]
struct Wanted {
    index: i32,
    leader_epoch: i32,
    from: Offset,
    max_bytes: i32,
}

impl From<&FetchPartition> for Wanted {
    fn from(partition: &FetchPartition) -> Self {
        Self {
            index: partition.partition,
            leader_epoch: partition.current_leader_epoch,
            from: Offset(partition.fetch_offset),
            max_bytes: partition.partition_max_bytes,
        }
    }
}

impl Wanted {
    fn in_topic(self, topic: Outcome<&Topic>, isolation: Isolation) -> Outcome<PartitionFetch> {
        Ok(PartitionFetch {
            target: Target { isolation, ..find_target(topic, self.index, self.leader_epoch)? },
            from: self.from,
            max_bytes: size(self.max_bytes),
        })
    }
}

fn size(bytes: i32) -> usize {
    usize::try_from(bytes).unwrap_or(0)
}

pub async fn fetch(
    kafka: &Kafka,
    connection: &Connection,
    mut request: Request,
) -> Result<Response, Hangup> {
    let body: FetchRequest = request.decode()?;
    let (broker, envelope) = (&kafka.broker, request.envelope);
    let by_id = envelope.version >= FIRST_WITH_TOPIC_IDS;
    let held = match find_session(kafka, &body, by_id) {
        Ok(Some(held)) if held.session.is_empty() => {
            return kafka.respond(envelope, &FetchResponse::default());
        }
        Ok(held) => held,
        Err(error) => {
            let response = FetchResponse::default().with_error_code(error.code());
            return kafka.respond(envelope, &response);
        }
    };
    let isolation = isolation_of(body.isolation_level);
    let max_wait = Duration::from_millis(size(body.max_wait_ms) as u64);
    let mut fetch = Fetch {
        partitions: Vec::new(),
        min_bytes: size(body.min_bytes),
        // One response holds no more than a second's quota, unless its first batch does.
        max_bytes: size(body.max_bytes)
            .min(broker.quota(connection, Flow::Fetch).map_or(usize::MAX, |rate| rate as usize)),
        // A client that vanishes without closing is not noticed while its fetch waits.
        max_wait: max_wait.min(broker.settings().connections_max_idle),
    };

    let near = vicinity(kafka, &body.rack_id);
    let rules = || broker.with_security(|security| security.edition());
    let rules_before = rules();

    // A long wait must not hold memory that producers need.
    let (session_id, asked, mut outcomes, mut permit) = if let Some(mut held) = held {
        // The session's charge covers the wait.
        drop((body, request.admission));
        fetch.partitions = held.session.plan(kafka, isolation);
        let (mut outcomes, permit) = broker.fetch_near(&fetch, near, connection.abandoned()).await;
        let (id, asked) = (held.id, held.session.report(&mut outcomes));
        kafka.sessions.put(held, broker.io().now());
        (id, asked, outcomes, permit)
    } else {
        let asked = plan(kafka, body, by_id, &mut fetch.partitions);
        let names: usize = asked.iter().map(|topic| topic.name.len()).sum();
        let cost = names + (asked.len() + fetch.partitions.len()) * WAITING_BYTES_PER_ITEM;
        let room = &broker.memory().waiting_fetches;
        let waiting = (cost <= room.capacity() / 8).then(|| room.try_acquire(cost)).flatten();
        let waiting = waiting.ok_or(request.admission);
        if waiting.is_err() {
            fetch.max_wait = fetch.max_wait.min(WAIT_WITHOUT_ROOM);
        }
        let (outcomes, permit) = broker.fetch_near(&fetch, near, connection.abandoned()).await;
        (NO_SESSION, asked, outcomes, permit)
    };
    if rules() != rules_before {
        check_again(kafka, by_id, &asked, &mut outcomes);
    }
    let hints = redirect(kafka, envelope.version, &asked, &mut outcomes).await;
    count::count_sent(broker, by_id, &asked, &outcomes);
    let records = outcomes.iter().flatten().flat_map(|fetched| &fetched.batches.parts);
    let throttle = broker.throttle(connection, Flow::Fetch, records.map(Bytes::len).sum());
    let parts = encode(envelope, session_id, throttle, &asked, outcomes, hints, isolation)?;
    permit.resize(parts.iter().map(Bytes::len).sum());
    Ok(Response { parts, permit })
}

/// A fetch may have waited for minutes, and lost its permission meanwhile.
fn check_again(kafka: &Kafka, by_id: bool, asked: &[Asked], outcomes: &mut [Outcome<Fetched>]) {
    let (metadata, mut outcomes) = (kafka.broker.metadata(), outcomes.iter_mut());
    for Asked { name, id, partitions } in asked {
        let topic = kafka.permitted_topic(Operation::Read, &metadata, name, by_id.then_some(*id));
        for outcome in outcomes.by_ref().take(partitions.len()) {
            if let Err(error) = topic {
                *outcome = Err(error);
            }
        }
    }
}

/// The nodes in a consumer's rack that it can reach, if it names a rack.
fn vicinity(kafka: &Kafka, rack: &str) -> Option<Vicinity> {
    if rack.is_empty() {
        return None;
    }
    let metadata = kafka.broker.metadata();
    let is_near =
        |node: &&Node| node.profile.rack.as_deref() == Some(rack) && kafka.endpoint(node).is_some();
    Some(metadata.nodes().iter().filter(is_near).map(|node| node.id).collect())
}

/// The request's session, brought up to date. A full request is served without one if it wants
/// none or there is no room.
fn find_session(
    kafka: &Kafka,
    request: &FetchRequest,
    by_id: bool,
) -> Result<Option<Held>, ResponseError> {
    if (request.session_id, request.session_epoch) == (NO_SESSION, CLOSE) {
        return Ok(None);
    }
    let (sessions, io) = (&kafka.sessions, kafka.broker.io());
    let held = sessions.take(request.session_id);
    if let OPEN | CLOSE = request.session_epoch {
        drop(held);
        let session = (request.session_epoch == OPEN).then(|| {
            let mut session = Session::new(by_id);
            session.update(request);
            session
        });
        let session = session.filter(|session| !session.is_empty());
        return Ok(session.and_then(|session| sessions.admit(session, io.random(), io.now())));
    }
    let mut held = held.ok_or(ResponseError::FetchSessionIdNotFound)?;
    let error = if held.session.epoch != request.session_epoch {
        ResponseError::InvalidFetchSessionEpoch
    } else if held.session.uses_topic_ids != by_id {
        ResponseError::FetchSessionTopicIdError
    } else {
        held.session.update(request);
        let held = sessions.recharge(held, io.now());
        return held.map(Some).ok_or(ResponseError::FetchSessionIdNotFound);
    };
    sessions.put(held, io.now());
    Err(error)
}

/// Fills `partitions` from a request without a session.
fn plan(
    kafka: &Kafka,
    request: FetchRequest,
    by_id: bool,
    partitions: &mut Vec<Outcome<PartitionFetch>>,
) -> Vec<Asked> {
    let metadata = kafka.broker.metadata();
    let (mut asked, isolation) = (Vec::new(), isolation_of(request.isolation_level));
    for wanted in request.topics {
        let id = by_id.then_some(wanted.topic_id);
        let topic = kafka.permitted_topic(Operation::Read, &metadata, &wanted.topic, id);
        partitions.extend(
            wanted.partitions.iter().map(|one| Wanted::from(one).in_topic(topic, isolation)),
        );
        asked.push(Asked {
            name: wanted.topic.to_string(),
            id: wanted.topic_id,
            partitions: wanted.partitions.iter().map(|partition| partition.partition).collect(),
        });
    }
    asked
}
