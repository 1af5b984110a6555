//! ApiVersions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};

use super::{Response, SERVED, share, transactions};
use crate::kafka::Kafka;
use crate::kafka::errors::Hangup;
use crate::kafka::request::Request;

const FIRST_WITH_FEATURES: i16 = 3;

pub fn api_versions(kafka: &Kafka, request: &Request) -> Result<Response, Hangup> {
    let advertised = SERVED.iter().map(|&(api, versions)| {
        // librdkafka compresses only if Produce 0 is listed. Kafka lists it too, and refuses it.
        let min = if api == ApiKey::Produce { 0 } else { versions.min };
        ApiVersion::default()
            .with_api_key(api as i16)
            .with_min_version(min)
            .with_max_version(versions.max)
    });
    let response = ApiVersionsResponse::default().with_api_keys(advertised.collect());
    if request.is_readable() {
        let response = match request.envelope.version {
            ..FIRST_WITH_FEATURES => response,
            _ => with_features(response),
        };
        return kafka.respond(request.envelope, &response);
    }
    let response = response.with_error_code(ResponseError::UnsupportedVersion.code());
    kafka.respond(request.envelope.with_version(0), &response)
}

/// Each feature has one level, which never changes.
fn with_features(mut response: ApiVersionsResponse) -> ApiVersionsResponse {
    for (name, level) in [transactions::FEATURE, share::FEATURE] {
        let supported =
            SupportedFeatureKey::default().with_min_version(level).with_max_version(level);
        let finalized = FinalizedFeatureKey::default().with_min_version_level(level);
        response.supported_features.push(supported.with_name(name.into()));
        response
            .finalized_features
            .push(finalized.with_max_version_level(level).with_name(name.into()));
    }
    response.with_finalized_features_epoch(0)
}
