//! DeleteGroups.

use futures_util::{StreamExt, stream};
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::context::RequestContext;
use super::shared::groups::{code, distinct};
use crate::access::Operation;
use crate::groups::Outcome;

/// They share their syncs.
const DELETIONS_AT_ONCE: usize = 256;

pub async fn handle(
    context: &RequestContext<'_>,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let ids = Vec::from_iter(distinct(&request.groups_names).into_iter().cloned());
    let results = stream::iter(ids).map(async |id| {
        let outcome = delete(context, &id).await;
        DeletableGroupResult::default()
            .with_group_id(id)
            .with_error_code(code(&outcome))
    });
    DeleteGroupsResponse::default()
        .with_results(results.buffered(DELETIONS_AT_ONCE).collect().await)
}

async fn delete(context: &RequestContext<'_>, group_id: &str) -> Outcome<()> {
    let shard = context.group(group_id, Operation::Delete)?.shard()?;
    loop {
        let group_id = group_id.to_owned();
        if shard
            .run(move |shard, step| shard.delete(step, &group_id))
            .await?
        {
            return Ok(());
        }
    }
}
