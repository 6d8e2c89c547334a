//! Clients' connections: requests in, replies out in the same order, in bounded memory and time.

mod handshake;
mod inbound;
mod listener;
mod outbound;
mod reply_memory;
mod request_memory;
mod served;
mod server_tls;
mod socket;
mod turn_away;

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::{Duration, Instant};

use strandline_engine::cork;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio::time::error::Elapsed;

use self::inbound::{Inbound, Received};
pub use self::listener::{Acceptor, Listener};
use self::outbound::Outbound;
pub use self::reply_memory::{ReplyMemory, Reservation, STALL_MAX};
use self::request_memory::RequestMemory;
pub use self::server_tls::ServerTls;
use crate::broker::Broker;
use crate::handlers::{self, Answer, Fault, Session, Work};
use crate::memory::Permit;
use crate::settings::Settings;
use crate::wire::ApiId;

/// A connection is not read while this many of its requests await their replies.
const UNANSWERED_MAX: usize = 256;
/// How long the replies that are due may take, once no more requests will be read.
const LINGER: Duration = Duration::from_secs(2);

/// How long a client has to log in, unless `connections.max.stall.ms` is less.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

/// What the connections of one node may take.
pub struct Limits {
    request_bytes: usize,
    idle: Duration,
    /// How long one request may take to arrive, and one reply to leave.
    stall: Duration,
    shared: RequestMemory,
}

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what it is")]
pub enum Disconnect {
    #[error("the client closed it")]
    Left,
    #[error("the broker is stopping")]
    Stopping,
    #[error("the node is unhealthy")]
    Unhealthy,
    #[error("it was idle for too long")]
    Idle,
    #[error("its TLS handshake did not finish in time")]
    SlowHandshake,
    #[error("its TLS handshake is large, and too many such are under way")]
    LargeHandshake,
    #[error("it does not speak TLS; is the client's security.protocol SSL or SASL_SSL?")]
    NotTls,
    #[error("its TLS handshake failed: {0}")]
    Handshake(io::Error),
    #[error("no rule of ssl.principal.mapping.rules matches its certificate's subject")]
    UnmappedSubject,
    #[error("it did not log in in time")]
    SlowLogin,
    #[error("a request did not arrive, or find memory, in time")]
    HalfSent,
    #[error("a reply was not read in time")]
    NotReading,
    #[error("it stopped reading a reply whose memory other clients need")]
    Stalled,
    #[error("other clients' unread replies leave no memory for its own")]
    NoMemory,
    #[error(
        "a request claims {stated} bytes, and the limit is {limit}; is it plain Kafka protocol?"
    )]
    Oversized { stated: i32, limit: usize },
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error(transparent)]
    Io(#[from] io::Error),
}

struct Unanswered<'a> {
    answer: Answer<'a>,
    /// With when it had arrived. `None` if it could not be decoded.
    api: Option<(ApiId, Instant)>,
    _bytes: Permit,
    /// Its dropping tells the reader to go on.
    _turn: Option<oneshot::Sender<()>>,
}

impl Limits {
    /// The limits that `settings` give.
    pub fn new(settings: &Settings) -> Self {
        Self {
            request_bytes: settings.socket_request_max_bytes,
            idle: settings.connections_max_idle.unwrap_or(Duration::MAX),
            stall: settings.connections_max_stall,
            shared: RequestMemory::new(settings.queued_max_request_bytes),
        }
    }
}

