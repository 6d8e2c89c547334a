//! UpdateFeatures. Each feature has one level here.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};

use super::api_versions::FEATURES;
use super::context::RequestContext;
use crate::access::Operation;
use crate::error::ApiError;

pub async fn handle(
    context: &RequestContext<'_>,
    request: UpdateFeaturesRequest,
) -> UpdateFeaturesResponse {
    if let Err(error) = context.cluster(Operation::Alter) {
        return UpdateFeaturesResponse::default().with_error_code(error.code());
    }
    let refused = request
        .feature_updates
        .iter()
        .find(|it| !FEATURES.contains(&(&it.feature, it.max_version_level)));
    let (code, message) = ApiError::fields(refused.map_or(Ok(()), |it| {
        let message = format!(
            "{:.100} cannot have level {} on this broker",
            &*it.feature, it.max_version_level
        );
        Err(ApiError::new(ResponseError::InvalidUpdateVersion, message))
    }));
    let results = request
        .feature_updates
        .into_iter()
        .filter(|_| context.version() < 2)
        .map(|it| {
            UpdatableFeatureResult::default()
                .with_feature(it.feature)
                .with_error_code(code)
                .with_error_message(None)
        });
    UpdateFeaturesResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_results(results.collect())
}
