//! AddOffsetsToTxn: adds a group's partition of `__consumer_offsets` to a transaction.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::context::RequestContext;
use super::shared::transactions::{coordinator, coordinator_error, producer};
use crate::error::ApiError;

const FIRST_VERSION_WITH_FENCED: i16 = 2;

pub async fn handle(
    context: &RequestContext<'_>,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let broker = context.broker();
    let added = async {
        let partition = broker.groups().partition_of(&request.group_id).await?;
        let producer = producer(request.producer_id, request.producer_epoch);
        let added =
            coordinator(broker, &request.transactional_id).add_partitions(producer, &[partition]);
        let knows_fenced = context.version() >= FIRST_VERSION_WITH_FENCED;
        (added.await).map_err(|error| coordinator_error(&error, knows_fenced).into())
    };
    AddOffsetsToTxnResponse::default().with_error_code(ApiError::fields(added.await).0)
}
