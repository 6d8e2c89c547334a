//! How a request to etcd fails, and what that says of its fate.

use std::fmt;
use std::io::{self, ErrorKind};

use super::alarm::NO_SPACE_REMEDY;
use crate::store::contract::StoreError;

pub(super) const REPLY_BYTES_MAX: usize = 32 << 20;

/// How gRPC says that a call has failed.
#[derive(Clone)]
pub(super) struct Status {
    pub code: u32,
    pub message: String,
}

impl Status {
    pub(super) const OK: u32 = 0;
    pub(super) const UNKNOWN: u32 = 2;
    pub(super) const INVALID_ARGUMENT: u32 = 3;
    pub(super) const NOT_FOUND: u32 = 5;
    pub(super) const PERMISSION_DENIED: u32 = 7;
    pub(super) const OUT_OF_RANGE: u32 = 11;
    pub(super) const UNAUTHENTICATED: u32 = 16;

    // These have no code of their own, or not the same in every release.
    pub(super) const NO_USER: &str = "user name is empty";
    pub(super) const NO_SPACE: &str = "database space exceeded";
    pub(super) const AUTHENTICATION_OFF: &str = "authentication is not enabled";
    const TOKEN_FAULTS: [&str; 4] = [
        Self::NO_USER,
        "invalid auth token",
        "revision of auth store is old",
        "revision in header is old",
    ];

    pub(super) fn new(code: u32, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code, message }
    }

    /// Whether the token is missing, has expired, or predates a change of users or roles.
    pub(super) fn wants_login(&self) -> bool {
        let is_named = |fault| self.message.contains(fault);
        self.code == Self::UNAUTHENTICATED || Self::TOKEN_FAULTS.into_iter().any(is_named)
    }
}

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
    pub(super) fn unsent(reason: impl ToString) -> Self {
        Self::Unsent(reason.to_string())
    }

    pub(super) fn unknown(reason: impl ToString) -> Self {
        Self::Unknown(reason.to_string())
    }

    /// The request was sent, and nothing that etcd would say has come.
    pub(super) fn unanswered(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::TimedOut => Self::unknown(error),
            _ => Self::Unknown(format!(
                "{error}; either etcd has stopped, or this is not one of its --listen-client-urls, \
                 which serve gRPC"
            )),
        }
    }

    pub(super) fn not_etcds(reason: impl fmt::Display) -> Self {
        Self::Unknown(format!("the reply is not etcd's: {reason}"))
    }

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
