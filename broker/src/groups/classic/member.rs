//! One member of a group.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;

use super::{GroupRules, Joined, Outcome, Waiter};

/// What a member, or a promise of one, weighs before its text and bytes.
pub const MEMBER_BYTES: usize = 512;
const MEMBER_BYTES_MAX: usize = 1 << 20;
const PROTOCOL_BYTES: usize = 64;
const PROTOCOLS_MAX: usize = 32;

/// A way of dividing the work, such as `range`, and what the member tells the leader for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

/// What a member says of itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// A static member keeps this, and with it its assignment, across restarts (KIP-345).
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// The one it prefers comes first.
    pub protocols: Vec<Protocol>,
}

impl Profile {
    pub fn check(&self, limits: &GroupRules) -> Outcome<()> {
        let sessions = limits.min_session_timeout..=limits.max_session_timeout;
        if !sessions.contains(&self.session_timeout) {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        if self.protocols.len() > PROTOCOLS_MAX || self.weight() > MEMBER_BYTES_MAX {
            return Err(ResponseError::MessageTooLarge);
        }
        Ok(())
    }

    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        let found = self.protocols.iter().find(|known| known.name == protocol);
        found.map(|found| &found.metadata)
    }

    /// The topics that a consumer wants. The rest of its metadata changes with every restart.
    pub(super) fn subscription(&self, protocol: &str) -> Option<BTreeSet<&[u8]>> {
        let mut rest = self.metadata(protocol)?.get(2..)?;
        let topics = (0..rest.try_get_u32().ok()?).map(|_| {
            let length = usize::from(rest.try_get_u16().ok()?);
            rest.split_off(..length)
        });
        topics.collect()
    }

    pub fn weight(&self) -> usize {
        let protocols = self.protocols.iter();
        let protocols = protocols.map(|p| PROTOCOL_BYTES + p.name.len() + p.metadata.len());
        // The client's id is also in the member's, and the instance's is also in an index.
        let ids = self.client_id.len() + self.instance_id.as_ref().map_or(0, String::len);
        MEMBER_BYTES + 2 * ids + protocols.sum::<usize>()
    }
}

pub struct Member {
    pub profile: Profile,
    pub assignment: Bytes,
    /// `None` for a member that is known only from the log.
    heard: Option<Duration>,
    known_since: Duration,
    pub joining: Option<Waiter<Joined>>,
    pub syncing: Option<Waiter<Bytes>>,
}

impl Member {
    pub fn new(now: Duration, profile: Profile, assignment: Bytes) -> Self {
        Self {
            profile,
            assignment,
            heard: None,
            known_since: now,
            joining: None,
            syncing: None,
        }
    }

    pub fn hear(&mut self, now: Duration) {
        self.heard = Some(now);
    }

    pub fn has_been_heard(&self) -> bool {
        self.heard.is_some()
    }

    /// A member that waits for an answer sends no heartbeats, so its session stands still.
    pub fn session_end(&self) -> Option<Duration> {
        let is_waiting = self.joining.is_some() || self.syncing.is_some();
        let since = self.heard.unwrap_or(self.known_since);
        (!is_waiting).then(|| since + self.profile.session_timeout)
    }

    /// Its session runs again from `now`.
    pub fn stop_syncing(&mut self, now: Duration) -> Option<Waiter<Bytes>> {
        self.syncing.take().inspect(|_| self.hear(now))
    }

    pub fn dismiss(&mut self, why: ResponseError) {
        if let Some(waiter) = self.joining.take() {
            waiter.answer(Err(why));
        }
        if let Some(waiter) = self.syncing.take() {
            waiter.answer(Err(why));
        }
    }

    pub fn weight(&self) -> usize {
        self.profile.weight() + self.assignment.len()
    }
}
