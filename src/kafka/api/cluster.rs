//! What tools ask about the cluster as a whole.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{
    DescribeAclsRequest, DescribeAclsResponse, DescribeClusterRequest, DescribeClusterResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::metadata::{CLUSTER_OPERATIONS, cluster_id};
use super::{message, text};
use crate::cluster::Node;
use crate::kafka::{Kafka, broker_id};

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

pub async fn describe_cluster(
    kafka: &Kafka,
    request: DescribeClusterRequest,
    _version: i16,
) -> DescribeClusterResponse {
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKER_ENDPOINTS {
        let error = match request.endpoint_type {
            CONTROLLER_ENDPOINTS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        let reason = message("this endpoint is a broker's, and there is no other kind");
        return response.with_error_code(error.code()).with_error_message(reason);
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    let (broker, metadata) = (&kafka.broker, kafka.broker.metadata());
    let describe = |node: &Node| {
        let is_fenced = !node.is_up && node.id != broker.node_id();
        let endpoint =
            kafka.endpoint(node).filter(|_| !is_fenced || request.include_fenced_brokers)?;
        let answer = DescribeClusterBroker::default()
            .with_broker_id(broker_id(node.id))
            .with_is_fenced(is_fenced)
            .with_rack(node.profile.rack.as_ref().map(text));
        Some(answer.with_host(text(&endpoint.host)).with_port(endpoint.port.into()))
    };
    response
        .with_cluster_id(cluster_id(&metadata))
        .with_controller_id(broker_id(broker.controller_id()))
        .with_brokers(metadata.nodes().iter().filter_map(describe).collect())
}

/// A partition has nowhere to move to on a single node.
pub async fn list_partition_reassignments(
    _kafka: &Kafka,
    _request: ListPartitionReassignmentsRequest,
    _version: i16,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}

/// Consoles ask this to learn whether there is access control.
pub async fn describe_acls(
    _kafka: &Kafka,
    _request: DescribeAclsRequest,
    _version: i16,
) -> DescribeAclsResponse {
    DescribeAclsResponse::default()
        .with_error_code(ResponseError::SecurityDisabled.code())
        .with_error_message(message("this node has no access control"))
}
