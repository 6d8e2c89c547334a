//! One batch's outcome, which all of its senders wait for.
//!
//! The producer wakes one sender, which wakes the rest. A wake from another thread can cost an
//! executor two context switches, and one from its own is a push to a local queue.

use std::mem;
use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use strandline_engine::{Offset, wake_all};

use crate::error::{Cause, Error, Result};

type Outcome = Result<Range<Offset>>;

#[derive(Default)]
struct Shared {
    /// Set under the lock of `waiting`, so that no waker comes too late.
    outcome: OnceLock<Outcome>,
    /// By each sender's place in the batch.
    waiting: Mutex<Vec<Option<Waker>>>,
    /// Set from the outcome until somebody takes on waking those in `waiting`.
    has_unwoken: AtomicBool,
    /// How many more of the woken senders must run before `producer` is woken.
    awaited: AtomicIsize,
    producer: AtomicWaker,
}

impl Shared {
    fn wake_rest(&self) {
        // The load keeps a thousand senders from writing to one cache line.
        if self.has_unwoken.load(Ordering::Acquire)
            && self.has_unwoken.swap(false, Ordering::AcqRel)
        {
            let wakers = mem::take(&mut *self.waiting.lock());
            wake_all(wakers.into_iter().flatten());
        }
    }
}

/// The producer's end. Dropping it wakes every sender. If it has no outcome by then, the batch may
/// or may not be in the log.
#[derive(Default)]
pub struct Completion(Arc<Shared>);

impl Completion {
    /// For the sender whose place in the batch is `index`.
    pub fn receipt(&self, index: usize) -> Receipt {
        Receipt {
            shared: self.0.clone(),
            index,
            has_waited: false,
        }
    }

    /// Wakes the first sender that is waiting, and says how many are.
    pub fn complete(&self, outcome: Outcome) -> usize {
        let mut waiting = self.0.waiting.lock();
        let count = waiting.iter().flatten().count();
        // The last eighth run while the producer's thread is waking up.
        let awaited = (count - count / 8).cast_signed();
        self.0.awaited.store(awaited, Ordering::Release);
        self.0.has_unwoken.store(count > 1, Ordering::Release);
        self.0.outcome.get_or_init(|| outcome);
        let first = waiting.iter_mut().find_map(Option::take);
        drop(waiting);
        wake_all(first);
        count
    }

    /// Ready once nearly all the senders that were woken have run.
    pub fn poll_received(&self, context: &mut Context<'_>) -> Poll<()> {
        self.0.producer.register(context.waker());
        match self.0.awaited.load(Ordering::Acquire) {
            ..=0 => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        let mut waiting = self.0.waiting.lock();
        (self.0.outcome).get_or_init(|| Err(Error::Unconfirmed(Cause::Closed)));
        let wakers = mem::take(&mut *waiting);
        drop(waiting);
        wake_all(wakers.into_iter().flatten());
    }
}

/// A sender's end. It resolves with the offsets of the whole batch.
pub struct Receipt {
    shared: Arc<Shared>,
    index: usize,
    has_waited: bool,
}

impl Future for Receipt {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        let Self {
            shared,
            index,
            has_waited,
        } = &mut *self;
        if let Some(outcome) = shared.outcome.get() {
            shared.wake_rest();
            return Poll::Ready(outcome.clone());
        }
        let mut waiting = shared.waiting.lock();
        if let Some(outcome) = shared.outcome.get() {
            return Poll::Ready(outcome.clone());
        }
        if waiting.len() <= *index {
            waiting.resize(*index + 1, None);
        }
        let replaced = waiting[*index].replace(context.waker().clone());
        *has_waited = true;
        // Dropping a caller's waker can drop another receipt, which takes the lock.
        drop(waiting);
        drop(replaced);
        Poll::Pending
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if !self.has_waited {
            return;
        }
        let shared = &self.shared;
        let withdraw = || shared.waiting.lock().get_mut(self.index)?.take();
        let was_woken = shared.outcome.get().is_some() || withdraw().is_none();
        if was_woken && shared.awaited.fetch_sub(1, Ordering::AcqRel) == 1 {
            shared.producer.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{self, AssertUnwindSafe};
    use std::task::Wake;

    use futures_util::FutureExt;

    use super::*;

    /// Counts its wakes, and then calls the function.
    struct Counter(AtomicIsize, fn());

    impl Counter {
        fn new(then: fn()) -> Arc<Self> {
            Arc::new(Self(AtomicIsize::new(0), then))
        }
    }

    impl Wake for Counter {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
            self.1();
        }
    }

    fn waiting(completion: &Completion, index: usize) -> Receipt {
        let mut receipt = completion.receipt(index);
        assert!((&mut receipt).now_or_never().is_none());
        receipt
    }

    fn is_received(completion: &Completion) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        completion.poll_received(&mut context).is_ready()
    }

    #[test]
    fn only_senders_that_were_waiting_are_waited_for() {
        let (completion, offsets) = (Completion::default(), Offset::new(3)..Offset::new(7));
        let unpolled = completion.receipt(0);
        drop(waiting(&completion, 1));
        let (first, second) = (waiting(&completion, 3), waiting(&completion, 2));
        assert_eq!(completion.complete(Ok(offsets.clone())), 2);

        assert_eq!(first.now_or_never().unwrap().unwrap(), offsets);
        assert_eq!(unpolled.now_or_never().unwrap().unwrap(), offsets);
        assert!(!is_received(&completion));
        drop(second);
        assert!(is_received(&completion));
    }

    #[test]
    fn the_rest_are_woken_by_the_first_sender_or_else_by_the_producer() {
        for first_runs in [true, false] {
            let (completion, wakes) = (Completion::default(), Counter::new(|| ()));
            let waker = Waker::from(wakes.clone());
            let poll = |it: &mut Receipt| it.poll_unpin(&mut Context::from_waker(&waker));
            let mut receipts = [0, 1, 2].map(|index| completion.receipt(index));
            assert!(receipts.iter_mut().all(|it| poll(it).is_pending()));
            completion.complete(Ok(Offset::ZERO..Offset::new(3)));
            assert_eq!(wakes.0.load(Ordering::Relaxed), 1);
            match first_runs {
                true => assert!(poll(&mut receipts[0]).is_ready()),
                false => drop(completion),
            }
            assert_eq!(wakes.0.load(Ordering::Relaxed), 3);
        }
    }

    #[test]
    fn a_waker_that_panics_keeps_no_other_sender_waiting() {
        let (completion, wakes) = (
            Completion::default(),
            Counter::new(|| panic!("a faulty waker")),
        );
        let waker = Waker::from(wakes.clone());
        let mut receipts = [0, 1, 2].map(|index| completion.receipt(index));
        for receipt in &mut receipts {
            assert!(
                receipt
                    .poll_unpin(&mut Context::from_waker(&waker))
                    .is_pending()
            );
        }
        let complete = move || {
            completion.complete(Ok(Offset::ZERO..Offset::new(3)));
            drop(completion);
        };
        assert!(panic::catch_unwind(AssertUnwindSafe(complete)).is_err());
        assert_eq!(wakes.0.load(Ordering::Relaxed), 3);
    }

    #[test]
    fn an_abandoned_batch_may_be_present() {
        let receipt = waiting(&Completion::default(), 0);
        let outcome = receipt.now_or_never().unwrap();
        assert!(outcome.unwrap_err().may_be_present());
    }
}
