//! FindCoordinator and InitProducerId.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{
    FindCoordinatorRequest, FindCoordinatorResponse, InitProducerIdRequest, InitProducerIdResponse,
};

use super::message;
use crate::kafka::Kafka;

const FIRST_WITH_MANY_KEYS: i16 = 4;
const GROUP_KEY: i8 = 0;

pub async fn find_coordinator(
    kafka: &Kafka,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let found = match request.key_type {
        GROUP_KEY => Coordinator::default()
            .with_node_id(kafka.id)
            .with_host(kafka.host.clone())
            .with_port(kafka.port)
            .with_error_message(None),
        _ => Coordinator::default()
            .with_node_id((-1).into())
            .with_port(-1)
            .with_error_code(ResponseError::InvalidRequest.code())
            .with_error_message(message("transactions and share groups are not supported")),
    };
    let response = FindCoordinatorResponse::default();
    if version >= FIRST_WITH_MANY_KEYS {
        let keys = request.coordinator_keys.into_iter();
        return response.with_coordinators(keys.map(|key| found.clone().with_key(key)).collect());
    }
    response
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

/// A producer without transactions always gets a new id, even if it sends its old one.
pub async fn init_producer_id(
    kafka: &Kafka,
    request: InitProducerIdRequest,
    _version: i16,
) -> InitProducerIdResponse {
    let id = match request.transactional_id {
        Some(_) => Err(ResponseError::InvalidRequest),
        // The disk is full. Clients try again on this error.
        None => {
            kafka.broker.new_producer_id().await.or(Err(ResponseError::CoordinatorLoadInProgress))
        }
    };
    let response = InitProducerIdResponse::default();
    match id {
        Ok(id) => response.with_producer_id(id.0.into()).with_producer_epoch(0),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    }
}
