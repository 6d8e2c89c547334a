//! AlterClientQuotas.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_client_quotas_request as asked;
use kafka_protocol::messages::alter_client_quotas_response::{EntityData, EntryData};
use kafka_protocol::messages::{AlterClientQuotasRequest, AlterClientQuotasResponse};

use super::context::RequestContext;
use super::shared::access;
use crate::access::{Operation, update_quota};
use crate::broker::Broker;
use crate::error::ApiError;
use crate::quotas::{Entity, Quota};

pub async fn handle(
    context: &RequestContext<'_>,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let (broker, mut entries) = (
        access::cluster(context, Operation::AlterConfigs, request.entries.len()),
        Vec::new(),
    );
    for entry in request.entries {
        let (code, message) = ApiError::fields(
            async { alter(broker.clone()?, &entry, request.validate_only).await }.await,
        );
        let entity = (entry.entity.into_iter()).map(|it| {
            EntityData::default()
                .with_entity_type(it.entity_type)
                .with_entity_name(it.entity_name)
        });
        entries.push(
            EntryData::default()
                .with_entity(entity.collect())
                .with_error_code(code)
                .with_error_message(message),
        );
    }
    AlterClientQuotasResponse::default().with_entries(entries)
}

async fn alter(broker: &Broker, entry: &asked::EntryData, is_trial: bool) -> Result<(), ApiError> {
    let entity = Entity::new(
        entry
            .entity
            .iter()
            .map(|it| (&*it.entity_type, it.entity_name.as_deref())),
    )?;
    let mut changes = BTreeMap::new();
    for change in &entry.ops {
        let per_second = (!change.remove).then_some(change.value);
        if per_second.is_some_and(|it| !(it.is_finite() && it >= 1.0)) {
            return Err(ApiError::invalid_request("a rate must be at least 1"));
        } else if changes
            .insert(entity.rate(&change.key)?, per_second)
            .is_some()
        {
            return Err(ApiError::invalid_request(
                "the request changes one rate twice",
            ));
        }
    }
    if is_trial {
        return Ok(());
    }
    let change = move |quota: &mut Quota| {
        changes
            .iter()
            .for_each(|(&rate, &per_second)| quota.set(rate, per_second))
    };
    access::store(broker, move |store| {
        Ok(((), update_quota(store, &entity, change)?))
    })
    .await
}
