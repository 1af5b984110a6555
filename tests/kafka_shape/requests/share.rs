//! The requests about share groups.

use kafka_protocol::messages::*;

use super::Source;

pub fn heartbeat(s: &mut Source) -> ShareGroupHeartbeatRequest {
    make!(
        s,
        ShareGroupHeartbeatRequest {
            group_id: s.text(),
            member_id: s.text(),
            rack_id: s.nullable(),
            subscribed_topic_names: s.rng.bool().then(|| s.array(Source::text)),
        }
    )
}

pub fn describe(s: &mut Source) -> ShareGroupDescribeRequest {
    make!(s, ShareGroupDescribeRequest { group_ids: s.array(Source::text) })
}

/// The guard counts these as bytes, and not as elements.
fn types(s: &mut Source) -> Vec<i8> {
    s.bytes().iter().map(|byte| (byte % 5) as i8).collect()
}

pub fn fetch(s: &mut Source) -> ShareFetchRequest {
    use share_fetch_request::*;
    let batch = |s: &mut Source| make!(s, AcknowledgementBatch { acknowledge_types: types(s) });
    let partition =
        |s: &mut Source| make!(s, FetchPartition { acknowledgement_batches: s.array(batch) });
    let topic =
        |s: &mut Source| make!(s, FetchTopic { topic_id: s.id(), partitions: s.array(partition) });
    let forgotten = |s: &mut Source| {
        make!(s, ForgottenTopic { topic_id: s.id(), partitions: s.array(|s| s.rng.i32(..)) })
    };
    make!(
        s,
        ShareFetchRequest {
            group_id: s.nullable(),
            member_id: s.nullable(),
            topics: s.array(topic),
            forgotten_topics_data: s.array(forgotten),
        }
    )
}

pub fn acknowledge(s: &mut Source) -> ShareAcknowledgeRequest {
    use share_acknowledge_request::*;
    let batch = |s: &mut Source| make!(s, AcknowledgementBatch { acknowledge_types: types(s) });
    let partition =
        |s: &mut Source| make!(s, AcknowledgePartition { acknowledgement_batches: s.array(batch) });
    let topic = |s: &mut Source| {
        make!(s, AcknowledgeTopic { topic_id: s.id(), partitions: s.array(partition) })
    };
    make!(
        s,
        ShareAcknowledgeRequest {
            group_id: s.nullable(),
            member_id: s.nullable(),
            topics: s.array(topic),
        }
    )
}

pub fn describe_offsets(s: &mut Source) -> DescribeShareGroupOffsetsRequest {
    use describe_share_group_offsets_request::*;
    let topic = |s: &mut Source| {
        make!(
            s,
            DescribeShareGroupOffsetsRequestTopic {
                topic_name: s.text(),
                partitions: s.array(|s| s.rng.i32(..)),
            }
        )
    };
    let group = |s: &mut Source| {
        make!(
            s,
            DescribeShareGroupOffsetsRequestGroup {
                group_id: s.text(),
                topics: s.rng.bool().then(|| s.array(topic)),
            }
        )
    };
    make!(s, DescribeShareGroupOffsetsRequest { groups: s.array(group) })
}

pub fn alter_offsets(s: &mut Source) -> AlterShareGroupOffsetsRequest {
    use alter_share_group_offsets_request::*;
    let partition = |s: &mut Source| {
        make!(s, AlterShareGroupOffsetsRequestPartition { start_offset: s.rng.i64(..) })
    };
    let topic = |s: &mut Source| {
        make!(
            s,
            AlterShareGroupOffsetsRequestTopic {
                topic_name: s.text(),
                partitions: s.array(partition),
            }
        )
    };
    make!(s, AlterShareGroupOffsetsRequest { group_id: s.text(), topics: s.array(topic) })
}

pub fn delete_offsets(s: &mut Source) -> DeleteShareGroupOffsetsRequest {
    use delete_share_group_offsets_request::*;
    let topic =
        |s: &mut Source| make!(s, DeleteShareGroupOffsetsRequestTopic { topic_name: s.text() });
    make!(s, DeleteShareGroupOffsetsRequest { group_id: s.text(), topics: s.array(topic) })
}
