//! Writing through the leader.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::str::FromStr;
use std::task::{Context, Poll};
use std::time::Duration;

use strandline_engine::{Appended, Batch, ErrorKind, Log, cork};

use super::condition::{Condition, VerificationGuard};
use super::partition::Partition;
use crate::error::{Cause, Error, Result};
use crate::node::{DEFAULT_TIMEOUT, Threshold, Ticket, Watch};

/// What a write's ticket waits for. "Has it" means synced, or with the engine in page-cache
/// mode, written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Acks {
    /// `0`: nothing. The ticket is resolved at once, and promises nothing.
    None,
    /// `1`: the leader has it. A failover can lose it.
    Leader,
    /// `all` or `-1`: the whole ISR has it, and that is at least min ISR replicas.
    #[default]
    All,
}

impl FromStr for Acks {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "0" => Ok(Self::None),
            "1" => Ok(Self::Leader),
            "all" | "-1" => Ok(Self::All),
            _ => Err(Cause::InvalidAcks(text.chars().take(64).collect()).into()),
        }
    }
}

/// From the number in a Kafka produce request.
impl TryFrom<i16> for Acks {
    type Error = Error;

    fn try_from(number: i16) -> Result<Self> {
        match number {
            0 => Ok(Self::None),
            1 => Ok(Self::Leader),
            -1 => Ok(Self::All),
            _ => Err(Cause::InvalidAcks(number.to_string()).into()),
        }
    }
}

impl fmt::Display for Acks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "0",
            Self::Leader => "1",
            Self::All => "all",
        })
    }
}

enum Attempt {
    Taken(Ticket<Appended>),
    /// The partition has taken no such write `since` this time. Too many wait for their answers, or
    /// the leader is about to be confirmed or to give way.
    Held {
        since: Duration,
    },
    /// Too many bytes wait for the disk.
    LogBusy(Log),
    /// The engine is making space for it.
    AwaitsSpace,
}

/// Who makes the space for a batch, in the rare case that it has not been prepared ahead.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reserver {
    Engine,
    Caller,
}

pub(super) fn try_submit(
    partition: &Partition,
    batch: &Batch,
    acks: Acks,
) -> Result<Ticket<Appended>> {
    match attempt(partition, batch, acks, Condition::None, Reserver::Caller)? {
        Attempt::Taken(ticket) => Ok(ticket),
        _ => Err(Cause::Busy.into()),
    }
}

fn attempt(
    partition: &Partition,
    batch: &Batch,
    acks: Acks,
    condition: Condition,
    reserver: Reserver,
) -> Result<Attempt> {
    let (promise, ticket) = Ticket::promised(partition.slot().timers());
    let mut state = partition.slot().lock();
    let (record, leader, _) = partition.leading(&state)?;

    // A deposed leader cannot commit, but nothing else would stop it from acknowledging alone.
    let may_be_deposed = acks != Acks::All && !leader.is_assured(record, &partition.cluster());
    if may_be_deposed || !leader.takes_writes() {
        return Err(Cause::NotLeader { leader: None }.into());
    }
    let (in_sync, needed) = (record.isr.len(), record.min_isr());
    if acks == Acks::All && in_sync < needed {
        return Err(Cause::NotEnoughReplicas { in_sync, needed }.into());
    }
    let now = || partition.node.timers().now();
    let full_since = match acks {
        Acks::None => None,
        Acks::Leader => state.waiters().durable_full_since(now),
        Acks::All => state.waiters().committed_full_since(now),
    };
    if let Some(since) = full_since {
        return Ok(Attempt::Held { since });
    }
    // Its log may be short, so it would misjudge a producer's sequence.
    if !record.is_confirmed() && in_sync >= needed {
        let since = state.waiters().unconfirmed_since(now);
        return Ok(Attempt::Held { since });
    }
    let has_followers = record.replicas.len() > 1;
    let (size, slot) = (batch.bytes().len(), partition.slot());
    if reserver == Reserver::Engine && state.poll_space(size, slot).is_pending() {
        return Ok(Attempt::AwaitsSpace);
    }
    let log = state.log().ok_or(Cause::Closed)?;
    condition.check(log, batch)?;
    let is_alone = acks != Acks::None && state.waiters().count() == 0;
    let appended = match partition.node.watchdog().watch(|| log.try_append(batch)) {
        Err(strandline_engine::Error::Busy) => return Ok(Attempt::LogBusy(log.reader())),
        Err(error) if error.kind() == ErrorKind::Storage => {
            state.handle_disk_refused(size, slot);
            return Err(error.into());
        }
        appended => appended?,
    };
    match acks {
        Acks::None => promise.resolve(Ok(appended)),
        Acks::Leader => state.waiters_mut().until_durable(appended, size, promise),
        Acks::All => state.waiters_mut().until_committed(appended, size, promise),
    }
    drop(state);
    // A retry's offsets may be committed already, and then nothing else would cause a step.
    match has_followers || appended.is_duplicate {
        // A lone write is pushed by this thread. Of a run of them, the pool pushes many at once.
        true if is_alone => cork::hold(|| slot.wake_stream()),
        true => slot.wake_stream(),
        false => {}
    }
    Ok(Attempt::Taken(ticket))
}

