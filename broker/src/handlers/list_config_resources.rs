//! ListConfigResources: what has settings. Version 0 asks only for client metrics, of which there are none.

use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::context::RequestContext;
use super::shared::configs::{BROKER, TOPIC};
use crate::access::Operation;

pub async fn handle(
    context: &RequestContext<'_>,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let (broker, types) = match context.cluster(Operation::DescribeConfigs) {
        Ok(broker) => (broker, request.resource_types),
        Err(error) => return ListConfigResourcesResponse::default().with_error_code(error.code()),
    };
    let topics = broker.topics().all().into_keys().map(|name| (TOPIC, name));
    let brokers = broker
        .running_nodes(None)
        .into_iter()
        .map(|node| (BROKER, node.id.to_string()));
    let is_asked = |kind: &i8| context.version() > 0 && (types.is_empty() || types.contains(kind));
    let asked = [TOPIC, BROKER]
        .into_iter()
        .filter(is_asked)
        .collect::<Vec<_>>();
    let resources = topics
        .chain(brokers)
        .filter(|(kind, _)| asked.contains(kind));
    let resources = resources.map(|(kind, name)| {
        ConfigResource::default()
            .with_resource_type(kind)
            .with_resource_name(name.into())
    });
    ListConfigResourcesResponse::default().with_config_resources(resources.collect())
}
