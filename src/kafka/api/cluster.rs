//! What tools ask about the cluster as a whole.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, UnregisterBrokerRequest,
    UnregisterBrokerResponse,
};
use ringmq_record::NodeId;

use super::metadata::cluster_operations;
use super::refusal::{Refusal, code_and_message, latest};
use super::{message, text};
use crate::cluster::{Duty, Node};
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
        response.cluster_authorized_operations = cluster_operations(kafka);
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
        .with_cluster_id(metadata.shown_cluster_id().into())
        .with_controller_id(kafka.controller_id())
        .with_brokers(metadata.nodes().iter().filter_map(describe).collect())
}

pub async fn unregister_broker(
    kafka: &Kafka,
    request: UnregisterBrokerRequest,
    _version: i16,
) -> UnregisterBrokerResponse {
    let (code, reason) = code_and_message(remove(kafka, NodeId(request.broker_id.0)).await);
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(reason)
}

/// In Kafka a broker that runs is soon back. Here it would be emptied for good, so it is refused.
async fn remove(kafka: &Kafka, id: NodeId) -> Result<(), Refusal> {
    match latest(kafka).await?.node(id) {
        Some(node) if node.is_up && node.is_open() => {
            return Err(Refusal(
                ResponseError::InvalidRequest,
                format!("node {id} is running: stop it first, or run `ringmq cluster remove {id}`"),
            ));
        }
        _ => kafka.broker.set_duty(id, Duty::Leaving, false).await?,
    }
    kafka.caller().record(format_args!("began to remove node {id}"));
    Ok(())
}
