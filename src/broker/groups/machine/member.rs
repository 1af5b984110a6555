//! One member of a group.

use std::time::Duration;

use bytes::Bytes;
use ringmq_io::Moment;

use super::Reply;
use super::damper::Strikes;
use crate::broker::groups::format::MemberRecord;
use crate::broker::groups::{Assigned, GroupError, Identity, Join, Joined, Protocol};

/// What a member holds beyond its strings: itself in a list with slack, and a waiting request.
const OVERHEAD_BYTES: usize = 512;
const PROTOCOL_OVERHEAD_BYTES: usize = 96;

#[derive(Default)]
pub struct Member {
    pub identity: Identity,
    pub client_id: String,
    pub host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    pub heard: Moment,
    /// When it was first given a place. `None` until then.
    pub seated: Option<Moment>,
    /// Whether it was loaded from storage, and so is of unknown age.
    pub is_restored: bool,
    pub joining: Option<Reply<Joined>>,
    pub syncing: Option<Reply<Assigned>>,
    /// Whether it has yet to ask for this generation's assignment.
    pub owes_sync: bool,
    /// A returned static member's former id, if its client cannot skip an assignment.
    pub former_id: Option<String>,
    /// The rebalances that it asked for with no change of membership between them.
    pub strikes: Strikes,
}

/// What a member would count for, without its assignment.
pub fn bytes_of(identity: &Identity, client_id: &str, protocols: &[Protocol]) -> usize {
    let protocol =
        |each: &Protocol| PROTOCOL_OVERHEAD_BYTES + each.name.len() + each.metadata.len();
    let names = identity.member_id.len() + identity.instance_id.as_ref().map_or(0, String::len);
    OVERHEAD_BYTES + names + client_id.len() + protocols.iter().map(protocol).sum::<usize>()
}

impl Member {
    pub fn id(&self) -> &str {
        &self.identity.member_id
    }

    pub fn is_static(&self) -> bool {
        self.identity.instance_id.is_some()
    }

    pub fn bytes(&self) -> usize {
        bytes_of(&self.identity, &self.client_id, &self.protocols) + self.assignment.len()
    }

    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|each| each.name == protocol).map(|each| &each.metadata)
    }

    /// A member cannot send heartbeats while the group keeps it waiting.
    pub fn session_end(&self) -> Option<Moment> {
        let waits = self.joining.is_some() || self.syncing.is_some();
        (!waits).then(|| self.heard + self.session_timeout)
    }

    /// Takes what a join says, and keeps it waiting in place of any earlier one.
    pub fn update(&mut self, join: Join, reply: Reply<Joined>) {
        self.client_id = join.client_id;
        self.host = join.host;
        self.session_timeout = join.session_timeout;
        self.rebalance_timeout = join.rebalance_timeout;
        self.protocols = join.protocols;
        if let Some(earlier) = self.joining.replace(reply) {
            earlier.keep(Err(GroupError::Rebalancing));
        }
    }

    pub fn answer_join(&mut self, answer: Result<Joined, GroupError>, now: Moment) {
        if let Some(reply) = self.joining.take() {
            self.heard = now;
            reply.keep(answer);
        }
    }

    pub fn answer_sync(&mut self, answer: Result<Assigned, GroupError>, now: Moment) {
        if let Some(reply) = self.syncing.take() {
            self.heard = now;
            reply.keep(answer);
        }
    }

    pub fn refuse_waiting(&mut self, error: GroupError, now: Moment) {
        self.answer_join(Err(error), now);
        self.answer_sync(Err(error), now);
    }

    pub fn record(&self) -> MemberRecord {
        let millis = |timeout: Duration| u32::try_from(timeout.as_millis()).unwrap_or(u32::MAX);
        let protocol = |each: &Protocol| (each.name.clone(), each.metadata.to_vec());
        MemberRecord {
            id: self.identity.member_id.clone(),
            instance_id: self.identity.instance_id.clone(),
            client_id: self.client_id.clone(),
            host: self.host.clone(),
            session_timeout_ms: millis(self.session_timeout),
            rebalance_timeout_ms: millis(self.rebalance_timeout),
            protocols: self.protocols.iter().map(protocol).collect(),
            assignment: self.assignment.to_vec(),
        }
    }

    pub fn restore(record: MemberRecord, now: Moment) -> Self {
        let protocol = |(name, metadata)| Protocol { name, metadata: Bytes::from(metadata) };
        Self {
            identity: Identity { member_id: record.id, instance_id: record.instance_id },
            client_id: record.client_id,
            host: record.host,
            session_timeout: Duration::from_millis(record.session_timeout_ms.into()),
            rebalance_timeout: Duration::from_millis(record.rebalance_timeout_ms.into()),
            protocols: record.protocols.into_iter().map(protocol).collect(),
            assignment: record.assignment.into(),
            heard: now,
            is_restored: true,
            ..Self::default()
        }
    }
}
