//! How a request to etcd fails, and what that says of its fate.

use std::fmt;
use std::io::ErrorKind;

use ureq::Timeout;

use super::alarm::NO_SPACE_REMEDY;
use super::wire::Status;
use crate::store::contract::StoreError;
#[cfg(feature = "tls")]
use crate::tls::explain;

pub(super) const REPLY_BYTES_MAX: u64 = 32 << 20;
const GRPC_ONLY: &str = "this port does not serve HTTP/1.1: if etcd runs with \
    --listen-client-http-urls, use that URL";

/// How one attempt at one endpoint failed.
pub(super) enum Failure {
    /// It got no further than connecting or logging in, so etcd saw nothing of the request.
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

    /// Whether etcd turned the request away for want of a current token, before acting on it.
    pub(super) fn wants_login(&self) -> bool {
        matches!(self, Self::Rejected(status) if status.wants_login())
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
            _ if status.wants_login() => Self::Rejected(status),
            Status::INVALID_ARGUMENT
            | Status::NOT_FOUND
            | Status::PERMISSION_DENIED
            | Status::OUT_OF_RANGE
            | Status::UNAUTHENTICATED => Self::Rejected(status),
            // It can follow a write that was applied.
            _ if status.message.contains(Status::NO_SPACE) => {
                Self::Unknown(format!("{}; {NO_SPACE_REMEDY}", status.message))
            }
            _ => Self::Unknown(status.message),
        }
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::{BodyExceedsLimit, ConnectionFailed, HostNotFound, Io};
        #[cfg(feature = "tls")]
        if let Some(failure) = tls_failure(&error) {
            return failure;
        }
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
            // A port that serves only gRPC opens with a frame of HTTP/2, or just hangs up.
            ureq::Error::Protocol(_) => Self::Unknown(format!("{error}; {GRPC_ONLY}")),
            Io(cause)
                if matches!(
                    cause.kind(),
                    ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof
                ) =>
            {
                Self::Unknown(format!("{error}; either it has stopped, or {GRPC_ONLY}"))
            }
            _ => Self::Unknown(error.to_string()),
        }
    }
}

/// `None` unless it is TLS that failed.
#[cfg(feature = "tls")]
fn tls_failure(error: &ureq::Error) -> Option<Failure> {
    let ureq::Error::Io(error) = error else {
        return None;
    };
    let error = error.get_ref()?.downcast_ref()?;
    Some(match error {
        rustls::Error::InvalidCertificate(_) => Failure::Unsent(explain(error)),
        // Any other can come after the handshake, and so after the request.
        _ => Failure::Unknown(explain(error)),
    })
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match &failure {
            Failure::Rejected(status) if status.message.contains(Status::NO_USER) => {
                Self::Refused("etcd requires a user and a password".into())
            }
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
