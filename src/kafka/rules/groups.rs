//! The rules of the requests about groups and their offsets, and of finding coordinators.

use std::collections::HashMap;

use kafka_protocol::messages::*;

use super::{Guarded, NOT_ASKED, Verdict, code, reason, refused, withhold};
use crate::broker::access::Operation::{Delete, Describe, Read};
use crate::broker::access::Resource::{Cluster, Group, Topic, TransactionalId};
use crate::kafka::Kafka;

const FIRST_FIND_WITH_MANY_KEYS: i16 = 4;
const TRANSACTION_KEY: i8 = 1;
const FIRST_JOIN_WITH_NULL_PROTOCOL: i16 = 7;
const FIRST_FETCH_WITH_GROUP_ERROR: i16 = 2;
const FIRST_FETCH_WITH_MANY_GROUPS: i16 = 8;

impl Guarded for FindCoordinatorRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, version: i16) -> Verdict<'a, Self::Response> {
        use find_coordinator_response::Coordinator;
        let key_type = self.key_type;
        let check = |key: &str| match key_type {
            TRANSACTION_KEY => kafka.check(Describe, TransactionalId(key)),
            _ => kafka.check(Describe, Group(key)),
        };
        if version < FIRST_FIND_WITH_MANY_KEYS {
            return Verdict::of(check(&self.key), |denied| {
                refused!(FindCoordinatorResponse, denied).with_node_id((-1).into()).with_port(-1)
            });
        }
        let withheld = withhold(&mut self.coordinator_keys, |key| check(key));
        let refusals = withheld.into_iter().map(|(key, denied)| {
            refused!(Coordinator, denied).with_node_id((-1).into()).with_port(-1).with_key(key)
        });
        Verdict::amend(|response: &mut Self::Response| response.coordinators.extend(refusals))
    }
}

impl Guarded for JoinGroupRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, version: i16) -> Verdict<'a, Self::Response> {
        Verdict::of(kafka.check(Read, Group(&self.group_id)), |denied| {
            JoinGroupResponse::default()
                .with_error_code(code(denied))
                .with_generation_id(-1)
                .with_protocol_name(
                    (version < FIRST_JOIN_WITH_NULL_PROTOCOL).then(Default::default),
                )
        })
    }
}

macro_rules! for_members {
    ($($request:ty),+) => {$(
        impl Guarded for $request {
            fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
                Verdict::of(kafka.check(Read, Group(&self.group_id)), |denied| {
                    Self::Response::default().with_error_code(code(denied))
                })
            }
        }
    )+};
}

for_members!(SyncGroupRequest, HeartbeatRequest, LeaveGroupRequest);

impl Guarded for OffsetCommitRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
        let group = kafka.check(Read, Group(&self.group_id));
        let withheld = withhold(&mut self.topics, |it| {
            group.and_then(|()| kafka.check(Read, Topic(&it.name)))
        });
        let refusals = withheld.into_iter().map(|(topic, denied)| {
            let refusal = OffsetCommitResponsePartition::default().with_error_code(code(denied));
            let asked = topic.partitions.iter();
            let partitions =
                asked.map(|it| refusal.clone().with_partition_index(it.partition_index));
            OffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        match self.topics.is_empty() {
            true => {
                Verdict::Refuse(OffsetCommitResponse::default().with_topics(refusals.collect()))
            }
            false => {
                Verdict::amend(|response: &mut Self::Response| response.topics.extend(refusals))
            }
        }
    }
}

impl Guarded for OffsetDeleteRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
        if let Err(denied) = kafka.check(Delete, Group(&self.group_id)) {
            return Verdict::Refuse(OffsetDeleteResponse::default().with_error_code(code(denied)));
        }
        let withheld = withhold(&mut self.topics, |it| kafka.check(Read, Topic(&it.name)));
        let refusals = withheld.into_iter().map(|(topic, denied)| {
            let refusal = OffsetDeleteResponsePartition::default().with_error_code(code(denied));
            let asked = topic.partitions.iter();
            let partitions =
                asked.map(|it| refusal.clone().with_partition_index(it.partition_index));
            OffsetDeleteResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        Verdict::amend(|response: &mut Self::Response| response.topics.extend(refusals))
    }
}

impl Guarded for OffsetFetchRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, version: i16) -> Verdict<'a, Self::Response> {
        match version {
            FIRST_FETCH_WITH_MANY_GROUPS.. => screen_offsets_of_many(kafka, self),
            _ => screen_offsets_of_one(kafka, self, version),
        }
    }
}

