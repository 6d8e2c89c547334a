//! The appends in flight. Each partition's are awaited on their own, so that a slow partition
//! adds nothing to the latency of the others.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use parking_lot::{Condvar, Mutex};
use strandline_engine::Appended;
use strandline_replicator::{Error, Ticket};

use crate::interrupt;
use crate::run::load::{Load, SILENCE_MAX};
use crate::run::meter::Sent;

type Queue = VecDeque<(Ticket<Appended>, Sent)>;

pub struct Tickets<'a> {
    load: &'a Load<'a>,
    /// For each partition. Only the oldest ticket holds the waker.
    lanes: Vec<(Mutex<Queue>, Waker)>,
    /// A partition that has news, or `None` for the end.
    news: Sender<Option<usize>>,
    count: Mutex<Count>,
    has_fallen: Condvar,
}

#[derive(Default)]
struct Count {
    in_flight: usize,
    failure: Option<Error>,
}

struct Notifier {
    partition: usize,
    news: Sender<Option<usize>>,
}

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        // After a failure, nobody listens.
        let _ = self.news.send(Some(self.partition));
    }
}

impl<'a> Tickets<'a> {
    /// Some thread must [`collect`](Self::collect) with the receiver.
    pub fn new(load: &'a Load<'a>) -> (Self, Receiver<Option<usize>>) {
        let (news, receiver) = channel();
        let lane = |partition| {
            let news = news.clone();
            (
                Mutex::default(),
                Arc::new(Notifier { partition, news }).into(),
            )
        };
        let tickets = Self {
            load,
            lanes: (0..load.plan.partitions as usize).map(lane).collect(),
            news,
            count: Mutex::default(),
            has_fallen: Condvar::new(),
        };
        (tickets, receiver)
    }

    pub fn add(&self, partition: usize, ticket: Ticket<Appended>, sent: Sent) {
        self.count.lock().in_flight += 1;
        let (queue, waker) = &self.lanes[partition];
        let mut queue = queue.lock();
        // One watch on the silence of all is cheaper than a timer for each.
        queue.push_back((ticket.timeout(Duration::MAX), sent));
        if queue.len() == 1 {
            self.take_resolved(&mut queue, waker);
        }
    }

    /// Returns once fewer than `limit` are in flight, or an append has failed.
    pub fn wait_for_fewer_than(&self, limit: usize) -> Result<()> {
        let (mut count, mut silent_since) = (self.count.lock(), None);
        while count.in_flight >= limit && count.failure.is_none() {
            interrupt::check()?;
            let wait = self
                .has_fallen
                .wait_for(&mut count, interrupt::CHECK_INTERVAL);
            silent_since = wait
                .timed_out()
                .then(|| silent_since.unwrap_or_else(Instant::now));
            ensure!(
                silent_since.is_none_or(|since| since.elapsed() < SILENCE_MAX),
                "no append has been acknowledged for {SILENCE_MAX:?}"
            );
        }
        count
            .failure
            .take()
            .map_or(Ok(()), Err)
            .context("an append failed")
    }

    /// Takes acknowledgements as they come, until [`close`](Self::close).
    pub fn collect(&self, news: &Receiver<Option<usize>>) {
        while let Ok(Some(partition)) = news.recv() {
            let (queue, waker) = &self.lanes[partition];
            self.take_resolved(&mut queue.lock(), waker);
        }
    }

    pub fn close(&self) {
        let _ = self.news.send(None);
    }

    fn take_resolved(&self, queue: &mut Queue, waker: &Waker) {
        let before = queue.len();
        while let Some((ticket, sent)) = queue.front_mut()
            && let Poll::Ready(result) = Pin::new(ticket).poll(&mut Context::from_waker(waker))
        {
            match result {
                Ok(_) => self.load.acknowledge(*sent),
                Err(error) => _ = self.count.lock().failure.get_or_insert(error),
            }
            queue.pop_front();
        }
        if queue.len() < before {
            self.count.lock().in_flight -= before - queue.len();
            self.has_fallen.notify_one();
        }
    }
}
