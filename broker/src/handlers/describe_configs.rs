//! DescribeConfigs.

use std::collections::HashSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::context::RequestContext;
use super::shared::configs::{BROKER, TOPIC, broker_named, no_settings};
use crate::access::Operation;
use crate::broker::Broker;
use crate::cluster::Duty;
use crate::error::ApiError;
use crate::settings::{Described, Source};
use crate::topics::DEFAULT_REPLICAS;

pub async fn handle(
    context: &RequestContext<'_>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    // A resource is described once, or a small request could ask for a vast reply.
    let mut seen = HashSet::new();
    let resources = (request.resources.iter())
        .filter(|resource| seen.insert((resource.resource_type, &resource.resource_name)));
    let results = resources.map(|resource| {
        let keys = resource.configuration_keys.as_deref().unwrap_or_default();
        let is_asked = |name: &str| keys.is_empty() || keys.iter().any(|key| &**key == name);
        let mut configs = Vec::new();
        let (code, message) = ApiError::fields(settings_of(context, resource).map(|settings| {
            let asked = settings.into_iter().filter(|one| is_asked(one.name));
            configs.extend(asked.map(|one| entry(one, &request)));
        }));
        DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
            .with_configs(configs)
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn settings_of(
    context: &RequestContext,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Described>, ApiError> {
    let name = &*resource.resource_name;
    match resource.resource_type {
        TOPIC => {
            let topic = context.topic(name, Operation::DescribeConfigs)?;
            topic.describe(topic.get_valid()?)
        }
        BROKER => match (
            context.cluster(Operation::DescribeConfigs)?,
            broker_named(name)?,
        ) {
            (broker, None) => Ok(broker.topics().dynamic()?.describe(None)),
            (broker, Some(node)) if node == broker.id() => own_settings(broker),
            _ => Err(ApiError::invalid_request(
                "a broker describes only its own settings",
            )),
        },
        _ => Err(no_settings()),
    }
}

/// The values in force, which for some come from flags or depend on the cluster.
fn own_settings(broker: &Broker) -> Result<Vec<Described>, ApiError> {
    let (settings, me) = (broker.settings(), broker.id());
    let active = broker
        .topics()
        .duties()
        .into_values()
        .filter(|&duty| duty == Duty::Active);
    let by_default = active.count().clamp(1, DEFAULT_REPLICAS);
    let replicas = settings.default_replication_factor.unwrap_or(by_default);
    let own = broker
        .replicator()
        .nodes()
        .into_iter()
        .find(|node| node.id == me);
    let dirs = broker
        .engine()?
        .disks()
        .into_iter()
        .map(|disk| std::path::absolute(&disk.dir).unwrap_or(disk.dir));
    let dirs = Vec::from_iter(dirs.map(|dir| dir.display().to_string())).join(",");

    let mut all = settings.describe();
    for setting in &mut all {
        let in_force = match setting.name {
            "node.id" => Some(me.to_string()),
            "log.dirs" => Some(dirs.clone()),
            _ if setting.source != Source::Default => None,
            "default.replication.factor" | "offsets.topic.replication.factor" => {
                Some(by_default.to_string())
            }
            "min.insync.replicas" => Some((replicas / 2 + 1).to_string()),
            "listeners" => broker.bound_listeners().get().cloned(),
            "advertised.listeners" => own
                .as_ref()
                .map(|it| String::from_utf8_lossy(&it.front_end).into()),
            _ => None,
        };
        setting.value = in_force.or(setting.value.take());
    }
    let dynamic = broker.topics().dynamic()?.describe(Some(me));
    all.retain(|setting| dynamic.iter().all(|it| it.name != setting.name));
    Ok([all, dynamic].concat())
}

fn entry(setting: Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let value = setting.value.map(Into::into);
    let itself = request.include_synonyms.then(|| {
        DescribeConfigsSynonym::default()
            .with_name(setting.name.into())
            .with_value(value.clone())
            .with_source(setting.source as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(setting.name.into())
        .with_value(value)
        .with_read_only(!setting.is_writable)
        .with_config_type(setting.kind as i8)
        .with_documentation(
            request
                .include_documentation
                .then(|| setting.meaning.into()),
        )
        .with_config_source(setting.source as i8)
        .with_synonyms(itself.into_iter().collect())
}
