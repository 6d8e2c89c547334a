//! Warns of refused connections, at a rate that a stranger cannot raise.

use std::net::SocketAddr;
use std::time::Duration;
use std::{io, mem};

use parking_lot::Mutex;

use super::socket::is_refusal;
use crate::protocol::NodeId;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Refusals(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    quiet_until: Duration,
    unreported: u64,
}

impl Refusals {
    /// Hears why a connection ended. A mere failure of the network is not warned of.
    pub fn note(&self, node: NodeId, remote: SocketAddr, reason: &io::Error, now: Duration) {
        if is_refusal(reason)
            && let Some(unreported) = self.take_turn(now)
        {
            tracing::warn!(%node, %remote, %reason, unreported, "a peer connection was refused");
        }
    }

    /// If a warning is due, how many refusals have gone without one.
    fn take_turn(&self, now: Duration) -> Option<u64> {
        let mut tally = self.0.lock();
        if now < tally.quiet_until {
            tally.unreported += 1;
            return None;
        }
        tally.quiet_until = now + WARNING_INTERVAL;
        Some(mem::take(&mut tally.unreported))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_refusal_an_interval_is_warned_of_and_the_rest_are_counted() {
        let refusals = Refusals::default();
        let turns = [0, 1, 9, 10, 19, 60, 70].map(|at| refusals.take_turn(Duration::from_secs(at)));
        assert_eq!(
            turns,
            [Some(0), None, None, Some(2), None, Some(1), Some(0)]
        );
    }
}
