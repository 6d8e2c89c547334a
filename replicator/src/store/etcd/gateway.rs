//! Requests to etcd: time-outs, size bounds, and which endpoint to ask.

use std::fmt;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::typestate::WithBody;
use ureq::{Agent, Body, RequestBuilder, Timeout};

use super::wire::Status;
use crate::store::contract::StoreError;

pub(super) const READ_TIMEOUT: Duration = Duration::from_millis(1500);
/// Longer, since a write waits for etcd's disks and cannot be tried again.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(1);
/// No further endpoint is tried once a request has taken this long.
const FAILOVER_TIME_MAX: Duration = Duration::from_millis(3500);

pub(super) const REPLY_BYTES_MAX: u64 = 32 << 20;
const STATUS_BYTES_MAX: u64 = 4096;

/// How one attempt at one endpoint failed.
pub(super) enum Failure {
    /// No connection was made, so etcd saw nothing.
    Unsent(String),
    /// etcd may have acted on the request, or may yet.
    Unknown(String),
    /// The reply was longer than [`REPLY_BYTES_MAX`].
    Oversized,
    /// etcd changed nothing, and every member would say the same.
    Rejected(Status),
}

impl Failure {
    pub(super) fn is_rejected_as(&self, code: u32) -> bool {
        matches!(self, Self::Rejected(status) if status.code == code)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsent(reason) | Self::Unknown(reason) => formatter.write_str(reason),
            Self::Oversized => write!(formatter, "etcd's reply is over {REPLY_BYTES_MAX} bytes"),
            Self::Rejected(status) => formatter.write_str(&status.message),
        }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match status.code {
            Status::INVALID_ARGUMENT
            | Status::NOT_FOUND
            | Status::PERMISSION_DENIED
            | Status::OUT_OF_RANGE
            | Status::UNAUTHENTICATED => Self::Rejected(status),
            // Among these is "database space exceeded", which can follow a write that was applied.
            _ => Self::Unknown(status.message),
        }
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::{BodyExceedsLimit, ConnectionFailed, HostNotFound, Io};
        match &error {
            BodyExceedsLimit(_) => Self::Oversized,
            Io(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
                Self::Unsent(cause.to_string())
            }
            HostNotFound
            | ConnectionFailed
            | ureq::Error::Timeout(Timeout::Resolve | Timeout::Connect) => {
                Self::Unsent(error.to_string())
            }
            _ => Self::Unknown(error.to_string()),
        }
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match &failure {
            // A lease or a revision that has gone is no reason for a fresh call to fail.
            Failure::Rejected(Status { code, message })
                if ![Status::NOT_FOUND, Status::OUT_OF_RANGE].contains(code) =>
            {
                Self::Refused(message.clone())
            }
            _ => Self::Unavailable(failure.to_string()),
        }
    }
}

/// Whether a request that may have arrived can go to another endpoint too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Resend {
    Harmless,
    Never,
}

pub(super) struct Gateway {
    agent: Agent,
    endpoints: Vec<String>,
    /// The index of the endpoint to try first.
    preferred: AtomicUsize,
}

impl Gateway {
    pub(super) fn new(endpoints: Vec<String>) -> Self {
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_resolve(Some(RESOLVE_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .build();
        Self {
            agent: config.new_agent(),
            endpoints,
            preferred: AtomicUsize::new(0),
        }
    }

    /// Posts a request that does no harm if it arrives twice.
    pub(super) fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &Value,
    ) -> Result<T, Failure> {
        self.fail_over(Resend::Harmless, |member| {
            member.post(path, request, READ_TIMEOUT)
        })
    }

    /// Posts a request that must arrive at most once.
    pub(super) fn call_once<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &Value,
    ) -> Result<T, Failure> {
        self.fail_over(Resend::Never, |member| {
            member.post(path, request, WRITE_TIMEOUT)
        })
    }

    /// Tries each endpoint at most once, the preferred one first.
    pub(super) fn fail_over<T>(
        &self,
        resend: Resend,
        mut attempt: impl FnMut(&Member) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let start = Instant::now();
        let first = self.preferred.load(Ordering::Relaxed);
        let mut reasons = Vec::new();
        for index in (first..self.endpoints.len()).chain(0..first) {
            let member = Member {
                agent: self.agent.clone(),
                url: self.endpoints[index].clone(),
                index,
            };
            let failure = match attempt(&member) {
                Err(failure @ (Failure::Unsent(_) | Failure::Unknown(_))) => failure,
                answered => return answered,
            };
            reasons.push(self.pass_over(&member, &failure));
            let may_resend = resend == Resend::Harmless || matches!(failure, Failure::Unsent(_));
            if !may_resend || start.elapsed() >= FAILOVER_TIME_MAX {
                break;
            }
        }
        Err(Failure::Unknown(reasons.join("; ")))
    }

    /// Prefers the endpoint after `member`, unless another thread has moved on already.
    /// Returns the failure in words.
    pub(super) fn pass_over(&self, member: &Member, failure: &Failure) -> String {
        tracing::debug!(endpoint = member.url, %failure, "an etcd endpoint failed");
        let next = (member.index + 1) % self.endpoints.len();
        _ = self.preferred.compare_exchange(
            member.index,
            next,
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
        format!("etcd at {}: {failure}", member.url)
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoints.fmt(formatter)
    }
}

/// The etcd member behind one endpoint.
#[derive(Clone)]
pub(super) struct Member {
    agent: Agent,
    url: String,
    index: usize,
}

impl Member {
    pub(super) fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &Value,
        timeout: Duration,
    ) -> Result<T, Failure> {
        let config = self.prepare(path).config().timeout_global(Some(timeout));
        let body = send(config.build(), request)?.into_with_config();
        parse(&body.limit(REPLY_BYTES_MAX).read_to_vec()?)
    }

    /// Opens a reply with no end. A read of it gives up after `silence`, and may be repeated.
    pub(super) fn stream(
        &self,
        path: &str,
        request: &Value,
        silence: Duration,
    ) -> Result<Body, Failure> {
        let config = self.prepare(path).config();
        let config = config
            .timeout_per_write(Some(silence))
            .timeout_per_read(Some(silence))
            .timeout_recv_response(Some(silence));
        send(config.build(), request)
    }

    fn prepare(&self, path: &str) -> RequestBuilder<WithBody> {
        self.agent
            .post(format!("{}/v3/{path}", self.url))
            .content_type("application/json")
            // A member that has lost its leader then says so and ends its streams, instead of waiting.
            .header("Grpc-Metadata-Hasleader", "true")
    }
}

fn send(builder: RequestBuilder<WithBody>, request: &Value) -> Result<Body, Failure> {
    let (head, body) = builder.send(request.to_string())?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let text = body
        .into_with_config()
        .limit(STATUS_BYTES_MAX)
        .read_to_vec();
    let json: Value = parse(&text.unwrap_or_default()).unwrap_or_default();
    // A stream wraps its status; a plain reply does not.
    let status = [&json["error"], &json]
        .into_iter()
        .find_map(|it| Status::deserialize(it).ok());
    Err(match status {
        Some(status) => status.into(),
        None => Failure::Unknown(format!("HTTP {}; is this etcd's client port?", head.status)),
    })
}

pub(super) fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(reply)
        .map_err(|error| Failure::Unknown(format!("the reply is not etcd's: {error}")))
}
