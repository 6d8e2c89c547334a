//! Turns Ctrl-C into an error, so that a command cleans up as it does after any other.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

/// The longest that a wait of ours goes without a [`check`].
pub const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Signals this close together are one request: `timeout`, for one, sends each twice.
const REPEAT_DELAY: Duration = Duration::from_secs(1);

static IS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// A repeated signal ends the process at once, since a silent broker can hold up the cleaning.
pub fn catch() -> Result<()> {
    let is_next_fatal = Arc::new(AtomicBool::new(false));
    let hangup = (!is_under_nohup()).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hangup) {
        flag::register_conditional_default(signal, Arc::clone(&is_next_fatal))?;
        flag::register(signal, Arc::clone(&IS_INTERRUPTED))?;
    }
    thread::spawn(move || {
        while check().is_ok() {
            thread::sleep(CHECK_INTERVAL);
        }
        thread::sleep(REPEAT_DELAY);
        is_next_fatal.store(true, Relaxed);
    });
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(!IS_INTERRUPTED.load(Relaxed), "interrupted");
    Ok(())
}

/// Sleeps for `time`, unless interrupted.
pub fn sleep(time: Duration) -> Result<()> {
    let started = Instant::now();
    while let Some(left) = time.checked_sub(started.elapsed()) {
        check()?;
        thread::sleep(left.min(CHECK_INTERVAL));
    }
    Ok(())
}

fn is_under_nohup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}