/// Serves one client, over any stream, until either side ends it or `stop` resolves.
pub async fn serve_connection(
    broker: &Broker,
    limits: &Limits,
    stream: impl AsyncRead + AsyncWrite,
    session: &Session,
    stop: impl Future<Output = ()>,
) -> Disconnect {
    let (input, output) = tokio::io::split(stream);
    let (queue, queued) = mpsc::channel(UNANSWERED_MAX);
    let outbound = Outbound::new(output, limits, broker);
    let mut replying = pin!(reply(broker, outbound, queued));
    let reading = corked(read(
        broker,
        session,
        Inbound::new(input, limits, broker.metrics().traffic()),
        queue,
    ));
    let login_overdue = async {
        tokio::time::sleep(limits.stall.min(LOGIN_TIMEOUT)).await;
        if session.is_known() {
            std::future::pending().await
        }
    };
    // Unbiased, or a reader that always has more would use up each turn of the task.
    let reason = tokio::select! {
        () = stop => Disconnect::Stopping,
        () = login_overdue, if !session.is_known() => return Disconnect::SlowLogin,
        Err(reason) = reading => reason,
        Err(reason) = &mut replying => return reason,
    };
    match tokio::time::timeout(LINGER, replying).await {
        Ok(Err(earlier)) => earlier,
        _ => reason,
    }
}

async fn poll_once<T>(mut future: Pin<&mut impl Future<Output = T>>) -> Poll<T> {
    poll_fn(|context| Poll::Ready(future.as_mut().poll(context))).await
}

/// A timeout that reads no clock if `future` is ready at once. Pinned, a large one is not copied.
async fn within<T>(
    limit: Duration,
    mut future: Pin<&mut impl Future<Output = T>>,
) -> Result<T, Elapsed> {
    match poll_once(future.as_mut()).await {
        Poll::Ready(output) => Ok(output),
        Poll::Pending => tokio::time::timeout(limit, future).await,
    }
}

/// All the batches that one turn of the task submits share a round of the journal, and one write to
/// each follower.
async fn corked<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    poll_fn(|context| cork::hold(|| future.as_mut().poll(context))).await
}

async fn read<'a>(
    broker: &'a Broker,
    session: &'a Session,
    mut inbound: Inbound<'_, impl AsyncRead + Unpin>,
    queue: mpsc::Sender<Unanswered<'a>>,
) -> Result<Infallible, Disconnect> {
    loop {
        let place = queue.reserve().await.or(Err(Disconnect::Stopping))?;
        let Received {
            decoded,
            charge,
            unanswered,
        } = inbound.next(session.expects(broker)?).await?;
        let api = (decoded.as_ref().ok()).map(|(header, _)| (header.api, Instant::now()));
        let work = handlers::accept(broker, session, decoded, charge).await;
        let (answer, (_turn, answered)) = match work {
            Work::Begun(answer) => (answer, (None, None)),
            Work::InTurn(answer) => (answer, Some(oneshot::channel()).unzip()),
        };
        place.send(Unanswered {
            answer,
            api,
            _bytes: unanswered,
            _turn,
        });
        if let Some(answered) = answered {
            tokio::select! {
                biased;
                _ = answered => {}
                reason = inbound.departure() => return Err(reason),
            }
        }
        if let Some(pause) = session.take_pause() {
            tokio::time::sleep(pause).await;
        }
    }
}

async fn reply(
    broker: &Broker,
    mut outbound: Outbound<'_, impl AsyncWrite + Unpin>,
    mut queued: mpsc::Receiver<Unanswered<'_>>,
) -> Result<(), Disconnect> {
    while let Some(mut request) = outbound.wait_for(queued.recv()).await? {
        let answer = outbound.wait_for(&mut request.answer).await?;
        if let Some((api, arrived)) = request.api {
            let errors = answer
                .iter()
                .flatten()
                .next()
                .map_or(&[][..], |reply| &reply.errors);
            broker
                .metrics()
                .count_request(api, arrived.elapsed(), errors);
        }
        match answer {
            Ok(Some(mut reply)) => {
                let fault = reply.fault.take();
                outbound.send(reply).await?;
                if let Some(fault) = fault {
                    return outbound.flush().await.and(Err(fault.into()));
                }
            }
            Ok(None) => {}
            Err(fault) => return outbound.flush().await.and(Err(fault.into())),
        }
    }
    outbound.flush().await
}
