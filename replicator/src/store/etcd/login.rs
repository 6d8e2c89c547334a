//! Trades a user's password for etcd's token, and does so again when the token is refused.

use std::time::{Duration, Instant};

use http::HeaderValue;
use parking_lot::Mutex;

use super::failure::{Failure, Status};
use super::member::Member;
use super::wire::{Authenticate, Token};
use crate::store::contract::StoreError;

/// Checking a password is slow by design, so callers that retry must not keep etcd at it.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// Has no `Debug`, since it holds secrets.
pub(super) struct Login {
    credentials: Authenticate,
    /// Not held during a request: a renewal must not wait behind a call to a frozen member.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The latest login that succeeded.
    session: Option<Session>,
    /// Set if a later one was refused.
    refusal: Option<(Instant, Status)>,
}

#[derive(Clone, PartialEq)]
struct Session {
    /// `None` while etcd has authentication turned off.
    token: Option<HeaderValue>,
}

impl Login {
    pub(super) fn new(user: String, password: String) -> Result<Self, StoreError> {
        if user.is_empty() || password.is_empty() {
            let reason = "neither etcd's user nor its password may be empty";
            return Err(StoreError::Refused(reason.into()));
        }
        Ok(Self {
            credentials: Authenticate {
                name: user,
                password,
            },
            state: Mutex::default(),
        })
    }

    /// Makes `attempt` with a token. It is repeated only if etcd answered that the token will not
    /// do, which it decides before it acts, so no write is made twice.
    pub(super) fn ask<T>(
        &self,
        member: &Member,
        mut attempt: impl FnMut(&Member) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut attempt_in = |session: &Session| {
            let token = session.token.clone();
            attempt(&Member {
                token,
                ..member.clone()
            })
        };
        let first = self.session(member, None)?;
        // Without a token etcd goes by the client's certificate, which need not name a user.
        let lacked_token = |failure: &Failure| {
            first.token.is_none() && failure.is_rejected_as(Status::PERMISSION_DENIED)
        };
        match attempt_in(&first) {
            Err(failure) if failure.wants_login() || lacked_token(&failure) => {
                attempt_in(&self.session(member, Some(&first))?)
            }
            answered => answered,
        }
    }

    /// The session in hand unless it is `stale`, and otherwise a new one.
    fn session(&self, member: &Member, stale: Option<&Session>) -> Result<Session, Failure> {
        let state = self.state.lock();
        if let Some(session) = state.session.as_ref().filter(|&held| Some(held) != stale) {
            return Ok(session.clone());
        }
        if let Some((refused_at, status)) = &state.refusal
            && refused_at.elapsed() < PAUSE_AFTER_REFUSAL
        {
            return Err(Failure::Rejected(status.clone()));
        }
        drop(state);

        match self.log_in(member) {
            Ok(session) => {
                *self.state.lock() = State {
                    session: Some(session.clone()),
                    refusal: None,
                };
                Ok(session)
            }
            Err(Failure::Rejected(Status { code, message })) => {
                let status = Status::new(code, format!("cannot log in to etcd: {message}"));
                let refusal = (Instant::now(), status.clone());
                if self.state.lock().refusal.replace(refusal).is_none() {
                    tracing::warn!(reason = message, "cannot log in to etcd");
                }
                Err(Failure::Rejected(status))
            }
            // Whatever became of the login, the caller's request has not been acted on.
            Err(failure) => Err(Failure::Unsent(failure.to_string())),
        }
    }

    fn log_in(&self, member: &Member) -> Result<Session, Failure> {
        // etcd would refuse even this request if it carried a stale token.
        let anonymous = Member {
            token: None,
            ..member.clone()
        };
        match anonymous.call(&self.credentials) {
            Ok(Token { token }) => {
                let mut token = HeaderValue::try_from(token)
                    .map_err(|_| Failure::Unknown("etcd's token is not text".into()))?;
                token.set_sensitive(true);
                Ok(Session { token: Some(token) })
            }
            // Nodes are given their credentials first, so that turning it on interrupts nothing.
            Err(Failure::Unknown(reason)) if reason.contains(Status::AUTHENTICATION_OFF) => {
                tracing::warn!("etcd has authentication turned off, so it lets anyone in");
                Ok(Session { token: None })
            }
            Err(failure) => Err(failure),
        }
    }
}
