//! AlterUserScramCredentials. All of a request's changes to one user are made, or none.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
};

use super::context::RequestContext;
use super::shared::access;
use crate::access::{Credential, Operation, User, update_user};
use crate::broker::Broker;
use crate::error::ApiError;
use crate::settings::Scram;

/// A mechanism's number, and what to set, or `None` to delete.
type Change<'a> = (i8, Option<&'a ScramCredentialUpsertion>);

pub async fn handle(
    context: &RequestContext<'_>,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let deletions = request
        .deletions
        .iter()
        .map(|it| (&it.name, (it.mechanism, None)));
    let upsertions = request
        .upsertions
        .iter()
        .map(|it| (&it.name, (it.mechanism, Some(it))));
    let mut by_user = BTreeMap::<_, Vec<Change>>::new();
    deletions
        .chain(upsertions)
        .for_each(|(name, change)| by_user.entry(name).or_default().push(change));
    let (broker, mut results) = (
        access::cluster(context, Operation::Alter, by_user.len()),
        Vec::new(),
    );
    for (name, changes) in by_user {
        let (code, message) =
            ApiError::fields(async { alter(broker.clone()?, name, &changes).await }.await);
        let result = AlterUserScramCredentialsResult::default().with_user(name.clone());
        results.push(result.with_error_code(code).with_error_message(message));
    }
    AlterUserScramCredentialsResponse::default().with_results(results)
}

async fn alter(broker: &Broker, name: &str, changes: &[Change<'_>]) -> Result<(), ApiError> {
    let (name, mut checked) = (User::new(name)?.name().to_owned(), BTreeMap::new());
    for &(number, given) in changes {
        let scram = Scram::ALL.into_iter().find(|&it| it as i8 == number);
        let scram = scram.ok_or_else(|| {
            ApiError::new(
                ResponseError::UnsupportedSaslMechanism,
                "there is no such SCRAM mechanism",
            )
        })?;
        let credential = given.map(|it| {
            Credential::new(
                scram,
                it.iterations.try_into().unwrap_or(0),
                &it.salt,
                &it.salted_password,
            )
        });
        if checked.insert(scram, credential.transpose()?).is_some() {
            return Err(ApiError::new(
                ResponseError::DuplicateResource,
                "the request changes one credential twice",
            ));
        }
    }
    let change = move |user: &mut User| {
        checked.iter().try_for_each(|(&scram, credential)| {
            match user.set(scram, credential.clone()) || credential.is_some() {
                true => Ok(()),
                false => Err(ApiError::new(
                    ResponseError::ResourceNotFound,
                    "the user has no such credential",
                )),
            }
        })
    };
    access::store(broker, move |store| {
        Ok(((), update_user(store, &name, change)?))
    })
    .await
}
