//! Gives the heap's free memory back to the system.
#![allow(unsafe_code)]

use std::time::Duration;
use std::{io, thread};

const TRIM_INTERVAL: Duration = Duration::from_secs(30);

/// By itself, glibc keeps what a burst has freed below the top of each thread's heap, as when
/// thousands of partitions change at once.
pub fn trim_now_and_then() -> io::Result<()> {
    let trim = || {
        loop {
            thread::sleep(TRIM_INTERVAL);
            // SAFETY: it takes no pointer, and locks each heap while it releases only free pages.
            #[cfg(target_env = "gnu")]
            unsafe {
                libc::malloc_trim(0);
            }
        }
    };
    let thread = thread::Builder::new().name("heap-trim".into());
    thread.spawn(trim).map(drop)
}
