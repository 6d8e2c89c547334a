//! Whether a node without a lease is cut off, or the store is down for everyone.
//!
//! In the first case the others go on without it, so it must stop serving. In the second nothing
//! can change, so it need not. Its peers tell it which, in their heartbeats.

use std::time::Duration;

use crate::store::Version;

/// What a node tells each of its peers at every tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heartbeat {
    /// The sender's steady clock, for the receiver to echo.
    pub sent_at: Duration,
    /// The `sent_at` of the receiver's latest heartbeat. It shows that this one is not an old
    /// one, which lay in a buffer while the receiver was paused.
    pub echo: Option<Duration>,
    /// The sender's time of day, since 1970.
    pub time_of_day: Duration,
    /// How far the sender has followed the store.
    pub store_version: Version,
    /// Whether the receiver was registered at that version.
    pub sees_registration: bool,
}

impl Heartbeat {
    /// Whether its sender saw the receiver registered at some time after `moment`.
    pub fn vouches_after(&self, moment: Duration) -> bool {
        self.sees_registration && self.echo.is_some_and(|echo| echo > moment)
    }
}

/// What a node's peers say of its registration.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contact {
    vouched_until: Duration,
    is_disowned: bool,
}

impl Contact {
    /// Whether a node that has no lease may go on serving.
    pub fn is_vouched(&self, now: Duration) -> bool {
        now < self.vouched_until && !self.is_disowned
    }

    /// Takes in each peer's latest heartbeat. One is good for `validity` from when the heartbeat
    /// that it echoes was sent.
    pub fn review(
        &mut self,
        heartbeats: impl IntoIterator<Item = Heartbeat>,
        store_version: Version,
        validity: Duration,
    ) {
        self.is_disowned = false;
        for heartbeat in heartbeats {
            if !heartbeat.sees_registration {
                self.is_disowned |= heartbeat.store_version > store_version;
            } else if let Some(echo) = heartbeat.echo {
                self.vouch_until(echo.saturating_add(validity));
            }
        }
    }

    /// For a node that knows of no other, and so vouches for itself.
    pub fn vouch_until(&mut self, moment: Duration) {
        self.vouched_until = self.vouched_until.max(moment);
    }
}
