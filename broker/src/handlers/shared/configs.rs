//! Changing the settings of topics and brokers.

use strandline_replicator::NodeId;

use super::access;
use super::edits::{SETTLING_MAX, edit_all};
use crate::access::Operation;
use crate::cluster::alter_dynamic;
use crate::error::ApiError;
use crate::handlers::context::RequestContext;
use crate::settings::{ClusterDefaults, DynamicSettings, TopicSettings};
use crate::topics::{Edit, is_internal, refuse_if_internal};

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;

pub const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// What a request does to one resource.
pub struct Alteration {
    pub resource_type: i8,
    pub name: String,
    /// Whether all that was set before is dropped.
    pub replaces_all: bool,
    /// Each is an operation, a setting's name and a value.
    pub changes: Vec<(i8, String, String)>,
}

impl Alteration {
    fn into_edit(self) -> Result<Edit, ApiError> {
        // Kafka's tool marks the replicas of every topic that it moves.
        let only_throttles = self
            .changes
            .iter()
            .all(|(_, name, _)| name.ends_with(".throttled.replicas"));
        if is_internal(&self.name) && (self.replaces_all || !only_throttles) {
            refuse_if_internal(&self.name)?;
        }
        Ok(Edit::Alter(Box::new(move |settings, defaults| {
            self.alter_topic(settings, defaults)
        })))
    }

    fn alter_topic(
        &self,
        settings: &mut TopicSettings,
        defaults: &ClusterDefaults,
    ) -> Result<(), ApiError> {
        if self.replaces_all {
            settings.clear();
        }
        for (operation, name, value) in &self.changes {
            match *operation {
                SET => settings.set(name, value)?,
                DELETE => settings.remove(name)?,
                APPEND => settings.append(name, value, defaults)?,
                SUBTRACT => settings.subtract(name, value, defaults)?,
                _ => {
                    return Err(ApiError::invalid_request(
                        "there is no such operation on a setting",
                    ));
                }
            }
        }
        Ok(())
    }

    fn alter_brokers(
        &self,
        node: Option<NodeId>,
        settings: &mut DynamicSettings,
    ) -> Result<(), ApiError> {
        if self.replaces_all {
            settings.clear(node);
        }
        for (operation, name, value) in &self.changes {
            match *operation {
                SET => settings.set(node, name, Some(value))?,
                DELETE => settings.set(node, name, None)?,
                _ => {
                    return Err(ApiError::invalid_request(
                        "a broker's setting can only be set or deleted",
                    ));
                }
            }
        }
        Ok(())
    }
}

/// An outcome for each of `alterations`.
pub async fn alter_all(
    context: &RequestContext<'_>,
    alterations: Vec<Alteration>,
    is_trial: bool,
) -> Vec<Result<(), ApiError>> {
    let (mut outcomes, mut edits) = (Vec::new(), Vec::new());
    for alteration in alterations {
        outcomes.push(match alteration.resource_type {
            TOPIC => {
                let topic = context
                    .topic(&alteration.name, Operation::AlterConfigs)
                    .map_err(ApiError::from);
                edits.push(topic.and_then(|topic| Ok((topic, alteration.into_edit()?))));
                None
            }
            BROKER => Some(alter_brokers(context, alteration, is_trial).await),
            _ => Some(Err(no_settings())),
        });
    }
    let mut of_topics = edit_all(edits, is_trial, SETTLING_MAX).await.into_iter();
    let outcomes = outcomes.into_iter();
    (outcomes.filter_map(|outcome| outcome.or_else(|| Some(of_topics.next()?.map(drop))))).collect()
}

async fn alter_brokers(
    context: &RequestContext<'_>,
    alteration: Alteration,
    is_trial: bool,
) -> Result<(), ApiError> {
    let (broker, node) = (
        context.cluster(Operation::AlterConfigs)?,
        broker_named(&alteration.name)?,
    );
    if let Some(node) = node.filter(|node| !broker.topics().duties().contains_key(node)) {
        return Err(ApiError::invalid_request(format!(
            "there is no node {node}"
        )));
    }
    let alter = access::store(broker, move |store| {
        Ok((
            (),
            alter_dynamic(store, is_trial, |settings| {
                alteration.alter_brokers(node, settings)
            })?,
        ))
    });
    alter.await
}

/// No name stands for all brokers.
pub fn broker_named(name: &str) -> Result<Option<NodeId>, ApiError> {
    let id = (!name.is_empty()).then(|| name.parse().map(NodeId::new));
    (id.transpose()).map_err(|_| ApiError::invalid_request("a broker is named by its id"))
}

pub fn no_settings() -> ApiError {
    ApiError::invalid_request("only topics and brokers have settings")
}
