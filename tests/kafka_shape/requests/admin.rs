//! The requests that administer topics and the cluster.

use kafka_protocol::messages::*;

use super::Source;

pub fn alter_configs(s: &mut Source) -> AlterConfigsRequest {
    use alter_configs_request::*;
    let config = |s: &mut Source| make!(s, AlterableConfig { name: s.text(), value: s.nullable() });
    let resource = |s: &mut Source| {
        make!(s, AlterConfigsResource { resource_name: s.text(), configs: s.array(config) })
    };
    make!(s, AlterConfigsRequest { resources: s.array(resource), validate_only: s.rng.bool() })
}

pub fn create_partitions(s: &mut Source) -> CreatePartitionsRequest {
    use create_partitions_request::*;
    let assignment = |s: &mut Source| {
        make!(s, CreatePartitionsAssignment { broker_ids: s.array(|s| s.rng.i32(..).into()) })
    };
    let topic = |s: &mut Source| {
        let assignments = s.rng.bool().then(|| s.array(assignment));
        make!(s, CreatePartitionsTopic { name: s.text(), assignments: assignments })
    };
    make!(s, CreatePartitionsRequest { topics: s.array(topic) })
}

pub fn delete_records(s: &mut Source) -> DeleteRecordsRequest {
    use delete_records_request::*;
    let partition = |s: &mut Source| make!(s, DeleteRecordsPartition { offset: s.rng.i64(..) });
    let topic = |s: &mut Source| {
        make!(s, DeleteRecordsTopic { name: s.text(), partitions: s.array(partition) })
    };
    make!(s, DeleteRecordsRequest { topics: s.array(topic) })
}

pub fn describe_acls(s: &mut Source) -> DescribeAclsRequest {
    let (name, principal, host) = (s.nullable(), s.nullable(), s.nullable());
    make!(
        s,
        DescribeAclsRequest {
            resource_name_filter: name,
            principal_filter: principal,
            host_filter: host
        }
    )
}

pub fn describe_cluster(s: &mut Source) -> DescribeClusterRequest {
    make!(s, DescribeClusterRequest { endpoint_type if (s.version >= 1): s.rng.i8(..) })
}

pub fn describe_configs(s: &mut Source) -> DescribeConfigsRequest {
    use describe_configs_request::*;
    let resource = |s: &mut Source| {
        let keys = s.rng.bool().then(|| s.array(Source::text));
        make!(s, DescribeConfigsResource { resource_name: s.text(), configuration_keys: keys })
    };
    make!(s, DescribeConfigsRequest { resources: s.array(resource) })
}

pub fn describe_log_dirs(s: &mut Source) -> DescribeLogDirsRequest {
    use describe_log_dirs_request::*;
    let topic = |s: &mut Source| {
        make!(s, DescribableLogDirTopic { topic: s.text(), partitions: s.array(|s| s.rng.i32(..)) })
    };
    make!(s, DescribeLogDirsRequest { topics: s.rng.bool().then(|| s.array(topic)) })
}

pub fn describe_topic_partitions(s: &mut Source) -> DescribeTopicPartitionsRequest {
    use describe_topic_partitions_request::*;
    let topics = s.array(|s| make!(s, TopicRequest { name: s.text() }));
    let cursor = s.rng.bool().then(|| make!(s, Cursor { topic_name: s.text() }));
    make!(s, DescribeTopicPartitionsRequest { topics: topics, cursor: cursor })
}

pub fn incremental_alter_configs(s: &mut Source) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::*;
    let config = |s: &mut Source| make!(s, AlterableConfig { name: s.text(), value: s.nullable() });
    let resource = |s: &mut Source| {
        make!(s, AlterConfigsResource { resource_name: s.text(), configs: s.array(config) })
    };
    make!(s, IncrementalAlterConfigsRequest { resources: s.array(resource) })
}

pub fn list_config_resources(s: &mut Source) -> ListConfigResourcesRequest {
    make!(s, ListConfigResourcesRequest {
        resource_types if (s.version >= 1): s.array(|s| s.rng.i8(..)),
    })
}

pub fn list_partition_reassignments(s: &mut Source) -> ListPartitionReassignmentsRequest {
    use list_partition_reassignments_request::*;
    let topic = |s: &mut Source| {
        let indexes = s.array(|s| s.rng.i32(..));
        make!(s, ListPartitionReassignmentsTopics { name: s.text(), partition_indexes: indexes })
    };
    make!(s, ListPartitionReassignmentsRequest { topics: s.rng.bool().then(|| s.array(topic)) })
}

pub fn alter_partition_reassignments(s: &mut Source) -> AlterPartitionReassignmentsRequest {
    use alter_partition_reassignments_request::*;
    let partition = |s: &mut Source| {
        let replicas = s.rng.bool().then(|| s.array(|s| s.rng.i32(..).into()));
        make!(s, ReassignablePartition { replicas: replicas })
    };
    let topic = |s: &mut Source| {
        make!(s, ReassignableTopic { name: s.text(), partitions: s.array(partition) })
    };
    make!(s, AlterPartitionReassignmentsRequest {
        allow_replication_factor_change if (s.version >= 1): s.rng.bool(),
        topics: s.array(topic),
    })
}

pub fn alter_replica_log_dirs(s: &mut Source) -> AlterReplicaLogDirsRequest {
    use alter_replica_log_dirs_request::*;
    let topic = |s: &mut Source| {
        make!(s, AlterReplicaLogDirTopic { name: s.text(), partitions: s.array(|s| s.rng.i32(..)) })
    };
    let dir =
        |s: &mut Source| make!(s, AlterReplicaLogDir { path: s.text(), topics: s.array(topic) });
    make!(s, AlterReplicaLogDirsRequest { dirs: s.array(dir) })
}

pub fn describe_quorum(s: &mut Source) -> DescribeQuorumRequest {
    use describe_quorum_request::*;
    let partition = |s: &mut Source| make!(s, PartitionData { partition_index: s.rng.i32(..) });
    let topic = |s: &mut Source| {
        make!(s, TopicData { topic_name: s.text(), partitions: s.array(partition) })
    };
    make!(s, DescribeQuorumRequest { topics: s.array(topic) })
}

pub fn elect_leaders(s: &mut Source) -> ElectLeadersRequest {
    use elect_leaders_request::*;
    let topic = |s: &mut Source| {
        make!(s, TopicPartitions { topic: s.text(), partitions: s.array(|s| s.rng.i32(..)) })
    };
    make!(s, ElectLeadersRequest {
        election_type if (s.version >= 1): s.rng.i8(..),
        topic_partitions: s.rng.bool().then(|| s.array(topic)),
    })
}

pub fn unregister_broker(s: &mut Source) -> UnregisterBrokerRequest {
    make!(s, UnregisterBrokerRequest { broker_id: s.rng.i32(..).into() })
}
