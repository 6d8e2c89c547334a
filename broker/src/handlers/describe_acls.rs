//! DescribeAcls.

use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::context::RequestContext;
use super::shared::access;
use crate::access::{Acl, AclFilter, Operation};
use crate::error::ApiError;

pub async fn handle(
    context: &RequestContext<'_>,
    request: DescribeAclsRequest,
) -> DescribeAclsResponse {
    let found = access::acls(context, Operation::Describe, 1).and_then(|broker| {
        let filter = AclFilter::new(
            (request.resource_type_filter, request.pattern_type_filter),
            [
                &request.resource_name_filter,
                &request.principal_filter,
                &request.host_filter,
            ]
            .map(Option::as_deref),
            (request.operation, request.permission_type),
        )?;
        let acls = Vec::from_iter(broker.access().acls(&filter));
        let by_pattern = acls.chunk_by(|a, b| {
            (a.resource_type, a.pattern_type, &a.name) == (b.resource_type, b.pattern_type, &b.name)
        });
        Ok(by_pattern.map(describe).collect())
    });
    let mut response = DescribeAclsResponse::default();
    (response.error_code, response.error_message) =
        ApiError::fields(found.map(|it| response.resources = it));
    response
}

/// They have one pattern.
fn describe(acls: &[Acl]) -> DescribeAclsResource {
    let each = acls.iter().map(|acl| {
        AclDescription::default()
            .with_principal(acl.principal.clone().into())
            .with_host(acl.host.clone().into())
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    });
    DescribeAclsResource::default()
        .with_resource_type(acls[0].resource_type as i8)
        .with_resource_name(acls[0].name.clone().into())
        .with_pattern_type(acls[0].pattern_type as i8)
        .with_acls(each.collect())
}
