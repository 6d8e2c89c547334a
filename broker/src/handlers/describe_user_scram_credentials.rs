//! DescribeUserScramCredentials: who can log in, and by which mechanisms. It gives no salt and no key.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};

use super::context::RequestContext;
use crate::access::{Operation, User, Users};
use crate::error::ApiError;

pub async fn handle(
    context: &RequestContext<'_>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let mut mentions = BTreeMap::<_, usize>::new();
    for user in request.users.into_iter().flatten() {
        *mentions.entry(user.name).or_default() += 1;
    }
    let image = context
        .cluster(Operation::Describe)
        .map(|broker| broker.access());
    let all = image
        .iter()
        .filter(|_| mentions.is_empty())
        .flat_map(|image| image.users());
    let all = all.map(|user| (user.name().to_owned().into(), Ok(user)));
    let named = mentions.iter().map(|(name, &count)| {
        let found = image
            .map_err(ApiError::from)
            .and_then(|image| match image.named(name) {
                _ if count > 1 => Err(ApiError::new(
                    ResponseError::DuplicateResource,
                    "the request names the user twice",
                )),
                found => found.ok_or_else(|| {
                    ApiError::new(ResponseError::ResourceNotFound, "there is no such user")
                }),
            });
        (name.clone(), found)
    });
    let results = all.chain(named).map(|(name, found)| {
        let mut result = DescribeUserScramCredentialsResult::default().with_user(name);
        (result.error_code, result.error_message) =
            ApiError::fields(found.map(|it| result.credential_infos = describe(&it)));
        result
    });
    let (code, message) = ApiError::fields(image.map_err(ApiError::from));
    DescribeUserScramCredentialsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_results(results.collect())
}

fn describe(user: &User) -> Vec<CredentialInfo> {
    let each = user.credentials().iter().map(|(&scram, credential)| {
        CredentialInfo::default()
            .with_mechanism(scram as i8)
            .with_iterations(credential.iterations().cast_signed())
    });
    each.collect()
}
