//! Waking many callers, whose wakers run their own code.

use std::panic::{self, AssertUnwindSafe};
use std::task::Waker;
use std::thread;

/// Wakes every one, even if some panic, as the rest would otherwise wait for good. The first panic
/// then goes on, unless this thread is unwinding already.
pub fn wake_all(wakers: impl IntoIterator<Item = Waker>) {
    let mut first_panic = None;
    for waker in wakers {
        let woken = panic::catch_unwind(AssertUnwindSafe(|| waker.wake()));
        first_panic = first_panic.or(woken.err());
    }
    if let Some(panicked) = first_panic.filter(|_| !thread::panicking()) {
        panic::resume_unwind(panicked);
    }
}
