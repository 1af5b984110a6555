//! The rules of the requests that need a permission on the cluster.

use std::collections::BTreeSet;

use kafka_protocol::messages::*;

use super::{Guarded, Verdict, code, reason, refused};
use crate::broker::access::{Denied, Operation, Resource};
use crate::kafka::Kafka;
use crate::kafka::api::echo_entity;

/// Each row is the request, the operation, and the response that refuses it.
macro_rules! on_the_cluster {
    ($($request:ty: $operation:ident, |$asked:pat_param, $denied:ident| $refusal:expr;)+) => {$(
        impl Guarded for $request {
            fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
                let $asked = &*self;
                Verdict::of(kafka.check(Operation::$operation, Resource::Cluster), |$denied| $refusal)
            }
        }
    )+};
}

on_the_cluster! {
    DescribeAclsRequest: Describe, |_, denied| refused!(DescribeAclsResponse, denied);
    DescribeQuorumRequest: Describe, |_, denied| refused!(DescribeQuorumResponse, denied);
    DescribeLogDirsRequest: Describe,
        |_, denied| DescribeLogDirsResponse::default().with_error_code(code(denied));
    DescribeUserScramCredentialsRequest: Describe,
        |_, denied| refused!(DescribeUserScramCredentialsResponse, denied);
    ListPartitionReassignmentsRequest: Describe,
        |_, denied| refused!(ListPartitionReassignmentsResponse, denied);

    DescribeClientQuotasRequest: DescribeConfigs,
        |_, denied| refused!(DescribeClientQuotasResponse, denied).with_entries(None);
    ListConfigResourcesRequest: DescribeConfigs,
        |_, denied| ListConfigResourcesResponse::default().with_error_code(code(denied));
    AlterClientQuotasRequest: AlterConfigs, |request, denied| refuse_quotas(request, denied);

    AlterPartitionReassignmentsRequest: Alter,
        |_, denied| refused!(AlterPartitionReassignmentsResponse, denied);
    AlterReplicaLogDirsRequest: Alter, |request, denied| refuse_directories(request, denied);
    AlterUserScramCredentialsRequest: Alter, |request, denied| refuse_users(request, denied);
    CreateAclsRequest: Alter, |request, denied| {
        let refusal = refused!(create_acls_response::AclCreationResult, denied);
        CreateAclsResponse::default().with_results(vec![refusal; request.creations.len()])
    };
    DeleteAclsRequest: Alter, |request, denied| {
        let refusal = refused!(delete_acls_response::DeleteAclsFilterResult, denied);
        DeleteAclsResponse::default().with_filter_results(vec![refusal; request.filters.len()])
    };
    UnregisterBrokerRequest: Alter, |_, denied| refused!(UnregisterBrokerResponse, denied);
}

impl Guarded for ElectLeadersRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, version: i16) -> Verdict<'a, Self::Response> {
        use elect_leaders_response::{PartitionResult, ReplicaElectionResult};
        const FIRST_WITH_OWN_ERROR: i16 = 1;
        Verdict::of(kafka.check(Operation::Alter, Resource::Cluster), |denied| {
            let refusal = refused!(PartitionResult, denied);
            let topics = self.topic_partitions.iter().flatten().map(|topic| {
                let partitions =
                    topic.partitions.iter().map(|it| refusal.clone().with_partition_id(*it));
                ReplicaElectionResult::default()
                    .with_topic(topic.topic.clone())
                    .with_partition_result(partitions.collect())
            });
            ElectLeadersResponse::default()
                .with_error_code(if version >= FIRST_WITH_OWN_ERROR { code(denied) } else { 0 })
                .with_replica_election_results(topics.collect())
        })
    }
}

fn refuse_quotas(request: &AlterClientQuotasRequest, denied: Denied) -> AlterClientQuotasResponse {
    let refusal = refused!(alter_client_quotas_response::EntryData, denied);
    let entries = request.entries.iter().map(|it| refusal.clone().with_entity(echo_entity(it)));
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn refuse_directories(
    request: &AlterReplicaLogDirsRequest,
    denied: Denied,
) -> AlterReplicaLogDirsResponse {
    use alter_replica_log_dirs_response::{
        AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
    };
    let refusal = AlterReplicaLogDirPartitionResult::default().with_error_code(code(denied));
    let topics = request.dirs.iter().flat_map(|directory| &directory.topics).map(|topic| {
        let partitions =
            topic.partitions.iter().map(|it| refusal.clone().with_partition_index(*it));
        AlterReplicaLogDirTopicResult::default()
            .with_topic_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    AlterReplicaLogDirsResponse::default().with_results(topics.collect())
}

fn refuse_users(
    request: &AlterUserScramCredentialsRequest,
    denied: Denied,
) -> AlterUserScramCredentialsResponse {
    use alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
    let refusal = refused!(AlterUserScramCredentialsResult, denied);
    let deleted = request.deletions.iter().map(|it| &it.name);
    let names: BTreeSet<_> = deleted.chain(request.upsertions.iter().map(|it| &it.name)).collect();
    let results = names.into_iter().map(|name| refusal.clone().with_user(name.clone()));
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}
