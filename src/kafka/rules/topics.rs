//! The rules of the requests about topics and their settings.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::{Guarded, Verdict, code, reason, refused, withhold};
use crate::broker::access::Operation::{
    Alter, AlterConfigs, ClusterAction, Delete, Describe, DescribeConfigs,
};
use crate::broker::access::Resource::{Cluster, Topic};

use crate::cluster::TopicId;
use crate::kafka::Kafka;
use crate::kafka::api::owner_of_settings;

impl Guarded for ListOffsetsRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, ListOffsetsResponse> {
        use list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
        let withheld = withhold(&mut self.topics, |it| kafka.check(Describe, Topic(&it.name)));
        let refusals = withheld.into_iter().map(|(topic, denied)| {
            let refusal = ListOffsetsPartitionResponse::default().with_error_code(code(denied));
            let asked = topic.partitions.iter();
            let partitions =
                asked.map(|it| refusal.clone().with_partition_index(it.partition_index));
            ListOffsetsTopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        Verdict::amend(|response: &mut Self::Response| response.topics.extend(refusals))
    }
}

impl Guarded for OffsetForLeaderEpochRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
        if kafka.may(ClusterAction, Cluster) {
            return Verdict::Pass;
        }
        let withheld = withhold(&mut self.topics, |it| kafka.check(Describe, Topic(&it.topic)));
        let refusals = withheld.into_iter().map(|(topic, denied)| {
            let refusal = EpochEndOffset::default().with_error_code(code(denied));
            let partitions =
                topic.partitions.iter().map(|it| refusal.clone().with_partition(it.partition));
            OffsetForLeaderTopicResult::default()
                .with_partitions(partitions.collect())
                .with_topic(topic.topic)
        });
        Verdict::amend(|response: &mut Self::Response| response.topics.extend(refusals))
    }
}

impl Guarded for DeleteRecordsRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
        let withheld = withhold(&mut self.topics, |it| kafka.check(Delete, Topic(&it.name)));
        let refusals = withheld.into_iter().map(|(topic, denied)| {
            let refusal = DeleteRecordsPartitionResult::default()
                .with_low_watermark(-1)
                .with_error_code(code(denied));
            let asked = topic.partitions.iter();
            let partitions =
                asked.map(|it| refusal.clone().with_partition_index(it.partition_index));
            DeleteRecordsTopicResult::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        Verdict::amend(|response: &mut Self::Response| response.topics.extend(refusals))
    }
}

impl Guarded for CreateTopicsRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use create_topics_response::CreatableTopicResult;
        let withheld = withhold(&mut self.topics, |it| kafka.check_create_topic(&it.name));
        let refusals = withheld
            .into_iter()
            .map(|(topic, denied)| refused!(CreatableTopicResult, denied).with_name(topic.name));
        Verdict::amend(|response: &mut Self::Response| {
            for topic in response.topics.iter_mut().filter(|topic| topic.error_code == 0) {
                if !kafka.may(DescribeConfigs, Topic(&topic.name)) {
                    topic.topic_config_error_code = ResponseError::TopicAuthorizationFailed.code();
                    (topic.num_partitions, topic.replication_factor) = (-1, -1);
                    topic.configs = Some(Vec::new());
                }
            }
            response.topics.extend(refusals);
        })
    }
}

impl Guarded for CreatePartitionsRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use create_partitions_response::CreatePartitionsTopicResult;
        let withheld = withhold(&mut self.topics, |it| kafka.check(Alter, Topic(&it.name)));
        let refusals = withheld.into_iter().map(|(topic, denied)| {
            refused!(CreatePartitionsTopicResult, denied).with_name(topic.name)
        });
        Verdict::amend(|response: &mut Self::Response| response.results.extend(refusals))
    }
}

impl Guarded for DeleteTopicsRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use delete_topics_response::DeletableTopicResult;
        if kafka.may(Delete, Cluster) {
            return Verdict::Pass;
        }
        let (metadata, mut refusals) = (kafka.broker.metadata(), Vec::new());
        let mut passes = |name: Option<&TopicName>, id: Uuid| {
            let by_id = || metadata.topic_by_id(TopicId(id.as_u128())).map(|topic| topic.name());
            let refusal = match name.map(|name| name.as_str()).or_else(by_id) {
                // The handler's metadata may be newer, and have a topic that nobody has checked.
                None => DeletableTopicResult::default()
                    .with_error_code(ResponseError::UnknownTopicId.code()),
                Some(name) => match kafka.check(Delete, Topic(name)) {
                    Ok(()) => return true,
                    Err(_)
                        if metadata.topic(name).is_none() && kafka.may(Describe, Topic(name)) =>
                    {
                        DeletableTopicResult::default()
                            .with_error_code(ResponseError::UnknownTopicOrPartition.code())
                    }
                    Err(denied) => refused!(DeletableTopicResult, denied),
                },
            };
            refusals.push(refusal.with_name(name.cloned()).with_topic_id(id));
            false
        };
        self.topic_names.retain(|name| passes(Some(name), Uuid::nil()));
        self.topics
            .retain(|DeleteTopicState { name, topic_id, .. }| passes(name.as_ref(), *topic_id));
        Verdict::amend(|response: &mut Self::Response| response.responses.extend(refusals))
    }
}

macro_rules! alters_settings {
    ($request:ty, $answer:ty) => {
        impl Guarded for $request {
            fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
                let withheld = withhold(&mut self.resources, |it| {
                    kafka
                        .check(AlterConfigs, owner_of_settings(it.resource_type, &it.resource_name))
                });
                let refusals = withheld.into_iter().map(|(resource, denied)| {
                    refused!($answer, denied)
                        .with_resource_type(resource.resource_type)
                        .with_resource_name(resource.resource_name)
                });
                Verdict::amend(|response: &mut Self::Response| response.responses.extend(refusals))
            }
        }
    };
}

alters_settings!(AlterConfigsRequest, alter_configs_response::AlterConfigsResourceResponse);
alters_settings!(
    IncrementalAlterConfigsRequest,
    incremental_alter_configs_response::AlterConfigsResourceResponse
);
