//! What lasts from one request of a connection to the next.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::Fault;
use super::fetch::FetchSession;
use super::login::{Login, NextFrame};
use super::shared::sequences::RefusedSequences;
use crate::broker::Broker;
use crate::settings::{ListenerSettings, Protocol};

/// One client's connection, as its requests see it.
pub struct Session {
    listener: Arc<ListenerSettings>,
    login: Mutex<Login>,
    /// The acceptor reads this, and must not wait for a lock that a stuck thread may hold.
    is_known: AtomicBool,
    pause: Mutex<Option<Duration>>,
    was_paused: AtomicBool,
    fetch_session: Mutex<Option<FetchSession>>,
    refused_sequences: Mutex<RefusedSequences>,
}

impl Session {
    /// That of a client at `host` that has just connected.
    pub fn new(listener: Arc<ListenerSettings>, host: IpAddr) -> Self {
        let session = Self {
            login: Mutex::new(Login::new(listener.clone(), host)),
            listener,
            is_known: AtomicBool::new(false),
            pause: Mutex::default(),
            was_paused: AtomicBool::new(false),
            fetch_session: Mutex::default(),
            refused_sequences: Mutex::default(),
        };
        if session.listener.protocol == Protocol::Plaintext {
            session.let_in(None);
        }
        session
    }

    /// Takes the client for `user`, or for the anonymous one. It fails if it was another before.
    pub(crate) fn let_in(&self, user: Option<String>) -> bool {
        self.is_known.store(true, Relaxed);
        self.login().finish(user, Instant::now())
    }

    /// Whether it has ever been let in.
    pub(crate) fn is_known(&self) -> bool {
        self.is_known.load(Relaxed)
    }

    pub(crate) fn expects(&self, broker: &Broker) -> Result<NextFrame, Fault> {
        self.login().expects(broker.quotas())
    }

    /// How long to leave the connection unread, as it is over a quota.
    pub(crate) fn take_pause(&self) -> Option<Duration> {
        self.pause.lock().take()
    }

    pub(super) fn pause(&self, pause: Duration) {
        *self.pause.lock() = Some(pause);
        self.was_paused.store(true, Relaxed);
    }

    pub(super) fn was_paused(&self) -> bool {
        self.was_paused.load(Relaxed)
    }

    pub(super) fn listener(&self) -> &ListenerSettings {
        &self.listener
    }

    pub(super) fn login(&self) -> MutexGuard<'_, Login> {
        self.login.lock()
    }

    pub(super) fn refused_sequences(&self) -> MutexGuard<'_, RefusedSequences> {
        self.refused_sequences.lock()
    }

    /// A connection has at most one, and runs one fetch at a time.
    pub(super) fn replace_fetch_session(&self, with: Option<FetchSession>) -> Option<FetchSession> {
        std::mem::replace(&mut self.fetch_session.lock(), with)
    }
}
