//! Requests to etcd: time-outs, and which endpoint to ask.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::access::Access;
use super::endpoint::Endpoints;
use super::failure::Failure;
use super::member::Member;
use super::wire::Status;

pub(super) const READ_TIMEOUT: Duration = Duration::from_millis(1500);
/// Longer, since a write waits for etcd's disks and cannot be tried again.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);
/// No further endpoint is tried once a request has taken this long.
const FAILOVER_TIME_MAX: Duration = Duration::from_millis(3500);

/// Whether a request that may have arrived can go to another endpoint too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Resend {
    Harmless,
    Never,
}

pub(super) struct Gateway {
    pub access: Access,
    /// The index of the endpoint to try first.
    preferred: AtomicUsize,
}

impl Gateway {
    pub(super) fn new(access: Access) -> Arc<Self> {
        let preferred = AtomicUsize::new(0);
        Arc::new(Self { access, preferred })
    }

    /// Posts a request that does no harm if it arrives twice.
    pub(super) fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &Value,
    ) -> Result<T, Failure> {
        self.fail_over(Resend::Harmless, READ_TIMEOUT, |member| {
            member.post(path, request)
        })
    }

    /// Posts a request that must arrive at most once.
    pub(super) fn call_once<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &Value,
    ) -> Result<T, Failure> {
        self.fail_over(Resend::Never, WRITE_TIMEOUT, |member| {
            member.post(path, request)
        })
    }

    /// Tries each endpoint at most once, the preferred one first.
    pub(super) fn fail_over<T>(
        &self,
        resend: Resend,
        timeout: Duration,
        mut attempt: impl FnMut(&Member) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Endpoints { urls, is_https, .. } = &self.access.endpoints;
        if *is_https && !self.access.has_tls {
            let reason = "etcd's endpoints are https://, and no TLS settings were given for them";
            return Err(Status::new(Status::INVALID_ARGUMENT, reason).into());
        }
        let start = Instant::now();
        let first = self.preferred.load(Ordering::Relaxed);
        let mut reasons = Vec::new();
        for index in (first..urls.len()).chain(0..first) {
            let member = Member {
                agent: self.access.agent.clone(),
                url: urls[index].clone(),
                index,
                timeout,
                token: None,
            };
            let failure = match self.ask(&member, &mut attempt) {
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

    /// Makes an attempt at one member, logged in if there are credentials.
    pub(super) fn ask<T>(
        &self,
        member: &Member,
        mut attempt: impl FnMut(&Member) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        match &self.access.login {
            Some(login) => login.ask(member, attempt),
            None => attempt(member),
        }
    }

    /// Prefers the endpoint after `member`, unless another thread has moved on already.
    /// Returns the failure in words.
    pub(super) fn pass_over(&self, member: &Member, failure: &Failure) -> String {
        tracing::debug!(endpoint = member.url, %failure, "an etcd endpoint failed");
        let next = (member.index + 1) % self.access.endpoints.urls.len();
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
        self.access.endpoints.urls.fmt(formatter)
    }
}
