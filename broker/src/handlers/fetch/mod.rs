//! Fetch: a long poll, on the leader or on a follower in the client's rack.

mod encode;
mod read;
mod session;

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use strandline_replicator::Fetch;

use self::encode::{Fetched, encode};
pub use self::session::FetchSession;
use super::Fault;
use super::context::{RequestContext, timeout_of};
use super::reply::Reply;
use super::shared::numbers::isolation;
use crate::quotas::{ClientQuota, Rate};

const WAIT_MAX: Duration = Duration::from_secs(30);
/// How long a connection rests after a fetch that found nothing and had no memory to wait in.
const PAUSE_MAX: Duration = Duration::from_millis(500);
/// The longest that a fetch waits for a quota, and that a client is told to.
const THROTTLE_MAX: Duration = Duration::from_secs(5);
const FIRST_VERSION_WITH_IDS: i16 = 13;
/// The epochs of a fetch that names all its partitions, and wants a session or none.
const OPENING: i32 = 0;
const SESSIONLESS: i32 = -1;

/// `charge` pays for the request, and is dropped with it before the wait.
pub async fn handle(
    context: RequestContext<'_>,
    request: FetchRequest,
    charge: impl Send,
) -> Result<Option<Reply>, Fault> {
    let (connection, responder) = (context.session(), context.responder());
    let refuse =
        |error: ResponseError| encode(&context, Err(error), Vec::new(), Duration::ZERO).map(Some);
    let uses_ids = responder.version() >= FIRST_VERSION_WITH_IDS;
    let is_full = matches!(request.session_epoch, OPENING | SESSIONLESS);
    let resumed = match connection.replace_fetch_session(None) {
        _ if is_full => Ok(FetchSession::new(context.watch_set(), uses_ids)),
        Some(known) => known.resume(request.session_id, request.session_epoch, uses_ids),
        None => Err(ResponseError::FetchSessionIdNotFound),
    };
    let mut session = match resumed {
        Ok(session) => session,
        Err(error) => return refuse(error),
    };
    session.update(&request);
    let has_memory = session.reserve(context.reply_memory());
    if !has_memory && !is_full {
        return refuse(ResponseError::FetchSessionIdNotFound);
    }

    let throttle = context.throttle(Rate::Fetch);
    let burst_bytes = throttle
        .as_ref()
        .map_or(usize::MAX, |it| it.per_second() as usize);
    let terms = Fetch::new()
        .skip_empty_batches(true)
        .isolation(isolation(request.isolation_level))
        .min_bytes(size(request.min_bytes).min(burst_bytes))
        .max_bytes(
            size(request.max_bytes)
                .min(context.settings().fetch_max_bytes)
                .min(burst_bytes),
        );
    let max_wait = timeout_of(request.max_wait_ms, WAIT_MAX);
    let keeps_session = has_memory && request.session_epoch != SESSIONLESS;
    let rack = request.rack_id.to_string();
    drop(request);
    let _charge = (!has_memory).then_some(charge);

    let wait = if has_memory { max_wait } else { Duration::ZERO };
    let is_over_quota = has_to_wait(throttle.as_ref(), has_memory).await;
    let (outcomes, records) = session
        .fetch(&context, terms, (!is_over_quota).then_some(wait), &rack)
        .await;
    let bytes = outcomes.iter().map(|(_, it)| it.record_bytes()).sum();
    let throttled = throttle.map_or(Duration::ZERO, |it| it.charge(bytes).min(THROTTLE_MAX));
    context
        .metrics()
        .traffic()
        .throttled_requests
        .inc_by((!throttled.is_zero()).into());
    let is_idle = |(_, it): &(_, Fetched)| matches!(it, Fetched::Read(found) if found.is_empty());
    let pause = match is_over_quota {
        true => (!has_memory).then_some(throttled),
        false => (!has_memory && outcomes.iter().all(is_idle)).then(|| max_wait.min(PAUSE_MAX)),
    };
    let keeps_session = keeps_session && session.is_worth_keeping();
    let id = if keeps_session { session.id() } else { 0 };
    connection.replace_fetch_session(keeps_session.then_some(session));
    let reply = encode(&context, Ok(id), outcomes, throttled)?;
    Ok(Some(Reply {
        records,
        pause,
        ..reply
    }))
}

/// Waits a while for an overdrawn quota, and says whether it is still overdrawn.
async fn has_to_wait(throttle: Option<&ClientQuota<'_>>, may_wait: bool) -> bool {
    let delay = || throttle.map_or(Duration::ZERO, ClientQuota::delay);
    match delay() {
        Duration::ZERO => false,
        _ if !may_wait => true,
        first => {
            tokio::time::sleep(first.min(THROTTLE_MAX)).await;
            !delay().is_zero()
        }
    }
}

fn size(bytes: i32) -> usize {
    bytes.try_into().unwrap_or(0)
}
