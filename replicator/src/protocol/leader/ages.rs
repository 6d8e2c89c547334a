//! When each part of the log was appended, which is how lag is told.

use std::collections::VecDeque;
use std::time::Duration;

use strandline_engine::Offset;

/// An append is taken to be at most this fraction of the lag limit older than it is.
const RESOLUTION: u32 = 32;

pub(super) struct Ages {
    /// Offsets from each of these on were appended no earlier than its time. Never empty.
    samples: VecDeque<(Offset, Duration)>,
    end: Offset,
}

impl Ages {
    /// All that the log holds counts as appended now, which gives followers time to connect.
    pub fn new(end: Offset, now: Duration) -> Self {
        Self {
            samples: VecDeque::from([(Offset::ZERO, now)]),
            end,
        }
    }

    pub fn note(&mut self, end: Offset, now: Duration, lag_limit: Duration) {
        if end <= self.end {
            return;
        }
        if self
            .samples
            .back()
            .is_none_or(|&(_, at)| now >= at + lag_limit / RESOLUTION)
        {
            self.samples.push_back((self.end, now));
        }
        self.end = end;
        while self
            .samples
            .get(1)
            .is_some_and(|&(_, at)| at + lag_limit < now)
        {
            self.samples.pop_front();
        }
    }

    /// When the oldest record from `acked` on was appended; `None` if there is none.
    pub fn behind_since(&self, acked: Offset) -> Option<Duration> {
        let later = self.samples.partition_point(|&(from, _)| from <= acked);
        let &(_, at) = self.samples.get(later.saturating_sub(1))?;
        (acked < self.end).then_some(at)
    }
}
