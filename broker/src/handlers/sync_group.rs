//! SyncGroup, of the classic protocol.

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::context::RequestContext;
use super::shared::groups::{MemberIdentity, code, stored};
use crate::access::Operation;

/// Returns once the group has the request. The future that it gives keeps nothing of that alive.
pub async fn handle(
    context: RequestContext<'_>,
    request: SyncGroupRequest,
) -> impl Future<Output = SyncGroupResponse> + use<> {
    let copied = |text: &Option<StrBytes>| stored(text.as_ref()?).ok().map(Into::into);
    let response = SyncGroupResponse::default()
        .with_protocol_type(copied(&request.protocol_type))
        .with_protocol_name(copied(&request.protocol_name));
    let answer = async {
        let shard = context.group(&request.group_id, Operation::Read)?.shard()?;
        let member = MemberIdentity::new(
            &request.member_id,
            &request.group_instance_id,
            request.generation_id,
        );
        let step = shard.run(move |shard, step| {
            let shares = request
                .assignments
                .iter()
                .map(|it| (&*it.member_id, &*it.assignment))
                .collect();
            shard.update(step, &request.group_id, |group, around| {
                group.sync(member.caller(), &shares, around)
            })
        });
        step.await
    };
    let answer = answer.await;
    async move {
        let outcome = async { answer?.wait().await }.await;
        response
            .with_error_code(code(&outcome))
            .with_assignment(outcome.unwrap_or_default())
    }
}
