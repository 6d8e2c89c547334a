//! Heartbeat, of the classic protocol.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use tokio::sync::oneshot;

use super::context::RequestContext;
use super::shared::groups::{MemberIdentity, code};
use crate::access::Operation;

/// It is not held back by other groups' writes, as a member sends no more until it is answered.
pub async fn handle(context: &RequestContext<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let outcome = async {
        let shard = context.group(&request.group_id, Operation::Read)?.shard()?;
        let member = MemberIdentity::new(
            &request.member_id,
            &request.group_instance_id,
            request.generation_id,
        );
        let (group_id, (tell, told)) = (request.group_id.to_string(), oneshot::channel());
        let step = shard.run(move |shard, step| {
            let outcome = shard.classic_heartbeat(step, &group_id, member.caller());
            // The client may have gone.
            let _ = tell.send(outcome);
            outcome
        });
        tokio::select! {
            Ok(outcome) = told => outcome,
            outcome = step => outcome,
        }
    };
    HeartbeatResponse::default().with_error_code(code(&outcome.await))
}
