//! Consumer groups under the classic protocol.

pub mod admin;
pub mod membership;
pub mod offsets;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::Response;
use crate::broker::groups::{GroupError, Identity};
use crate::kafka::Kafka;
use crate::kafka::errors::Hangup;
use crate::kafka::request::Envelope;

fn code(error: GroupError) -> i16 {
    match error {
        GroupError::InvalidGroupId => ResponseError::InvalidGroupId,
        GroupError::UnknownGroup => ResponseError::GroupIdNotFound,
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
        GroupError::OutOfMemory | GroupError::Unwritable | GroupError::Damaged => {
            ResponseError::CoordinatorNotAvailable
        }
    }
    .code()
}

/// A member of a group that does not exist is told to join afresh.
fn member_code(error: GroupError) -> i16 {
    code(if error == GroupError::UnknownGroup { GroupError::UnknownMember } else { error })
}

fn identity(member_id: &str, instance_id: Option<&StrBytes>) -> Identity {
    Identity { member_id: member_id.to_owned(), instance_id: instance_id.map(StrBytes::to_string) }
}

impl Kafka {
    /// Answers with a body that may be as large as all groups together. A shard builds one at a
    /// time, and keeps its turn until the response has its memory.
    async fn report<T: Encodable>(
        &self,
        envelope: Envelope,
        build: impl Future<Output = T>,
    ) -> Result<Response, Hangup> {
        let _turn = self.broker.memory().group_reports.acquire(1).await;
        let body = build.await;
        let _room = self.room_for(body.compute_size(envelope.version).unwrap_or(0)).await;
        self.respond(envelope, &body)
    }
}
