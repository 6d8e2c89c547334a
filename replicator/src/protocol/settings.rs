//! The protocol's settings, and the intervals that follow from them.

use std::time::Duration;

/// The protocol's settings. None of them bears on safety.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How far behind a follower may be and stay in the ISR.
    pub lag_limit: Duration,
    /// Whether replicas stand without being asked.
    pub automatic_elections: bool,
    /// How long each candidate leaves to the one before it.
    pub election_stagger: Duration,
    /// How long the preferred replica must be in sync before it gets leadership back.
    pub preferred_leader_delay: Option<Duration>,
    /// How many bytes of a partition may be unacknowledged by one follower.
    pub partition_window_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lag_limit: Duration::from_secs(10),
            automatic_elections: true,
            election_stagger: Duration::from_millis(500),
            preferred_leader_delay: Some(Duration::from_secs(30)),
            partition_window_bytes: 8 << 20,
        }
    }
}

impl Settings {
    /// The pace of heartbeats, and of the steps of a replica that does nothing but stream.
    pub fn tick_interval(&self) -> Duration {
        self.lag_limit / 40
    }

    /// How long a connection may be silent, and then how long an ISR member may be without a
    /// session. Together they make the lag limit.
    pub fn silence_limit(&self) -> Duration {
        self.lag_limit / 2
    }

    /// How far behind a follower may be and count as caught up. Well short of the lag limit, so
    /// that one which joins does not drop out again.
    pub(super) fn caught_up_limit(&self) -> Duration {
        self.lag_limit / 4
    }

    /// How far behind a follower may be that has said that its disk is ill.
    pub(super) fn ill_lag_limit(&self) -> Duration {
        self.lag_limit / 25
    }

    /// How long a replica serves readers with no session. Without a lease it may not hear that the
    /// partition has moved on, so it stops sooner.
    pub(super) fn adrift_limit(&self, has_lease: bool) -> Duration {
        match has_lease {
            true => self.lag_limit,
            false => self.lag_limit / 5,
        }
    }

    /// How long a replica that torn logs vouch for leaves to those that have not reported. Rot can
    /// look like a torn write, and then a replica that is slower to start has the best log.
    pub(super) fn report_grace(&self) -> Duration {
        self.lag_limit * 3
    }

    /// How long a log may be offline before its replica owns up to a loss. While it stays in the ISR
    /// meanwhile, it holds up the commits of any others.
    pub(super) fn reopen_limit(&self, holds_up_others: bool) -> Duration {
        match holds_up_others {
            true => self.retry_interval(),
            false => self.report_grace(),
        }
    }

    /// How long to wait for what normally comes at once.
    pub(super) fn retry_interval(&self) -> Duration {
        self.lag_limit / 10
    }

    /// How long to rest after this many failures in a row.
    pub(super) fn backoff(&self, failures: u32) -> Duration {
        self.lag_limit / 200 * (1 << failures.min(5))
    }
}
