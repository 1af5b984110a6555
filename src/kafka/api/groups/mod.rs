//! Consumer groups.

pub mod admin;
pub mod consumer;
pub mod membership;
pub mod offsets;
pub mod pending;
pub mod settings;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::Response;
use super::refusal::Refusal;
use crate::broker::groups::{Caller, Generation, GroupError, Identity};
use crate::kafka::Kafka;
use crate::kafka::errors::Hangup;
use crate::kafka::request::Request;
use crate::kafka::rules::Guarded;

fn code(error: GroupError) -> i16 {
    error_of(error).code()
}

pub(super) fn error_of(error: GroupError) -> ResponseError {
    match error {
        GroupError::InvalidGroupId => ResponseError::InvalidGroupId,
        GroupError::UnknownGroup
        | GroupError::OtherProtocol
        | GroupError::IsShare
        | GroupError::NotShare => ResponseError::GroupIdNotFound,
        GroupError::FencedEpoch => ResponseError::FencedMemberEpoch,
        GroupError::StaleEpoch => ResponseError::StaleMemberEpoch,
        GroupError::UnreleasedInstance => ResponseError::UnreleasedInstanceId,
        GroupError::TransactionEnded => ResponseError::InvalidTxnState,
        GroupError::NotEmpty => ResponseError::NonEmptyGroup,
        GroupError::UnknownMember => ResponseError::UnknownMemberId,
        GroupError::WrongGeneration => ResponseError::IllegalGeneration,
        GroupError::Fenced => ResponseError::FencedInstanceId,
        GroupError::Rebalancing => ResponseError::RebalanceInProgress,
        GroupError::InconsistentProtocol => ResponseError::InconsistentGroupProtocol,
        GroupError::InvalidSessionTimeout => ResponseError::InvalidSessionTimeout,
        GroupError::TooManyMembers => ResponseError::GroupMaxSizeReached,
        GroupError::TooLarge(_) => ResponseError::InvalidRequest,
        GroupError::UnknownPartition => ResponseError::UnknownTopicOrPartition,
        GroupError::Subscribed => ResponseError::GroupSubscribedToTopic,
        GroupError::OffsetMetadataTooLarge => ResponseError::OffsetMetadataTooLarge,
        GroupError::NotCoordinator => ResponseError::NotCoordinator,
        // Clients try again on these two, and never take them for a missing offset.
        GroupError::HeldBack | GroupError::Loading => ResponseError::CoordinatorLoadInProgress,
        GroupError::OutOfMemory
        | GroupError::Unwritable
        | GroupError::Damaged
        | GroupError::Leaderless => ResponseError::CoordinatorNotAvailable,
    }
}

impl From<GroupError> for Refusal {
    fn from(error: GroupError) -> Self {
        Self::new(error_of(error), error)
    }
}

/// A member of a group that does not exist is told to join afresh.
fn member_code(error: GroupError) -> i16 {
    code(if error == GroupError::UnknownGroup { GroupError::UnknownMember } else { error })
}

fn identity(member_id: &str, instance_id: Option<&StrBytes>) -> Identity {
    Identity { member_id: member_id.to_owned(), instance_id: instance_id.map(StrBytes::to_string) }
}

/// `None` for a commit from outside the group.
fn committer(member_id: &str, instance_id: Option<&StrBytes>, generation: i32) -> Option<Caller> {
    let is_member = generation >= 0 || !member_id.is_empty() || instance_id.is_some();
    is_member.then(|| Caller {
        identity: identity(member_id, instance_id),
        generation: Generation(generation),
    })
}

/// Reads the topics of OffsetCommit or TxnOffsetCommit, whose types differ only in name.
macro_rules! new_offsets {
    ($topics:expr, $retention:expr) => {{
        let mut offsets = Vec::new();
        for topic in $topics {
            let name = std::sync::Arc::<str>::from(topic.name.as_str());
            offsets.extend(topic.partitions.iter().map(|it| crate::broker::groups::NewOffset {
                topic: name.clone(),
                partition: it.partition_index,
                offset: ringmq_record::Offset(it.committed_offset),
                term: crate::kafka::api::term_of(it.committed_leader_epoch),
                metadata: it.committed_metadata.as_deref().unwrap_or_default().into(),
                retention: $retention,
            }));
        }
        offsets
    }};
}
use new_offsets;

impl Kafka {
    /// Answers with a body that may be as large as all groups together. A shard builds one at a
    /// time, and keeps its turn until the response has its memory.
    pub(super) async fn report<R: Guarded>(
        &self,
        mut request: Request,
        build: impl AsyncFnOnce(R) -> R::Response,
    ) -> Result<Response, Hangup> {
        let (sealed, envelope) = (request.decode_sealed()?, request.envelope);
        let _turn = self.broker.memory().group_reports.acquire(1).await;
        let body = self.guarded(sealed, build).await;
        let _room = self.room_for(body.compute_size(envelope.version).unwrap_or(0)).await;
        self.respond(envelope, &body)
    }
}
