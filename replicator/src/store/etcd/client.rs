//! Requests to etcd: time-outs, and which endpoint to ask.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::channel::Channel;
use super::endpoint::Endpoints;
use super::failure::{Failure, Status};
use super::login::Login;
use super::member::Member;
use super::wire::Request;
use crate::store::contract::StoreError;
#[cfg(feature = "tls")]
use crate::tls::Tls;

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

#[derive(Clone)]
pub(super) struct Client {
    endpoints: Arc<Endpoints>,
    /// One for each endpoint.
    channels: Arc<[Arc<Channel>]>,
    has_tls: bool,
    login: Option<Arc<Login>>,
    /// The index of the endpoint to try first.
    preferred: Arc<AtomicUsize>,
}

impl Client {
    pub(super) fn new(endpoints: Endpoints) -> Self {
        Self {
            channels: (endpoints.urls.iter())
                .map(|url| Channel::to(url).into())
                .collect(),
            endpoints: Arc::new(endpoints),
            has_tls: false,
            login: None,
            preferred: Arc::default(),
        }
    }

    #[cfg(feature = "tls")]
    pub(super) fn with_tls(self, tls: &Tls) -> Result<Self, StoreError> {
        if !self.endpoints.is_https {
            let reason = "TLS is set for etcd, so its endpoints must begin with https://";
            return Err(StoreError::Refused(reason.into()));
        }
        let urls = self.endpoints.urls.iter();
        let channels = urls.map(|url| Arc::new(Channel::to(url).with_tls(tls)));
        Ok(Self {
            channels: channels.collect(),
            has_tls: true,
            ..self
        })
    }

    pub(super) fn with_login(self, user: String, password: String) -> Result<Self, StoreError> {
        if !(self.endpoints.is_https || self.endpoints.are_loopback) {
            let reason = "etcd's password would cross the network in the clear; use https://";
            return Err(StoreError::Refused(reason.into()));
        }
        let login = Some(Arc::new(Login::new(user, password)?));
        Ok(Self { login, ..self })
    }

    /// Sends a request that does no harm if it arrives twice.
    pub(super) fn call<R: Request>(&self, request: &R) -> Result<R::Reply, Failure> {
        self.fail_over(Resend::Harmless, READ_TIMEOUT, |it| it.call(request))
    }

    /// Sends a request that must arrive at most once.
    pub(super) fn call_once<R: Request>(&self, request: &R) -> Result<R::Reply, Failure> {
        self.fail_over(Resend::Never, WRITE_TIMEOUT, |it| it.call(request))
    }

    /// Tries each endpoint at most once, the preferred one first.
    pub(super) fn fail_over<T>(
        &self,
        resend: Resend,
        timeout: Duration,
        mut attempt: impl FnMut(&Member) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        if self.endpoints.is_https && !self.has_tls {
            let reason = "etcd's endpoints are https://, and no TLS settings were given for them";
            return Err(Status::new(Status::INVALID_ARGUMENT, reason).into());
        }
        let start = Instant::now();
        let first = self.preferred.load(Ordering::Relaxed);
        let mut reasons = Vec::new();
        for index in (first..self.channels.len()).chain(0..first) {
            let member = Member {
                channel: self.channels[index].clone(),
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
        match &self.login {
            Some(login) => login.ask(member, attempt),
            None => attempt(member).map_err(|failure| match failure {
Failure::Rejected(Status { code: code @ Status::PERMISSION_DENIED, message }) => {
let remedy = "etcd requires a user and a password, or a certificate that names a user with the right";
Status::new(code, format!("{message}; {remedy}")).into()
}
other => other,
}),
        }
    }

    /// Prefers the endpoint after `member`, unless another thread has moved on already.
    /// Returns the failure in words.
    pub(super) fn pass_over(&self, member: &Member, failure: &Failure) -> String {
        let endpoint = member.channel.url();
        tracing::debug!(endpoint, %failure, "an etcd endpoint failed");
        let next = (member.index + 1) % self.channels.len();
        _ = self.preferred.compare_exchange(
            member.index,
            next,
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
        format!("etcd at {endpoint}: {failure}")
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoints.urls.fmt(formatter)
    }
}
