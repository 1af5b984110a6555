//! The rules of the requests about share groups' sessions and offsets.

use std::collections::HashMap;

use kafka_protocol::messages::*;

use super::{Guarded, Verdict, code, reason, refused, withhold};
use crate::broker::access::Operation::{Delete, Describe, Read};
use crate::broker::access::Resource::{Group, Topic};
use crate::kafka::Kafka;

/// Their handlers check each topic, as a session outlasts the request that names it.
macro_rules! in_sessions {
    ($($request:ty),+) => {$(
        impl Guarded for $request {
            fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
                let group = self.group_id.as_ref().map_or("", |group| group.as_str());
                Verdict::of(kafka.check(Read, Group(group)), |denied| {
                    refused!(Self::Response, denied)
                })
            }
        }
    )+};
}

in_sessions!(ShareFetchRequest, ShareAcknowledgeRequest);

impl Guarded for DescribeShareGroupOffsetsRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use describe_share_group_offsets_response::{
            DescribeShareGroupOffsetsResponseGroup as GroupAnswer,
            DescribeShareGroupOffsetsResponsePartition as PartitionAnswer,
            DescribeShareGroupOffsetsResponseTopic as TopicAnswer,
        };
        let groups = withhold(&mut self.groups, |it| kafka.check(Describe, Group(&it.group_id)));
        let mut topics = HashMap::new();
        for group in &mut self.groups {
            let withheld = group
                .topics
                .as_mut()
                .map(|topics| withhold(topics, |it| kafka.check(Describe, Topic(&it.topic_name))));
            topics.entry(group.group_id.clone()).or_insert(withheld.unwrap_or_default());
        }
        Verdict::amend(move |response: &mut Self::Response| {
            for group in response.groups.iter_mut().filter(|group| group.error_code == 0) {
                group.topics.retain(|topic| kafka.may(Describe, Topic(&topic.topic_name)));
                for (topic, denied) in topics.remove(&group.group_id).unwrap_or_default() {
                    let refusal = refused!(PartitionAnswer, denied).with_start_offset(-1);
                    let partitions =
                        topic.partitions.iter().map(|it| refusal.clone().with_partition_index(*it));
                    let answer = TopicAnswer::default().with_partitions(partitions.collect());
                    group.topics.push(answer.with_topic_name(topic.topic_name));
                }
            }
            response.groups.extend(groups.into_iter().map(|(group, denied)| {
                refused!(GroupAnswer, denied).with_group_id(group.group_id)
            }));
        })
    }
}

impl Guarded for AlterShareGroupOffsetsRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use alter_share_group_offsets_response::{
            AlterShareGroupOffsetsResponsePartition as PartitionAnswer,
            AlterShareGroupOffsetsResponseTopic as TopicAnswer,
        };
        if let Err(denied) = kafka.check(Read, Group(&self.group_id)) {
            return Verdict::Refuse(refused!(Self::Response, denied));
        }
        let withheld = withhold(&mut self.topics, |it| kafka.check(Read, Topic(&it.topic_name)));
        let refusals = withheld.into_iter().map(|(topic, denied)| {
            let (refusal, asked) = (refused!(PartitionAnswer, denied), topic.partitions.iter());
            let partitions =
                asked.map(|it| refusal.clone().with_partition_index(it.partition_index));
            let answer = TopicAnswer::default().with_partitions(partitions.collect());
            answer.with_topic_name(topic.topic_name)
        });
        Verdict::amend(|response: &mut Self::Response| response.responses.extend(refusals))
    }
}

impl Guarded for DeleteShareGroupOffsetsRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic as TopicAnswer;
        if let Err(denied) = kafka.check(Delete, Group(&self.group_id)) {
            return Verdict::Refuse(refused!(Self::Response, denied));
        }
        let withheld = withhold(&mut self.topics, |it| kafka.check(Read, Topic(&it.topic_name)));
        let refusals = withheld
            .into_iter()
            .map(|(topic, denied)| refused!(TopicAnswer, denied).with_topic_name(topic.topic_name));
        Verdict::amend(|response: &mut Self::Response| response.responses.extend(refusals))
    }
}
