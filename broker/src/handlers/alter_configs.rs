//! AlterConfigs: the settings given take the place of all that were set before.

use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::context::RequestContext;
use super::shared::configs::{Alteration, SET, alter_all};
use crate::error::ApiError;

pub async fn handle(
    context: &RequestContext<'_>,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let alterations = request.resources.iter().map(|resource| {
        let changes = resource
            .configs
            .iter()
            .filter_map(|it| Some((SET, it.name.to_string(), it.value.as_ref()?.to_string())));
        Alteration {
            resource_type: resource.resource_type,
            name: resource.resource_name.to_string(),
            replaces_all: true,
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
    AlterConfigsResponse::default().with_responses(results.collect())
}
