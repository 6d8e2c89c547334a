//! The time that a piece of work takes, by the clock and on the processors.

use std::ops::AddAssign;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

#[derive(Clone, Copy)]
pub struct Stopwatch {
    started: Instant,
    cpu_before: Duration,
}

#[derive(Clone, Copy, Default)]
pub struct Spent {
    pub elapsed: Duration,
    /// By all threads of this process, io_uring's workers among them. The kernel's own threads,
    /// such as those that write dirty pages back, do not count.
    pub cpu: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self {
            cpu_before: process_cpu(),
            started: Instant::now(),
        }
    }

    pub fn started(self) -> Instant {
        self.started
    }

    pub fn spent(self) -> Spent {
        Spent {
            elapsed: self.started.elapsed(),
            cpu: process_cpu().saturating_sub(self.cpu_before),
        }
    }
}

impl AddAssign for Spent {
    fn add_assign(&mut self, other: Self) {
        self.elapsed += other.elapsed;
        self.cpu += other.cpu;
    }
}

fn process_cpu() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default()
}
