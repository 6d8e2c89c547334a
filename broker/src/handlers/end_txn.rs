//! EndTxn.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};
use strandline_replicator::Cause;

use super::context::RequestContext;
use super::shared::transactions::{coordinator, coordinator_error, producer};

const FIRST_VERSION_WITH_FENCED: i16 = 2;
/// From here on, each transaction has an epoch of its own (KIP-890).
const FIRST_VERSION_WITH_NEW_EPOCHS: i16 = 5;

pub async fn handle(context: &RequestContext<'_>, request: EndTxnRequest) -> EndTxnResponse {
    let (id, version) = match coordinator(context, &request.transactional_id) {
        Ok(id) => (id, context.version()),
        Err(error) => return EndTxnResponse::default().with_error_code(error.code()),
    };
    let producer = producer(request.producer_id, request.producer_epoch);
    let keeps_epoch = version < FIRST_VERSION_WITH_NEW_EPOCHS;
    let ended = match request.committed {
        commits if keeps_epoch => id.end_in_epoch(producer, commits),
        true => id.commit(producer),
        false => id.abort(producer),
    };
    let response = EndTxnResponse::default();
    match ended.await {
        Ok(next) => response
            .with_producer_id(next.id.into())
            .with_producer_epoch(next.epoch),
        // It has timed out. The client aborts it too, and so learns its next epoch.
        Err(error) if !keeps_epoch && matches!(error.cause(), Cause::TransactionAborted) => {
            response.with_error_code(ResponseError::TransactionAbortable.code())
        }
        Err(error) => response.with_error_code(
            coordinator_error(&error, version >= FIRST_VERSION_WITH_FENCED).code(),
        ),
    }
}
