//! ApiVersions: what a client learns first.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::shared::numbers::wire_id;
use crate::broker::Broker;
use crate::wire::SUPPORTED;

/// Kafka's features by which clients choose a protocol, each with its level. None can be changed.
pub const FEATURES: [(&str, i16); 2] = [("group.version", 1), ("transaction.version", 2)];

pub fn handle(broker: &Broker, request: ApiVersionsRequest) -> ApiVersionsResponse {
    let supported = FEATURES.map(|(name, level)| {
        (SupportedFeatureKey::default().with_name(name.into()))
            .with_min_version(level)
            .with_max_version(level)
    });
    let finalized = FEATURES.map(|(name, level)| {
        (FinalizedFeatureKey::default().with_name(name.into()))
            .with_min_version_level(level)
            .with_max_version_level(level)
    });
    // A client may say whom it means to reach, in case another now has that address (KIP-1242).
    let error = match (request.cluster_id.as_deref(), request.node_id) {
        (None, -1) => None,
        (None, _) | (_, -1) => Some(ResponseError::InvalidRequest),
        (Some(cluster), node)
            if cluster == broker.cluster_id() && node == wire_id(broker.id()).0 =>
        {
            None
        }
        _ => Some(ResponseError::RebootstrapRequired),
    };
    versions()
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_supported_features(supported.into())
        .with_finalized_features_epoch(0)
        .with_finalized_features(finalized.into())
}

/// For a request of a version that is too new.
pub fn unsupported() -> ApiVersionsResponse {
    versions().with_error_code(ResponseError::UnsupportedVersion.code())
}

fn versions() -> ApiVersionsResponse {
    let apis = SUPPORTED.iter().map(|api| {
        ApiVersion::default()
            .with_api_key(api.key as i16)
            .with_min_version(*api.advertised().start())
            .with_max_version(*api.advertised().end())
    });
    ApiVersionsResponse::default().with_api_keys(apis.collect())
}
