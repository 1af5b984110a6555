//! The requests about groups.

use kafka_protocol::messages::*;

use super::Source;

pub fn delete_groups(s: &mut Source) -> DeleteGroupsRequest {
    make!(s, DeleteGroupsRequest { groups_names: s.array(Source::text) })
}

pub fn describe_groups(s: &mut Source) -> DescribeGroupsRequest {
    make!(s, DescribeGroupsRequest { groups: s.array(Source::text) })
}

pub fn heartbeat(s: &mut Source) -> HeartbeatRequest {
    make!(s, HeartbeatRequest {
        group_id: s.text(),
        generation_id: s.rng.i32(..),
        member_id: s.text(),
        group_instance_id if (s.version >= 3): s.nullable(),
    })
}

pub fn join_group(s: &mut Source) -> JoinGroupRequest {
    use join_group_request::*;
    let protocol =
        |s: &mut Source| make!(s, JoinGroupRequestProtocol { name: s.text(), metadata: s.bytes() });
    make!(s, JoinGroupRequest {
        group_id: s.text(),
        member_id: s.text(),
        group_instance_id if (s.version >= 5): s.nullable(),
        protocol_type: s.text(),
        protocols: s.array(protocol),
        reason if (s.version >= 8): s.nullable(),
    })
}

pub fn leave_group(s: &mut Source) -> LeaveGroupRequest {
    let member = |s: &mut Source| {
        make!(s, leave_group_request::MemberIdentity {
            member_id: s.text(),
            group_instance_id: s.nullable(),
            reason if (s.version >= 5): s.nullable(),
        })
    };
    make!(s, LeaveGroupRequest {
        group_id: s.text(),
        member_id if (s.version <= 2): s.text(),
        members if (s.version >= 3): s.array(member),
    })
}

pub fn list_groups(s: &mut Source) -> ListGroupsRequest {
    make!(s, ListGroupsRequest {
        states_filter if (s.version >= 4): s.array(Source::text),
        types_filter if (s.version >= 5): s.array(Source::text),
    })
}

pub fn offset_commit(s: &mut Source) -> OffsetCommitRequest {
    use offset_commit_request::*;
    let partition = |s: &mut Source| {
        make!(
            s,
            OffsetCommitRequestPartition {
                committed_offset: s.rng.i64(..),
                committed_metadata: s.nullable(),
            }
        )
    };
    let topic = |s: &mut Source| {
        make!(s, OffsetCommitRequestTopic { name: s.text(), partitions: s.array(partition) })
    };
    make!(s, OffsetCommitRequest {
        group_id: s.text(),
        member_id: s.text(),
        group_instance_id if (s.version >= 7): s.nullable(),
        topics: s.array(topic),
    })
}

pub fn offset_delete(s: &mut Source) -> OffsetDeleteRequest {
    use offset_delete_request::*;
    // The one version has no tagged fields, which these structures therefore never take.
    let partition = |s: &mut Source| {
        OffsetDeleteRequestPartition::default().with_partition_index(s.rng.i32(..))
    };
    let topic = |s: &mut Source| {
        OffsetDeleteRequestTopic::default().with_name(s.text()).with_partitions(s.array(partition))
    };
    OffsetDeleteRequest::default().with_group_id(s.text()).with_topics(s.array(topic))
}

pub fn offset_fetch(s: &mut Source) -> OffsetFetchRequest {
    use offset_fetch_request::*;
    let indexes = |s: &mut Source| s.array(|s| s.rng.i32(..));
    let topic = |s: &mut Source| {
        make!(s, OffsetFetchRequestTopic { name: s.text(), partition_indexes: indexes(s) })
    };
    let group_topic = |s: &mut Source| {
        make!(s, OffsetFetchRequestTopics { name: s.text(), partition_indexes: indexes(s) })
    };
    let group = |s: &mut Source| {
        make!(s, OffsetFetchRequestGroup {
            group_id: s.text(),
            member_id if (s.version >= 9): s.nullable(),
            topics: s.rng.bool().then(|| s.array(group_topic)),
        })
    };
    make!(s, OffsetFetchRequest {
        group_id if (s.version <= 7): s.text(),
        topics if (s.version <= 7): s.rng.bool().then(|| s.array(topic)),
        groups if (s.version >= 8): s.array(group),
    })
}

pub fn sync_group(s: &mut Source) -> SyncGroupRequest {
    use sync_group_request::*;
    let share = |s: &mut Source| {
        make!(s, SyncGroupRequestAssignment { member_id: s.text(), assignment: s.bytes() })
    };
    make!(s, SyncGroupRequest {
        group_id: s.text(),
        member_id: s.text(),
        group_instance_id if (s.version >= 3): s.nullable(),
        protocol_type if (s.version >= 5): s.nullable(),
        protocol_name if (s.version >= 5): s.nullable(),
        assignments: s.array(share),
    })
}

pub fn consumer_group_describe(s: &mut Source) -> ConsumerGroupDescribeRequest {
    make!(s, ConsumerGroupDescribeRequest { group_ids: s.array(Source::text) })
}

pub fn consumer_group_heartbeat(s: &mut Source) -> ConsumerGroupHeartbeatRequest {
    use consumer_group_heartbeat_request::*;
    let topic = |s: &mut Source| {
        make!(s, TopicPartitions { topic_id: s.id(), partitions: s.array(|s| s.rng.i32(..)) })
    };
    make!(s, ConsumerGroupHeartbeatRequest {
        group_id: s.text(),
        member_id: s.text(),
        instance_id: s.nullable(),
        rack_id: s.nullable(),
        subscribed_topic_names: s.rng.bool().then(|| s.array(Source::text)),
        subscribed_topic_regex if (s.version >= 1): s.nullable(),
        server_assignor: s.nullable(),
        topic_partitions: s.rng.bool().then(|| s.array(topic)),
    })
}

pub fn txn_offset_commit(s: &mut Source) -> TxnOffsetCommitRequest {
    use txn_offset_commit_request::*;
    let partition = |s: &mut Source| {
        make!(s, TxnOffsetCommitRequestPartition { committed_metadata: s.nullable() })
    };
    let topic = |s: &mut Source| {
        make!(s, TxnOffsetCommitRequestTopic { name: s.text(), partitions: s.array(partition) })
    };
    make!(s, TxnOffsetCommitRequest {
        transactional_id: s.text(),
        group_id: s.text(),
        member_id if (s.version >= 3): s.text(),
        group_instance_id if (s.version >= 3): s.nullable(),
        topics: s.array(topic),
    })
}
