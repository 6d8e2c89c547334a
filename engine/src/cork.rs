//! Puts off what a burst of appends sets going until the burst ends, as `TCP_CORK` does for a socket.
//!
//! Without a cork, a burst's first append starts a round of the journal for itself alone, and each
//! append costs a write to every follower. With one, the whole burst shares them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};

type Deferred = VecDeque<Box<dyn FnOnce()>>;

thread_local! {
    /// `None` unless the thread is corked.
    static DEFERRED: RefCell<Option<Deferred>> = const { RefCell::new(None) };
}

/// Runs `burst`, and then all that it has [deferred](defer). Within another such call, that waits for
/// the outer one to end.
///
/// The burst's appends may go no further until then, so it must be short and must not wait. A ticket's
/// `blocking` is safe, as it [lifts the cork](lifted). An engine whose last handle is dropped
/// meanwhile stops on another thread.
pub fn hold<T>(burst: impl FnOnce() -> T) -> T {
    if is_held() {
        return burst();
    }
    DEFERRED.set(Some(Deferred::new()));
    // Other threads count on what was deferred, even if the burst has panicked.
    let outcome = panic::catch_unwind(AssertUnwindSafe(burst));
    release();
    outcome.unwrap_or_else(|panicked| panic::resume_unwind(panicked))
}

/// Whether this thread is within [`hold`].
pub fn is_held() -> bool {
    DEFERRED.try_with(|it| it.borrow().is_some()) == Ok(true)
}

/// Has `work` run when this thread's burst ends, after what was deferred earlier. Outside a burst it
/// runs at once.
pub fn defer(work: impl FnOnce() + 'static) {
    match is_held() {
        true => DEFERRED.with_borrow_mut(|deferred| {
            deferred.get_or_insert_default().push_back(Box::new(work));
        }),
        false => work(),
    }
}

/// Runs all that has been deferred, and then `wait`, with no cork.
pub fn lifted<T>(wait: impl FnOnce() -> T) -> T {
    if !is_held() {
        return wait();
    }
    release();
    let waited = wait();
    DEFERRED.set(Some(Deferred::new()));
    waited
}

/// The cork stays until the queue is empty, so that what this work defers is gathered too.
fn release() {
    let mut first_panic = None;
    while let Some(work) = DEFERRED.with_borrow_mut(|it| it.as_mut()?.pop_front()) {
        first_panic = first_panic.or(panic::catch_unwind(AssertUnwindSafe(work)).err());
    }
    DEFERRED.set(None);
    if let Some(panicked) = first_panic {
        panic::resume_unwind(panicked);
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    #[derive(Clone, Default)]
    struct Trace(Rc<RefCell<String>>);

    impl Trace {
        fn note(&self, letter: char) {
            self.0.borrow_mut().push(letter);
        }

        fn defer(&self, letter: char) {
            let trace = self.clone();
            defer(move || trace.note(letter));
        }
    }

    #[test]
    fn work_runs_in_order_when_the_outermost_burst_ends() {
        let trace = Trace::default();
        trace.defer('a');
        hold(|| {
            let later = trace.clone();
            defer(move || later.defer('d'));
            hold(|| trace.defer('c'));
            trace.note('b');
        });
        assert_eq!(*trace.0.borrow(), "abcd");
    }

    #[test]
    fn a_wait_within_a_burst_finds_the_earlier_work_done() {
        let trace = Trace::default();
        hold(|| {
            trace.defer('a');
            lifted(|| trace.defer('b'));
            trace.defer('d');
            trace.note('c');
        });
        assert_eq!(*trace.0.borrow(), "abcd");
    }

    #[test]
    fn a_panic_loses_no_work_and_leaves_no_cork() {
        let trace = Trace::default();
        let burst = || {
            trace.defer('a');
            defer(|| panic!("some work"));
            trace.defer('b');
            panic!("the burst");
        };
        assert!(panic::catch_unwind(AssertUnwindSafe(|| hold(burst))).is_err());
        assert_eq!((trace.0.borrow().as_str(), is_held()), ("ab", false));
    }
}
