//! FindCoordinator and InitProducerId.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{
    FindCoordinatorRequest, FindCoordinatorResponse, InitProducerIdRequest, InitProducerIdResponse,
};

use super::{message, text};
use crate::cluster::OFFSETS_TOPIC;
use crate::kafka::{Kafka, broker_id};

const FIRST_WITH_MANY_KEYS: i16 = 4;
const GROUP_KEY: i8 = 0;

pub async fn find_coordinator(
    kafka: &Kafka,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let response = FindCoordinatorResponse::default();
    if version >= FIRST_WITH_MANY_KEYS {
        let mut coordinators = Vec::<Coordinator>::new();
        for key in request.coordinator_keys {
            // Without the topic that groups are stored in, each would wait as long for it.
            let is_hopeless = kafka.broker.metadata().topic(OFFSETS_TOPIC).is_none();
            let found = match coordinators.last().filter(|_| is_hopeless) {
                Some(last) => last.clone(),
                None => find(kafka, request.key_type, &key).await,
            };
            coordinators.push(found.with_key(key));
        }
        return response.with_coordinators(coordinators);
    }
    let found = find(kafka, request.key_type, &request.key).await;
    response
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

async fn find(kafka: &Kafka, key_type: i8, key: &str) -> Coordinator {
    let refusal = |error: ResponseError, reason| {
        let answer = Coordinator::default().with_node_id((-1).into()).with_port(-1);
        answer.with_error_code(error.code()).with_error_message(message(reason))
    };
    if key_type != GROUP_KEY {
        return refusal(
            ResponseError::InvalidRequest,
            "transactions and share groups are not supported",
        );
    }
    let (id, metadata) = (kafka.broker.coordinator_of(key).await, kafka.broker.metadata());
    let node = id.ok().and_then(|id| metadata.node(id));
    match node.and_then(|node| Some((node.id, kafka.endpoint(node)?))) {
        Some((id, endpoint)) => Coordinator::default()
            .with_node_id(broker_id(id))
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_error_message(None),
        None => refusal(
            ResponseError::CoordinatorNotAvailable,
            "the group's partition has no leader at the moment",
        ),
    }
}

/// A producer without transactions always gets a new id, even if it sends its old one.
pub async fn init_producer_id(
    kafka: &Kafka,
    request: InitProducerIdRequest,
    _version: i16,
) -> InitProducerIdResponse {
    let id = match request.transactional_id {
        Some(_) => Err(ResponseError::InvalidRequest),
        // There is no controller, or its disk is full. Clients try again on this error.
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
