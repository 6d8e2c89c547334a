//! Consumers: they read, wait for records, and look for them by time.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use strandline_engine::{Isolation, LogId, Offset, PartitionName, Records, TimedOffset};
use strandline_replicator::{Cause, Error, Fetch, Partition, Ticket};

use super::Checked;
use super::oracle::{Reading, Search};
use super::world::World;
use crate::campaign::{pick, require};

/// Those who wait on one process.
#[derive(Default)]
pub struct Readers {
    polls: Vec<LongPoll>,
    searches: Vec<(Search, Ticket<Option<TimedOffset>>)>,
}

/// It is polled only when woken, so a lost wake-up leaves it waiting.
struct LongPoll {
    wants: Vec<(Partition, Reading)>,
    min_bytes: usize,
    deadline: Duration,
    has_waited: bool,
    notifier: Arc<Notifier>,
    ticket: Ticket<Vec<Result<Records, Error>>>,
}

struct Notifier(AtomicBool);

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl LongPoll {
    fn answer(&mut self) -> Option<Result<Vec<Result<Records, Error>>, Error>> {
        let waker = Waker::from(self.notifier.clone());
        while self.notifier.0.swap(false, Ordering::Relaxed) {
            let polled = Pin::new(&mut self.ticket).poll(&mut Context::from_waker(&waker));
            if let Poll::Ready(answer) = polled {
                return Some(answer);
            }
        }
        None
    }
}

impl Readers {
    pub fn are_waiting(&self) -> bool {
        !self.polls.is_empty() || !self.searches.is_empty()
    }

    /// The node has nothing left to do, so no poll may be due.
    pub fn check_asleep(&mut self, node: usize, now: Duration) -> Checked {
        for poll in &mut self.polls {
            poll.has_waited = true;
            require!(
                now <= poll.deadline,
                "poll_not_woken",
                "a poll on node {node} sleeps past its deadline"
            );
            for (partition, reading) in poll.wants.iter().filter(|_| poll.min_bytes == 1) {
                let bounds = partition.bounds().ok();
                let end = bounds.map(|bounds| bounds.readable_end(reading.isolation));
                require!(
                    end <= Some(reading.from),
                    "poll_not_woken",
                    "{reading:?} sleeps, though the log has {bounds:?}"
                );
            }
        }
        Ok(())
    }
}

