//! FindCoordinator.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use super::{message, text};
use crate::cluster::{OFFSETS_TOPIC, TRANSACTION_TOPIC};
use crate::kafka::{Kafka, broker_id};

const FIRST_WITH_MANY_KEYS: i16 = 4;
const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub async fn find_coordinator(
    kafka: &Kafka,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let response = FindCoordinatorResponse::default();
    if version >= FIRST_WITH_MANY_KEYS {
        let mut coordinators = Vec::<Coordinator>::new();
        for key in request.coordinator_keys {
            // Without the topic that they are stored in, each would wait as long for it.
            let home =
                if request.key_type == GROUP_KEY { OFFSETS_TOPIC } else { TRANSACTION_TOPIC };
            let is_hopeless = kafka.broker.metadata().topic(home).is_none();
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
    let id = match key_type {
        GROUP_KEY => kafka.broker.coordinator_of(key).await.ok(),
        TRANSACTION_KEY => kafka.broker.transaction_coordinator_of(key).await.ok(),
        _ => {
            return refusal(
                ResponseError::InvalidRequest,
                "the key is neither a group nor a transactional id",
            );
        }
    };
    let metadata = kafka.broker.metadata();
    let node = id.and_then(|id| metadata.node(id));
    match node.and_then(|node| Some((node.id, kafka.endpoint(node)?))) {
        Some((id, endpoint)) => Coordinator::default()
            .with_node_id(broker_id(id))
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_error_message(None),
        None => refusal(
            ResponseError::CoordinatorNotAvailable,
            "the coordinator's partition has no leader at the moment",
        ),
    }
}
