//! InitProducerId.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use ring::rand::{SystemRandom, generate};
use strandline_replicator::{ProducerEpoch, TransactionalId};

use super::context::RequestContext;
use super::shared::transactions::{coordinator, coordinator_error, producer};

const FIRST_VERSION_WITH_FENCED: i16 = 4;

pub async fn handle(
    context: &RequestContext<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match init(context, &request).await {
        Ok(ProducerEpoch { id, epoch }) => response
            .with_producer_id(id.into())
            .with_producer_epoch(epoch),
        Err(error) => response
            .with_error_code(error.code())
            .with_producer_epoch(-1),
    }
}

async fn init(
    context: &RequestContext<'_>,
    request: &InitProducerIdRequest,
) -> Result<ProducerEpoch, ResponseError> {
    // An idempotent producer that asks for a new epoch gets a new id, as in Kafka.
    let Some(id) = &request.transactional_id else {
        context.require_idempotent_write()?;
        let random =
            generate(&SystemRandom::new()).or(Err(ResponseError::CoordinatorLoadInProgress))?;
        return Ok(ProducerEpoch::fresh(u64::from_ne_bytes(random.expose())));
    };
    let id = coordinator(context, id)?;
    let limit = (context.settings().transaction_max_timeout).min(TransactionalId::TIMEOUT_MAX);
    let timeout = request
        .transaction_timeout_ms
        .try_into()
        .map(Duration::from_millis)
        .ok();
    let timeout = timeout.filter(|it| !it.is_zero() && *it <= limit);
    let timeout = timeout.ok_or(ResponseError::InvalidTransactionTimeout)?;
    let begun = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => id.init_producer(timeout),
        (-1, _) | (_, -1) => return Err(ResponseError::InvalidRequest),
        (_, epoch) => id.raise_epoch(producer(request.producer_id, epoch), timeout),
    };
    (begun.await)
        .map_err(|error| coordinator_error(&error, context.version() >= FIRST_VERSION_WITH_FENCED))
}