impl World<'_> {
    fn draw_isolation(&mut self) -> Isolation {
        match self.setup.workload.has_producers && self.stage.chance(0.7) {
            true => Isolation::ReadCommitted,
            false => Isolation::ReadUncommitted,
        }
    }

    pub(super) fn read(&mut self, node: usize, name: &PartitionName) -> Checked {
        let Some(partition) = self.partition(node, name) else {
            return Ok(());
        };
        self.check_cut_off(node, &partition)?;
        let isolation = self.draw_isolation();
        let (log_id, rng) = (partition.log_id(), &mut self.stage.rng);
        let end = self.oracle.committed_end(log_id) + 2;
        let reach = pick(rng, &[6, end]).min(end);
        let from = Offset::new(end - rng.u64(..=reach));
        let read = partition.read_isolated(from, pick(rng, &[1, 500, 1 << 20]), isolation);
        if let Ok(latest) = partition.latest_offset(Isolation::ReadUncommitted) {
            self.oracle.see_latest_offset(node, log_id, latest)?;
        }
        let reading = self.oracle.reading(node, log_id, from, isolation);
        self.take_read(reading, &read)?;
        self.follow_up(node)
    }

    fn take_read(&mut self, reading: Reading, read: &Result<Records, Error>) -> Checked {
        match read {
            Ok(records) => self.oracle.see_read(reading, records, &mut self.stage),
            Err(error) => match error.cause() {
                Cause::Engine(strandline_engine::Error::OutOfRange { .. }) => {
                    self.oracle.see_out_of_range(reading)
                }
                _ => self.take_read_failure(reading.node, reading.log_id, error),
            },
        }
    }

    fn take_read_failure(&self, node: usize, log_id: LogId, error: &Error) -> Checked {
        require!(
            self.oracle.has_seen_harm() || !matches!(error.cause(), Cause::Engine(_)),
            "read_failed",
            "node {node} cannot read log {log_id}: {error}"
        );
        Ok(())
    }

    /// Waits at the end of every partition that the node serves.
    pub(super) fn poll(&mut self, node: usize) -> Checked {
        let isolation = self.draw_isolation();
        let min_bytes = pick(&mut self.stage.rng, &[1, 1, 1, 1500]);
        let max_wait = self.stage.up_to(Duration::from_millis(600));
        let mut fetch = Fetch::new().isolation(isolation).min_bytes(min_bytes);
        let mut wants = Vec::new();
        for name in self.names.clone() {
            if let Some(partition) = self.partition(node, &name)
                && let Ok(bounds) = partition.bounds()
            {
                let from = bounds.readable_end(isolation);
                let reading = self
                    .oracle
                    .reading(node, partition.log_id(), from, isolation);
                fetch = fetch.partition(&partition, reading.from, 1 << 20);
                wants.push((partition, reading));
            }
        }
        let Some(process) = self.hosts[node].enter(self.stage.now) else {
            return Ok(());
        };
        let ticket = process.node.replicator().fetch(fetch.max_wait(max_wait));
        process.readers.polls.push(LongPoll {
            wants,
            min_bytes,
            deadline: self.stage.now + max_wait,
            has_waited: false,
            notifier: Arc::new(Notifier(AtomicBool::new(true))),
            ticket: ticket.timeout(Duration::MAX),
        });
        self.follow_up(node)
    }

    pub(super) fn search(&mut self, node: usize, name: &PartitionName) -> Checked {
        let Some(partition) = self.partition(node, name) else {
            return Ok(());
        };
        let (isolation, now) = (self.draw_isolation(), self.stage.unix_millis());
        let rng = &mut self.stage.rng;
        let reach = pick(rng, &[100, 1000, 5000]);
        let millis = (rng.u8(..4) > 0).then(|| now - rng.i64(-50..reach));
        let ticket = match millis {
            Some(millis) => partition.offset_at_time(millis, isolation),
            None => partition.max_timestamp(isolation),
        };
        let search = Search {
            node,
            log_id: partition.log_id(),
            millis,
            isolation,
        };
        if let Some(process) = &mut self.hosts[node].process {
            (process.readers.searches).push((search, ticket.timeout(Duration::MAX)));
        }
        self.follow_up(node)
    }

    pub(super) fn collect_reads(&mut self, node: usize) -> Checked {
        let Some(process) = &mut self.hosts[node].process else {
            return Ok(());
        };
        let (mut readers, mut waiting) = (mem::take(&mut process.readers), Readers::default());
        for mut poll in readers.polls.drain(..) {
            match poll.answer() {
                None => waiting.polls.push(poll),
                Some(answer) => self.take_poll(&poll, &answer.unwrap_or_default())?,
            }
        }
        for (search, mut ticket) in readers.searches {
            match ticket.try_take() {
                None => waiting.searches.push((search, ticket)),
                Some(Ok(found)) => self.oracle.see_found(search, found, &mut self.stage)?,
                Some(Err(error)) => self.take_read_failure(node, search.log_id, &error)?,
            }
        }
        if let Some(process) = &mut self.hosts[node].process {
            process.readers = waiting;
        }
        Ok(())
    }

    fn take_poll(&mut self, poll: &LongPoll, reads: &[Result<Records, Error>]) -> Checked {
        require!(
            reads.len() == poll.wants.len(),
            "bad_read",
            "a poll of {} partitions has {} results",
            poll.wants.len(),
            reads.len()
        );
        if self.stage.now >= poll.deadline {
            self.stage.case("poll_expired");
        } else if poll.has_waited && reads.iter().flatten().any(|read| !read.is_empty()) {
            self.stage.case("poll_woken_by_records");
        }
        let mut results = poll.wants.iter().zip(reads);
        results.try_for_each(|(&(_, reading), read)| self.take_read(reading, read))
    }
}
