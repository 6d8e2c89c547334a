//! Runs a state machine whenever this node leads its partition.
//!
//! A step's records are applied as soon as the log has taken them, so the next step need not wait
//! for a commit. Nobody learns of that state too soon, since replies are given in order and each
//! only once the log is committed up to its step. If the lead is lost, the state is dropped.

use std::future::{pending, poll_fn};
use std::mem;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures_util::StreamExt;
use futures_util::future::{Either, join, select};
use strandline_engine::{Appended, BatchBuilder, Batches, Epoch, Isolation, Offset, Record};

use super::StateMachine;
use super::context::{Context, Effect};
use super::job::{Job, Reply};
use crate::api::leader;
use crate::api::partition::Partition;
use crate::error::{Cause, Error, Result};
use crate::node::{Threshold, Ticket};

/// How many steps run before the node's other tasks get a turn.
const STEPS_PER_TURN: u32 = 64;
/// How many reads can share one confirmation that this node leads.
const REPLIES_PER_TURN: usize = 1024;
/// For how many ticks a machine rests after a failure that no election explains.
const REST_TICKS: u32 = 4;

type Queue<M> = UnboundedReceiver<Job<M>>;

/// Ends when the last handle is dropped.
pub(super) async fn run<M: StateMachine>(
    partition: Partition,
    mut queue: Queue<M>,
    mut new: impl FnMut() -> M,
) {
    let mut logged = None;
    loop {
        let elected = partition.wait(Threshold::Office, |it| it.role().map(|_| led_epoch(it)));
        let not_leader = || {
            let leading = partition.leading(&partition.slot().lock()).map(drop);
            leading.err().unwrap_or(Cause::Busy.into())
        };
        let epoch = match refuse_until(&mut queue, elected.timeout(Duration::MAX), not_leader).await
        {
            Some(Ok(epoch)) => epoch,
            Some(Err(error)) => {
                refuse_until(&mut queue, pending::<()>(), || error.clone()).await;
                return;
            }
            None => return,
        };
        let fenced = partition.in_epoch(epoch);
        let (replies, held) = mpsc::unbounded();
        let term = Term {
            partition: fenced.clone(),
            epoch,
            machine: new(),
            applied: None,
            replies,
        };
        let (Err(error), ()) = join(term.serve(&mut queue), answer(&fenced, held)).await else {
            return;
        };
        if led_epoch(&partition) == Some(epoch) {
            if !error.is_retriable() && logged.replace(epoch) != Some(epoch) {
                tracing::error!(partition = %partition.name(), %error, "a state machine has failed");
            }
            let node = &partition.node;
            let rest = node
                .context()
                .sleep(node.config().tick_interval() * REST_TICKS);
            if refuse_until(&mut queue, rest, || error.clone())
                .await
                .is_none()
            {
                return;
            }
        }
    }
}

fn led_epoch(partition: &Partition) -> Option<Epoch> {
    let state = partition.slot().lock();
    Some(partition.leading(&state).ok()?.1.epoch())
}

/// `None` if the last handle is dropped first.
async fn refuse_until<M, T>(
    queue: &mut Queue<M>,
    event: impl Future<Output = T>,
    reason: impl Fn() -> Error,
) -> Option<T> {
    let mut event = pin!(event);
    loop {
        match select(&mut event, queue.next()).await {
            Either::Left((outcome, _)) => return Some(outcome),
            Either::Right((job, _)) => job?.refuse(reason()),
        }
    }
}

/// The machine during one epoch.
struct Term<M> {
    partition: Partition,
    epoch: Epoch,
    machine: M,
    /// The end of the records that it has applied; `None` before it is loaded.
    applied: Option<Offset>,
    replies: UnboundedSender<Held>,
}

/// A step that is done, and waits for the log.
struct Held {
    /// `None` if it has appended nothing.
    commit: Option<Ticket<Appended>>,
    effects: Vec<Effect>,
    /// `None` for a timeout.
    reply: Option<Reply>,
}

impl<M: StateMachine> Term<M> {
    /// Returns `Ok` when the last handle is dropped.
    async fn serve(mut self, queue: &mut Queue<M>) -> Result<()> {
        let deposed = (self.partition).wait(Threshold::Office, |partition| {
            partition
                .leading(&partition.slot().lock())
                .map(|_| None::<()>)
        });
        let mut deposed = deposed.timeout(Duration::MAX);
        let (node, mut steps) = (self.partition.node.clone(), 0_u32);
        self.catch_up().await?;
        loop {
            if (self.machine.next_timeout()).is_some_and(|at| at <= node.context().now()) {
                self.time_out().await?;
            }
            let left = (self.machine.next_timeout())
                .map_or(Duration::MAX, |at| at.saturating_sub(node.context().now()));
            let timer = pin!(node.context().sleep(left));
            match select(queue.next(), select(&mut deposed, timer)).await {
                Either::Left((Some(job), _)) => self.step(job).await?,
                Either::Left((None, _)) => return Ok(()),
                Either::Right((interruption, _)) => interruption.factor_first().0?,
            }
            steps = steps.wrapping_add(1);
            if steps % STEPS_PER_TURN == 0 {
                yield_now().await;
            }
        }
    }

