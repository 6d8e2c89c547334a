//! DescribeClientQuotas.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use super::context::RequestContext;
use crate::access::Operation;
use crate::error::ApiError;
use crate::quotas::{Entity, Name, Quota};

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

pub async fn handle(
    context: &RequestContext<'_>,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let mut response = DescribeClientQuotasResponse::default().with_entries(None);
    (response.error_code, response.error_message) =
        ApiError::fields(find(context, &request).map(|it| response.entries = Some(it)));
    response
}

fn find(
    context: &RequestContext,
    request: &DescribeClientQuotasRequest,
) -> Result<Vec<EntryData>, ApiError> {
    let (broker, mut wanted) = (
        context.cluster(Operation::DescribeConfigs)?,
        BTreeMap::new(),
    );
    for component in &request.components {
        let name = match (component.match_type, &component._match) {
            (EXACT, Some(name)) => Some(Name::Given(name.to_string())),
            (DEFAULT, None) => Some(Name::Default),
            (ANY, None) => None,
            _ => {
                return Err(ApiError::invalid_request(
                    "a filter has a name just when it is exact",
                ));
            }
        };
        let kind = Entity::TYPES
            .into_iter()
            .find(|&kind| kind == &*component.entity_type);
        if kind.is_none_or(|kind| wanted.insert(kind, name).is_some()) {
            return Err(ApiError::invalid_request(
                "a filter has each of user, client-id and ip at most once",
            ));
        }
    }
    let is_wanted = |quota: &&Quota| {
        let parts = BTreeMap::from_iter(quota.entity().parts());
        let has = |(kind, name): (_, &Option<Name>)| {
            parts
                .get(kind)
                .is_some_and(|&it| name.as_ref().is_none_or(|name| name == it))
        };
        wanted.iter().all(has) && (!request.strict || parts.len() == wanted.len())
    };
    Ok(broker
        .access()
        .with_quotas(|quotas| quotas.values().filter(is_wanted).map(describe).collect()))
}

fn describe(quota: &Quota) -> EntryData {
    let entity = quota.entity().parts().map(|(kind, name)| {
        EntityData::default()
            .with_entity_type(kind.into())
            .with_entity_name(name.as_given().map(|it| it.to_owned().into()))
    });
    let values = quota.rates().iter().map(|(rate, &value)| {
        ValueData::default()
            .with_key(rate.name().into())
            .with_value(value)
    });
    EntryData::default()
        .with_entity(entity.collect())
        .with_values(values.collect())
}
