//! IncrementalAlterConfigs.

use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::context::RequestContext;
use super::shared::configs::{Alteration, alter_all};
use crate::error::ApiError;

pub async fn handle(
    context: &RequestContext<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let alterations = request.resources.iter().map(|resource| {
        let changes = resource.configs.iter().map(|it| {
            (
                it.config_operation,
                it.name.to_string(),
                it.value.as_deref().unwrap_or_default().to_owned(),
            )
        });
        Alteration {
            resource_type: resource.resource_type,
            name: resource.resource_name.to_string(),
            replaces_all: false,
            changes: changes.collect(),
        }
    });
    let outcomes = alter_all(context, alterations.collect(), request.validate_only).await;
    let results = request
        .resources
        .into_iter()
        .zip(outcomes)
        .map(|(resource, outcome)| {
            let (code, message) = ApiError::fields(outcome);
            AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_error_code(code)
                .with_error_message(message)
        });
    IncrementalAlterConfigsResponse::default().with_responses(results.collect())
}
