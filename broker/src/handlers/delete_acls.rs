//! DeleteAcls.

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};

use super::context::RequestContext;
use super::shared::access;
use crate::access::{Acl, AclFilter, Operation, delete_acls, read_acls};
use crate::error::ApiError;

/// An ACL is listed under the first filter that matches it, or a small request could ask for a vast reply.
pub async fn handle(
    context: &RequestContext<'_>,
    request: DeleteAclsRequest,
) -> DeleteAclsResponse {
    let count = request.filters.len();
    let deleted = async {
        let broker = access::acls(context, Operation::Alter, count)?;
        let filters = Vec::from_iter(request.filters.iter().map(filter));
        let delete = access::store(broker, move |store| {
            let (all, mut doomed) = (read_acls(store)?, Vec::new());
            let mut rest = Vec::from_iter(&all);
            let outcomes = Vec::from_iter(filters.into_iter().map(|filter| {
                let (filter, start) = (filter?, doomed.len());
                doomed.extend(rest.extract_if(.., |(acl, ..)| filter.matches(acl)));
                Ok(Vec::from_iter(
                    doomed[start..].iter().map(|(acl, ..)| describe(acl)),
                ))
            }));
            Ok((outcomes, delete_acls(store, &doomed)?))
        });
        delete.await
    };
    let outcomes = deleted
        .await
        .unwrap_or_else(|error| vec![Err(error); count]);
    let results = outcomes.into_iter().map(|outcome: Result<_, ApiError>| {
        let mut result = DeleteAclsFilterResult::default();
        (result.error_code, result.error_message) =
            ApiError::fields(outcome.map(|it| result.matching_acls = it));
        result
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn filter(given: &DeleteAclsFilter) -> Result<AclFilter, ApiError> {
    AclFilter::new(
        (given.resource_type_filter, given.pattern_type_filter),
        [
            &given.resource_name_filter,
            &given.principal_filter,
            &given.host_filter,
        ]
        .map(Option::as_deref),
        (given.operation, given.permission_type),
    )
}

fn describe(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource_type as i8)
        .with_resource_name(acl.name.clone().into())
        .with_pattern_type(acl.pattern_type as i8)
        .with_principal(acl.principal.clone().into())
        .with_host(acl.host.clone().into())
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}