fn screen_offsets_of_one<'a>(
    kafka: &'a Kafka,
    request: &mut OffsetFetchRequest,
    version: i16,
) -> Verdict<'a, OffsetFetchResponse> {
    use offset_fetch_response::{OffsetFetchResponsePartition, OffsetFetchResponseTopic};
    let group = kafka.check(Describe, Group(&request.group_id));
    if let (Err(denied), FIRST_FETCH_WITH_GROUP_ERROR..) = (group, version) {
        return Verdict::Refuse(OffsetFetchResponse::default().with_error_code(code(denied)));
    }
    let withheld = request.topics.as_mut().map(|topics| {
        withhold(topics, |it| group.and_then(|()| kafka.check(Describe, Topic(&it.name))))
    });
    let refusals = withheld.into_iter().flatten().map(|(topic, denied)| {
        let refusal = OffsetFetchResponsePartition::default()
            .with_committed_offset(-1)
            .with_error_code(code(denied));
        let partitions =
            topic.partition_indexes.iter().map(|it| refusal.clone().with_partition_index(*it));
        OffsetFetchResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    if group.is_err() {
        return Verdict::Refuse(OffsetFetchResponse::default().with_topics(refusals.collect()));
    }
    Verdict::amend(|response: &mut OffsetFetchResponse| {
        response.topics.retain(|topic| kafka.may(Describe, Topic(&topic.name)));
        response.topics.extend(refusals);
    })
}

fn screen_offsets_of_many<'a>(
    kafka: &'a Kafka,
    request: &mut OffsetFetchRequest,
) -> Verdict<'a, OffsetFetchResponse> {
    use offset_fetch_response::{
        OffsetFetchResponseGroup, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
    };
    let groups = withhold(&mut request.groups, |it| kafka.check(Describe, Group(&it.group_id)));
    let mut topics = HashMap::new();
    for group in &mut request.groups {
        let withheld = group
            .topics
            .as_mut()
            .map(|topics| withhold(topics, |it| kafka.check(Describe, Topic(&it.name))));
        topics.entry(group.group_id.clone()).or_insert(withheld.unwrap_or_default());
    }
    Verdict::amend(move |response: &mut OffsetFetchResponse| {
        for group in response.groups.iter_mut().filter(|group| group.error_code == 0) {
            group.topics.retain(|topic| kafka.may(Describe, Topic(&topic.name)));
            for (topic, denied) in topics.remove(&group.group_id).unwrap_or_default() {
                let refusal = OffsetFetchResponsePartitions::default()
                    .with_committed_offset(-1)
                    .with_error_code(code(denied));
                let partitions = topic
                    .partition_indexes
                    .iter()
                    .map(|it| refusal.clone().with_partition_index(*it));
                let answer =
                    OffsetFetchResponseTopics::default().with_partitions(partitions.collect());
                group.topics.push(answer.with_name(topic.name));
            }
        }
        response.groups.extend(groups.into_iter().map(|(group, denied)| {
            OffsetFetchResponseGroup::default()
                .with_group_id(group.group_id)
                .with_error_code(code(denied))
        }));
    })
}

impl Guarded for ListGroupsRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        if kafka.may(Describe, Cluster) {
            return Verdict::Pass;
        }
        Verdict::amend(|response: &mut Self::Response| {
            response.groups.retain(|group| kafka.may(Describe, Group(&group.group_id)));
        })
    }
}

/// Leaves of a group's operations those that the caller may do.
fn narrow(kafka: &Kafka, group: &str, operations: &mut i32) {
    if *operations != NOT_ASKED {
        *operations &= kafka.operations(Group(group));
    }
}

impl Guarded for DescribeGroupsRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use describe_groups_response::DescribedGroup;
        let withheld = withhold(&mut self.groups, |id| kafka.check(Describe, Group(id)));
        let refusals = withheld.into_iter().map(|(id, denied)| {
            DescribedGroup::default().with_error_code(code(denied)).with_group_id(id)
        });
        Verdict::amend(|response: &mut Self::Response| {
            for group in &mut response.groups {
                narrow(kafka, &group.group_id, &mut group.authorized_operations);
            }
            response.groups.extend(refusals);
        })
    }
}

impl Guarded for DeleteGroupsRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use delete_groups_response::DeletableGroupResult;
        let withheld = withhold(&mut self.groups_names, |id| kafka.check(Delete, Group(id)));
        let refusals = withheld.into_iter().map(|(id, denied)| {
            DeletableGroupResult::default().with_error_code(code(denied)).with_group_id(id)
        });
        Verdict::amend(|response: &mut Self::Response| response.results.extend(refusals))
    }
}

/// For the protocols in which the node assigns the partitions. `$share` names a member's
/// assignments, whose topics the caller must be allowed to describe.
macro_rules! assigned_by_the_node {
    ($heartbeat:ty, $describe:ty, $described:ty, [$($share:ident),+]) => {
        impl Guarded for $heartbeat {
            fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
                let checked = kafka.check(Read, Group(&self.group_id)).and_then(|()| {
                    let mut topics = self.subscribed_topic_names.iter().flatten();
                    topics.try_for_each(|topic| kafka.check(Describe, Topic(topic)))
                });
                Verdict::of(checked, |denied| refused!(Self::Response, denied))
            }
        }

        impl Guarded for $describe {
            fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
                let refusal = |(id, denied)| refused!($described, denied).with_group_id(id);
                let withheld = withhold(&mut self.group_ids, |id| kafka.check(Describe, Group(id)));
                Verdict::amend(move |response: &mut Self::Response| {
                    for group in &mut response.groups {
                        narrow(kafka, &group.group_id, &mut group.authorized_operations);
                        let shares = group.members.iter().flat_map(|it| [$(&it.$share),+]);
                        let checked = shares
                            .flat_map(|share| &share.topic_partitions)
                            .try_for_each(|it| kafka.check(Describe, Topic(&it.topic_name)));
                        if let Err(denied) = checked {
                            *group = refusal((group.group_id.clone(), denied));
                        }
                    }
                    response.groups.extend(withheld.into_iter().map(refusal));
                })
            }
        }
    };
}

assigned_by_the_node!(
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupDescribeRequest,
    consumer_group_describe_response::DescribedGroup,
    [assignment, target_assignment]
);
assigned_by_the_node!(
    ShareGroupHeartbeatRequest,
    ShareGroupDescribeRequest,
    share_group_describe_response::DescribedGroup,
    [assignment]
);
