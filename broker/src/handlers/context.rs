//! What a handler knows of a request, beside its body.

use std::net::IpAddr;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::fetch::FetchSession;
use super::reply::Responder;
use super::shared::sequences::RefusedSequences;
use crate::broker::Broker;
use crate::wire::Header;

/// A member's id, and its record, have this much of its client's id.
const CLIENT_ID_BYTES_MAX: usize = 255;

/// What lasts from one request of a connection to the next.
pub struct Session {
    client: IpAddr,
    fetch_session: Mutex<Option<FetchSession>>,
    refused_sequences: Mutex<RefusedSequences>,
}

/// It keeps the request's frame alive, so a handler that waits for long takes what it needs first.
pub struct RequestContext<'a> {
    broker: &'a Broker,
    session: &'a Session,
    header: Header,
}

impl Session {
    pub fn new(client: IpAddr) -> Self {
        Self {
            client,
            fetch_session: Mutex::default(),
            refused_sequences: Mutex::default(),
        }
    }

    pub(super) fn refused_sequences(&self) -> MutexGuard<'_, RefusedSequences> {
        self.refused_sequences.lock()
    }

    /// A connection has at most one, and runs one fetch at a time.
    pub(super) fn replace_fetch_session(&self, with: Option<FetchSession>) -> Option<FetchSession> {
        std::mem::replace(&mut self.fetch_session.lock(), with)
    }
}

impl<'a> RequestContext<'a> {
    pub fn new(broker: &'a Broker, session: &'a Session, header: Header) -> Self {
        Self {
            broker,
            session,
            header,
        }
    }

    pub fn broker(&self) -> &'a Broker {
        self.broker
    }

    pub fn session(&self) -> &'a Session {
        self.session
    }

    pub fn version(&self) -> i16 {
        self.header.version
    }

    pub fn responder(&self) -> Responder {
        Responder::to(&self.header)
    }

    pub fn client_id(&self) -> String {
        let id = &self.header.client_id;
        id[..id.floor_char_boundary(CLIENT_ID_BYTES_MAX)].to_owned()
    }

    /// As Java would show it.
    pub fn client_host(&self) -> String {
        format!("/{}", self.session.client.to_canonical())
    }
}

/// The time that a request gives itself, but at most `limit`.
pub fn timeout_of(millis: i32, limit: Duration) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0)).min(limit)
}
