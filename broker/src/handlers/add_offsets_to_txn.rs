//! AddOffsetsToTxn: adds a group's partition of `__consumer_offsets` to a transaction.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::context::RequestContext;
use super::shared::transactions::{coordinator, coordinator_error, producer};
use crate::access::Operation;
use crate::error::ApiError;

const FIRST_VERSION_WITH_FENCED: i16 = 2;

pub async fn handle(
    context: &RequestContext<'_>,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let added = async {
        let id = coordinator(context, &request.transactional_id)?;
        let partition = context
            .group(&request.group_id, Operation::Read)?
            .partition()
            .await?;
        let producer = producer(request.producer_id, request.producer_epoch);
        let added = id.add_partitions(producer, &[partition]);
        let knows_fenced = context.version() >= FIRST_VERSION_WITH_FENCED;
        (added.await).map_err(|error| coordinator_error(&error, knows_fenced).into())
    };
    AddOffsetsToTxnResponse::default().with_error_code(ApiError::fields(added.await).0)
}
