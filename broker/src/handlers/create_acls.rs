//! CreateAcls.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};

use super::context::RequestContext;
use super::shared::access;
use crate::access::{Acl, Operation, create_acls};
use crate::error::ApiError;

pub async fn handle(
    context: &RequestContext<'_>,
    request: CreateAclsRequest,
) -> CreateAclsResponse {
    let broker = access::acls(context, Operation::Alter, request.creations.len());
    let checked = Vec::from_iter(
        request
            .creations
            .iter()
            .map(|it| broker.clone().and_then(|_| acl(it))),
    );
    let acls = Vec::from_iter(checked.iter().flatten().cloned());
    let stored =
        async { access::store(broker?, move |store| Ok(((), create_acls(store, &acls)?))).await };
    let stored = stored.await;
    let results = checked.into_iter().map(|checked| {
        let (code, message) = ApiError::fields(checked.and_then(|_| stored.clone()));
        AclCreationResult::default()
            .with_error_code(code)
            .with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

fn acl(given: &AclCreation) -> Result<Acl, ApiError> {
    let acl = Acl {
        resource_type: given.resource_type.try_into()?,
        pattern_type: given.resource_pattern_type.try_into()?,
        name: given.resource_name.to_string(),
        principal: given.principal.to_string(),
        host: given.host.to_string(),
        operation: given.operation.try_into()?,
        permission: given.permission_type.try_into()?,
    };
    acl.check().map(|()| acl)
}
