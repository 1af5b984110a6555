//! TxnOffsetCommit.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::{code, committer, new_offsets};
use crate::broker::groups::{GroupError, PendingError, Within};
use crate::broker::transactions::{Enrolment, TransactionError};
use crate::kafka::api::life_of;
use crate::kafka::{Kafka, errors};

const FIRST_WITH_ABORTABLE: i16 = 4;
/// From this version on, no AddOffsetsToTxn comes first.
const FIRST_THAT_ENROLS: i16 = 5;

pub async fn txn_offset_commit(
    kafka: &Kafka,
    request: TxnOffsetCommitRequest,
    version: i16,
) -> TxnOffsetCommitResponse {
    let instance = request.group_instance_id.as_ref();
    let caller = committer(&request.member_id, instance, request.generation_id);
    let within = Within {
        transactional_id: request.transactional_id.to_string(),
        producer: life_of(request.producer_id, request.producer_epoch),
        enrolment: if version >= FIRST_THAT_ENROLS { Enrolment::Add } else { Enrolment::Verify },
    };
    let offsets = new_offsets!(&request.topics, None);
    let (count, group) = (offsets.len(), &request.group_id);
    let codes = match kafka.broker.commit_offsets_within(group, within, caller, offsets).await {
        Ok(each) => each.into_iter().map(|outcome| outcome.err().map_or(0, code)).collect(),
        Err(error) => vec![refusal(error, version); count],
    };
    let mut codes = codes.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        let partitions = partitions.collect();
        TxnOffsetCommitResponseTopic::default().with_name(topic.name).with_partitions(partitions)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

/// Producers know only the classic protocol's errors.
fn refusal(error: PendingError, version: i16) -> i16 {
    match error {
        PendingError::Transaction(TransactionError::NotEnrolled)
        | PendingError::Group(GroupError::TransactionEnded)
            if version >= FIRST_WITH_ABORTABLE =>
        {
            ResponseError::TransactionAbortable.code()
        }
        PendingError::Transaction(error) => errors::of_enrolment(error).code(),
        PendingError::Group(GroupError::StaleEpoch | GroupError::UnknownGroup) => {
            code(GroupError::WrongGeneration)
        }
        PendingError::Group(GroupError::NotEmpty) => code(GroupError::UnknownMember),
        PendingError::Group(error) => code(error),
    }
}
