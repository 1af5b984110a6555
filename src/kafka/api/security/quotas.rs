//! DescribeClientQuotas and AlterClientQuotas. Only users have quotas.

use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_request as asked,
    alter_client_quotas_response as answered,
};
use kafka_protocol::protocol::StrBytes;

use super::invalid;
use crate::broker::access::{QuotaChange, Quotas, Update};
use crate::kafka::Kafka;
use crate::kafka::api::refusal::{Refusal, code_and_message};
use crate::kafka::api::text;

const USER: &str = "user";

const PRODUCE_BYTES: &str = "producer_byte_rate";
const FETCH_BYTES: &str = "consumer_byte_rate";
/// Kafka has no such quota.
const CONNECTIONS: &str = "max_connections";

const EXACT_NAME: i8 = 0;
const DEFAULT_NAME: i8 = 1;
const ANY_NAME: i8 = 2;

/// What listing a user's quotas takes, in structures and encoded.
const BYTES_PER_ENTRY: usize = 800;

pub async fn describe_quotas(
    kafka: &Kafka,
    request: DescribeClientQuotasRequest,
    _: i16,
) -> DescribeClientQuotasResponse {
    let mut response = DescribeClientQuotasResponse::default().with_entries(None);
    let outcome = describe(kafka, request).await.map(|entries| response.entries = Some(entries));
    (response.error_code, response.error_message) = code_and_message(outcome);
    response
}

async fn describe(
    kafka: &Kafka,
    request: DescribeClientQuotasRequest,
) -> Result<Vec<EntryData>, Refusal> {
    // `None` is any user, and `Some(None)` the default one.
    let wanted = match &request.components[..] {
        [] if !request.strict => None,
        [only] if *only.entity_type == *USER => match (only.match_type, only._match.as_deref()) {
            (EXACT_NAME, name @ Some(_)) | (DEFAULT_NAME, name @ None) => Some(name),
            (ANY_NAME, None) => None,
            _ => {
                return Err(invalid(
                    "a filter has a name if, and only if, it asks for an exact one",
                ));
            }
        },
        _ => return Ok(Vec::new()),
    };
    let metadata = kafka.broker.fresh_metadata().await;
    let found =
        || metadata.security().quotas().filter(|(user, _)| wanted.is_none_or(|it| it == *user));
    let _building = kafka.room_for(found().count() * BYTES_PER_ENTRY).await;
    Ok(found().map(entry).collect())
}

fn entry((user, quotas): (Option<&str>, Quotas)) -> EntryData {
    let values = [
        (PRODUCE_BYTES, quotas.produce_bytes),
        (FETCH_BYTES, quotas.fetch_bytes),
        (CONNECTIONS, quotas.connections),
    ];
    let values = values.into_iter().filter_map(|(key, value)| {
        Some(ValueData::default().with_key(key.into()).with_value(value? as f64))
    });
    let entity =
        EntityData::default().with_entity_type(USER.into()).with_entity_name(user.map(text));
    EntryData::default().with_entity(vec![entity]).with_values(values.collect())
}

pub async fn alter_quotas(
    kafka: &Kafka,
    request: AlterClientQuotasRequest,
    _: i16,
) -> AlterClientQuotasResponse {
    let (mut response, caller) = (AlterClientQuotasResponse::default(), kafka.caller().clone());
    for entry in &request.entries {
        let (code, reason) = code_and_message(match plan(entry) {
            Ok(_) if request.validate_only => Ok(()),
            Ok((user, change)) => {
                kafka.broker.set_quotas(&caller, user, change).await.map_err(Refusal::from)
            }
            Err(refusal) => Err(refusal),
        });
        let answer = answered::EntryData::default().with_entity(echo_entity(entry));
        response.entries.push(answer.with_error_code(code).with_error_message(reason));
    }
    response
}

pub fn echo_entity(entry: &asked::EntryData) -> Vec<answered::EntityData> {
    let echo = |part: &asked::EntityData| {
        answered::EntityData::default()
            .with_entity_type(part.entity_type.clone())
            .with_entity_name(part.entity_name.clone())
    };
    entry.entity.iter().map(echo).collect()
}

fn plan(entry: &asked::EntryData) -> Result<(Option<String>, QuotaChange), Refusal> {
    let user = match &entry.entity[..] {
        [only] if *only.entity_type == *USER => only.entity_name.as_ref().map(StrBytes::to_string),
        _ => return Err(invalid("only users have quotas here, not client ids or addresses")),
    };
    let mut change = QuotaChange::default();
    for asked::OpData { key, value, remove, .. } in &entry.ops {
        let update = match key.as_str() {
            PRODUCE_BYTES => &mut change.produce_bytes,
            FETCH_BYTES => &mut change.fetch_bytes,
            CONNECTIONS => &mut change.connections,
            other => {
                return Err(invalid(format!(
                    "the quotas are {PRODUCE_BYTES}, {FETCH_BYTES} and {CONNECTIONS}, not {other:?}"
                )));
            }
        };
        *update = match remove {
            _ if *update != Update::Keep => return Err(invalid(format!("{key} is listed twice"))),
            true => Update::Remove,
            false if value.fract() == 0.0 => Update::Set(*value as u64),
            false => return Err(invalid(format!("{key} must be a whole number"))),
        };
    }
    change.check(user.as_deref())?;
    Ok((user, change))
}