    /// Applies what others have written: earlier leaders, and anyone who appends beside the machine.
    /// Returns the log's end.
    async fn catch_up(&mut self) -> Result<Offset> {
        let partition = self.partition.clone();
        let bounds = partition.leading(&partition.slot().lock())?.2.bounds();
        let end = bounds.end;
        if self.applied == Some(end) {
            return Ok(end);
        }
        // An unconfirmed leader's log may be short, even if all of it is committed.
        let committed = partition.wait(Threshold::AnyStep, move |partition| {
            let state = partition.slot().lock();
            let (record, _, log) = partition.leading(&state)?;
            Ok((record.is_confirmed() && log.bounds().high_watermark >= end).then_some(()))
        });
        committed.timeout(Duration::MAX).await?;

        let (mut next, max_wait) = (self.applied.unwrap_or(bounds.start), Duration::from_secs(5));
        while next < end {
            let found = leader::fetch(&partition, next, Isolation::ReadCommitted, max_wait).await?;
            for batch in Batches::new(found.bytes) {
                for record in batch?.records() {
                    let record = record?;
                    if (next..end).contains(&record.offset()) {
                        self.apply(&record)?;
                    }
                }
            }
            next = found.end;
            yield_now().await;
        }
        self.applied = Some(end);
        Ok(end)
    }

    fn apply(&mut self, record: &Record) -> Result<()> {
        self.machine.apply(record).map_err(|reason| {
            let (offset, reason) = (record.offset(), reason.to_string());
            Cause::NotApplied { offset, reason }.into()
        })
    }

    fn context(&self, end: Offset) -> Context {
        let node = self.partition.node.context();
        let unix_millis = node.storage().unix_millis();
        Context::new(node.now(), unix_millis, self.epoch, end, node.fresh_seed())
    }

    async fn step(&mut self, job: Job<M>) -> Result<()> {
        if !job.may_run_in(self.epoch) {
            job.refuse(Cause::NotLeader { leader: None }.into());
            return Ok(());
        }
        let end = match self.catch_up().await {
            Ok(end) => end,
            Err(error) => {
                job.refuse(error.clone());
                return Err(error);
            }
        };
        let mut context = self.context(end);
        let reply = job.run(&mut self.machine, &mut context);
        let (records, effects) = context.finish();
        match self.append(records, end).await {
            Ok(commit) => self.hold(commit, effects, Some(reply)),
            Err(error) => {
                reply(Err(error));
                Ok(())
            }
        }
    }

    async fn time_out(&mut self) -> Result<()> {
        let end = self.catch_up().await?;
        let mut context = self.context(end);
        self.machine.handle_timeout(&mut context);
        let (records, effects) = context.finish();
        let commit = self.append(records, end).await?;
        self.hold(commit, effects, None)
    }

    async fn append(
        &mut self,
        records: BatchBuilder,
        end: Offset,
    ) -> Result<Option<Ticket<Appended>>> {
        if records.is_empty() {
            return Ok(None);
        }
        match self.partition.submit_at(records.build()?, Some(end)).await {
            Ok(commit) => Ok(Some(commit.timeout(Duration::MAX))),
            // Another writer has come between. The caller may try again, on the newer state.
            Err(Error::Rejected(Cause::UnexpectedEnd { .. })) => Err(Cause::Busy.into()),
            Err(error) => Err(error),
        }
    }

    fn hold(
        &mut self,
        commit: Option<Ticket<Appended>>,
        effects: Vec<Effect>,
        reply: Option<Reply>,
    ) -> Result<()> {
        let has_appended = commit.is_some();
        // The other end lasts as long as this one.
        drop(self.replies.unbounded_send(Held {
            commit,
            effects,
            reply,
        }));
        match self.applied {
            Some(end) if has_appended => self.apply_own_batch(end),
            _ => Ok(()),
        }
    }

    /// It is read back, so that the machine sees just what the next leader will.
    fn apply_own_batch(&mut self, base: Offset) -> Result<()> {
        let log = self
            .partition
            .leading(&self.partition.slot().lock())?
            .2
            .reader();
        let batch = log.read_to_end(base, 1)?;
        batch.data().try_for_each(|record| self.apply(&record?))?;
        self.applied = Some(batch.next_offset());
        Ok(())
    }
}

/// Gives each step its reply, in order, until the term has ended and none is left.
async fn answer(partition: &Partition, held: UnboundedReceiver<Held>) {
    let (mut turns, mut failure) = (held.ready_chunks(REPLIES_PER_TURN), None::<Error>);
    while let Some(turn) = turns.next().await {
        // A commit shows that this node still leads. A read needs that shown after it was made.
        let mut confirmation = None;
        for Held {
            commit,
            effects,
            reply,
        } in turn
        {
            let outcome = match (commit, &failure) {
                (Some(commit), _) => commit
                    .await
                    .map(drop)
                    .inspect_err(|it| failure = Some(it.clone())),
                (None, Some(failure)) => Err(failure.clone().into_rejected()),
                (None, None) if reply.is_none() => Ok(()),
                (None, None) => match &confirmation {
                    Some(confirmed) => Result::clone(confirmed),
                    None => confirmation
                        .insert(leader::confirm_leadership(partition).await)
                        .clone(),
                },
            };
            if outcome.is_ok() {
                effects.into_iter().for_each(|effect| effect());
            }
            reply.into_iter().for_each(|reply| reply(outcome.clone()));
        }
    }
}

async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