async fn append_when_room(
    partition: Partition,
    batch: Batch,
    acks: Acks,
    condition: Condition,
    stall_timeout: Duration,
) -> Result<Ticket<Appended>> {
    let mut watch = Watch::new(partition.slot());
    let mut stalled = None;
    poll_fn(|context| {
        // Whichever room is lacking, a step-down or a shutdown ends the wait.
        watch.arm(Threshold::AnyStep, context.waker());
        loop {
            match attempt(&partition, &batch, acks, condition, Reserver::Engine)? {
                Attempt::AwaitsSpace => return Poll::Pending,
                Attempt::Taken(ticket) => return Poll::Ready(Ok(ticket)),
                Attempt::LogBusy(log) => std::task::ready!(log.poll_room(context)),
                Attempt::Held { since } => {
                    let timer = partition
                        .node
                        .timers()
                        .sleep_until(since.saturating_add(stall_timeout));
                    let expiry = Pin::new(stalled.insert(timer)).poll(context);
                    return expiry.map(|()| Err(Cause::Busy.into()));
                }
            }
        }
    })
    .await
}

/// A write waiting for room. Dropping it before it resolves writes nothing.
#[must_use = "nothing is written until this is awaited or `blocking` is called"]
pub struct Submit<'a> {
    partition: &'a Partition,
    batch: Batch,
    acks: Acks,
    condition: Condition,
    timeout: Duration,
    stall_timeout: Duration,
    waiting: Option<Ticket<Ticket<Appended>>>,
}

impl<'a> Submit<'a> {
    pub(super) fn new(
        partition: &'a Partition,
        batch: Batch,
        acks: Acks,
        condition: Condition,
    ) -> Self {
        Self {
            partition,
            batch,
            acks,
            condition,
            timeout: DEFAULT_TIMEOUT,
            stall_timeout: Duration::MAX,
            waiting: None,
        }
    }

    /// How long to wait for room, before it is rejected with [`Cause::TimedOut`]. The write's
    /// ticket has a timeout of its own. Default: 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self.waiting = self.waiting.map(|waiting| waiting.timeout(timeout));
        self
    }

    /// Gives up sooner, with [`Cause::Busy`], once the partition has been stuck for this long: it
    /// is full and answers no write, or its leader is not confirmed. That time may have begun before
    /// this write. Default: never.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.stall_timeout = timeout;
        self
    }

    /// Refuses a transactional batch with [`Cause::NotInTransaction`] if the transaction that `guard`
    /// is for has ended in this log. A late write then cannot open one that nothing ends (KIP-890).
    pub fn guarded(mut self, guard: VerificationGuard) -> Self {
        self.condition = Condition::InTransaction(guard);
        self
    }

    /// Blocks this thread until the batch is in the log.
    pub fn blocking(mut self) -> Result<Ticket<Appended>> {
        self.take_or_wait().unwrap_or_else(Ticket::blocking)
    }

    /// The outcome if there is one at once, or else the wait for it.
    fn take_or_wait(&mut self) -> Result<Result<Ticket<Appended>>, Ticket<Ticket<Appended>>> {
        if let Some(waiting) = self.waiting.take() {
            return Err(waiting);
        }
        match attempt(
            self.partition,
            &self.batch,
            self.acks,
            self.condition,
            Reserver::Engine,
        ) {
            Ok(Attempt::Taken(ticket)) => Ok(Ok(ticket)),
            Err(error) => Ok(Err(error)),
            Ok(_) => {
                let (partition, timers) = (self.partition.clone(), self.partition.slot().timers());
                let append = append_when_room(
                    partition,
                    self.batch.clone(),
                    self.acks,
                    self.condition,
                    self.stall_timeout,
                );
                Err(Ticket::awaiting(timers, Error::Rejected, append).timeout(self.timeout))
            }
        }
    }
}

impl Future for Submit<'_> {
    type Output = Result<Ticket<Appended>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.take_or_wait() {
            Ok(outcome) => Poll::Ready(outcome),
            Err(waiting) => Pin::new(self.waiting.insert(waiting)).poll(context),
        }
    }
}

impl fmt::Debug for Submit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Submit")
            .field("partition", self.partition)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acks_parse_as_kafka_spells_them() {
        let parsed = ["0", "1", "all", "-1"].map(|text| text.parse::<Acks>().unwrap());
        assert_eq!(parsed, [Acks::None, Acks::Leader, Acks::All, Acks::All]);
        let error = "alll".parse::<Acks>().unwrap_err();
        assert_eq!(
            error.to_string(),
            "acks must be 0, 1 or all (also written -1), not \"alll\""
        );
        assert_eq!(Acks::try_from(2).unwrap_err().kafka_code(), 21);
    }
}
