//! The kind that each request is timed as.

use kafka_protocol::messages::ApiKey;

use crate::broker::monitor::RequestKind;

pub fn kind_of(api: ApiKey) -> RequestKind {
    use ApiKey::*;
    match api {
        Produce => RequestKind::Produce,
        Fetch | ShareFetch => RequestKind::Fetch,
        Metadata | ApiVersions | FindCoordinator | DescribeTopicPartitions => RequestKind::Metadata,
        ListOffsets | OffsetForLeaderEpoch | OffsetFetch => RequestKind::Offsets,
        OffsetCommit | ShareAcknowledge => RequestKind::Commit,
        Heartbeat | ConsumerGroupHeartbeat | ShareGroupHeartbeat | LeaveGroup => {
            RequestKind::Heartbeat
        }
        JoinGroup | SyncGroup => RequestKind::Rebalance,
        InitProducerId | AddPartitionsToTxn | AddOffsetsToTxn | TxnOffsetCommit | EndTxn => {
            RequestKind::Transaction
        }
        SaslHandshake | SaslAuthenticate => RequestKind::Login,
        _ => RequestKind::Admin,
    }
}
