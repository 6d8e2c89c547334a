//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

use std::collections::HashSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_response,
};
use strandline_engine::PartitionName;

use super::admin::{SETTLING_MAX, edit_all, invalid};
use super::broker::Broker;
use crate::refusal::Refusal;
use crate::settings::{ClusterDefaults, Described, TopicSettings};
use crate::topics::{Edit, refuse_if_internal};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub fn describe(broker: &Broker, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    // A resource is described once, or a small request could ask for a vast reply.
    let mut seen = HashSet::new();
    let resources = (request.resources.iter())
        .filter(|resource| seen.insert((resource.resource_type, &resource.resource_name)));
    let results = resources.map(|resource| {
        let keys = resource.configuration_keys.as_deref().unwrap_or_default();
        let is_asked = |name: &str| keys.is_empty() || keys.iter().any(|key| &**key == name);
        let mut configs = Vec::new();
        let (code, message) = Refusal::fields(settings_of(broker, resource).map(|settings| {
            let asked = settings.into_iter().filter(|one| is_asked(one.name));
            let is_fixed = resource.resource_type != TOPIC;
            configs.extend(asked.map(|one| entry(one, is_fixed, request.include_synonyms)));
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
    broker: &Broker,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Described>, Refusal> {
    let name = &*resource.resource_name;
    match resource.resource_type {
        TOPIC => {
            PartitionName::new(name, 0)?;
            let topic = broker.topics.find(name)?;
            Ok((topic.settings).describe(&broker.topics.defaults()?, topic.replica_count()))
        }
        // The defaults that were set for the whole cluster while it ran.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name == broker.replicator.id().to_string() => Ok(broker.settings.describe()),
        BROKER => Err(invalid("a broker describes only its own settings")),
        _ => Err(invalid("only topics and brokers have settings")),
    }
}

fn entry(setting: Described, is_fixed: bool, with_synonyms: bool) -> DescribeConfigsResourceResult {
    let value = setting.value.map(Into::into);
    let itself = with_synonyms.then(|| {
        DescribeConfigsSynonym::default()
            .with_name(setting.name.into())
            .with_value(value.clone())
            .with_source(setting.source as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(setting.name.into())
        .with_value(value)
        .with_read_only(is_fixed)
        .with_config_source(setting.source as i8)
        .with_synonyms(itself.into_iter().collect())
}

/// The settings given take the place of all that a topic had overridden.
pub async fn replace(broker: &Broker, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let edits = request.resources.iter().map(|resource| {
        let configs = resource.configs.clone();
        let edit = alteration(
            resource.resource_type,
            &resource.resource_name,
            move |settings, _| {
                settings.clear();
                let mut given = configs
                    .iter()
                    .filter_map(|c| Some((&c.name, c.value.as_ref()?)));
                Ok(given.try_for_each(|(name, value)| settings.set(name, value))?)
            },
        );
        (&*resource.resource_name, edit)
    });
    let outcomes = edit_all(broker, edits.collect(), request.validate_only, SETTLING_MAX).await;
    let results = (request.resources.iter().zip(outcomes)).map(|(resource, (code, message))| {
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(results.collect())
}

pub async fn alter(
    broker: &Broker,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let edits = request.resources.iter().map(|resource| {
        let configs = resource.configs.clone();
        let edit = alteration(
            resource.resource_type,
            &resource.resource_name,
            move |settings, defaults| {
                for config in &configs {
                    let (name, value) = (&config.name, config.value.as_deref().unwrap_or_default());
                    match config.config_operation {
                        SET => settings.set(name, value)?,
                        DELETE => settings.remove(name)?,
                        APPEND => settings.append(name, value, defaults)?,
                        SUBTRACT => settings.subtract(name, value, defaults)?,
                        _ => return Err(invalid("there is no such operation on a setting")),
                    }
                }
                Ok(())
            },
        );
        (&*resource.resource_name, edit)
    });
    let outcomes = edit_all(broker, edits.collect(), request.validate_only, SETTLING_MAX).await;
    let results = (request.resources.iter().zip(outcomes)).map(|(resource, (code, message))| {
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(results.collect())
}

fn alteration(
    resource_type: i8,
    name: &str,
    change: impl Fn(&mut TopicSettings, &ClusterDefaults) -> Result<(), Refusal> + Send + 'static,
) -> Result<Edit, Refusal> {
    match resource_type {
        TOPIC => refuse_if_internal(name).map(|()| Edit::Alter(Box::new(change))),
        _ => Err(invalid(
            "only a topic's settings can change while the broker runs",
        )),
    }
}
