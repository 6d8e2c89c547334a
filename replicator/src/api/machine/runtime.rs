//! Runs a state machine whenever this node leads its partition.
//!
//! A step's records are applied as soon as the log has taken them, so the next step need not wait
//! for a commit. Nobody learns of that state too soon, since replies are given in order and each
//! only once the log is committed up to its step. If the lead is lost, the state is dropped.

use std::future::pending;
use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use futures_channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures_util::StreamExt;
use futures_util::future::{Either, join, select};
use strandline_engine::{Appended, Epoch, Isolation, Offset, Record, Records, yield_now};

use super::StateMachine;
use super::context::{Context, Effect};
use super::job::{Confirmation, Job, Reply};
use super::replies::{Held, answer};
use crate::api::condition::Condition;
use crate::api::fetch::Fetch;
use crate::api::partition::Partition;
use crate::error::{Cause, Error, Result};
use crate::node::{Threshold, Ticket};
use crate::wire::ProducerEpoch;

const READ_BYTES: usize = 1 << 20;
/// How many steps run before the node's other tasks get a turn.
const STEPS_PER_TURN: u32 = 64;
/// So that a machine that always has a timeout due still answers.
const TIMEOUTS_PER_STEP: u32 = 16;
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
        let elected = partition.wait(Threshold::Leadership, |it| it.role().map(|_| led_epoch(it)));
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
            let name = partition.name();
            match error.is_retriable() {
                true => tracing::info!(partition = %name, %error, "loading a state machine again"),
                false if logged.replace(epoch) != Some(epoch) => {
                    tracing::error!(partition = %name, %error, "a state machine has failed");
                }
                false => {}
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

impl<M: StateMachine> Term<M> {
    /// Returns `Ok` when the last handle is dropped.
    async fn serve(mut self, queue: &mut Queue<M>) -> Result<()> {
        let deposed = (self.partition).wait(Threshold::Leadership, |partition| {
            partition
                .leading(&partition.slot().lock())
                .map(|_| None::<()>)
        });
        let mut deposed = deposed.timeout(Duration::MAX);
        let (node, mut steps) = (self.partition.node.clone(), 0_u32);
        self.catch_up().await?;
        loop {
            let left = (self.machine.next_timeout())
                .map_or(Duration::MAX, |at| at.saturating_sub(node.context().now()));
            let timer = pin!(node.context().sleep(left));
            let job = match select(queue.next(), select(&mut deposed, timer)).await {
                Either::Left((None, _)) => return Ok(()),
                Either::Left((job, _)) => job,
                Either::Right((interruption, _)) => interruption.factor_first().0.map(|()| None)?,
            };
            // A command should not see what has expired, however late the timer is.
            match (self.time_out_due().await, job) {
                (Ok(()), Some(job)) => self.step(job).await?,
                (Ok(()), None) => {}
                (Err(error), job) => {
                    job.into_iter().for_each(|job| job.refuse(error.clone()));
                    return Err(error);
                }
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
        // A marker's outcome was certain before it was appended, so its commit is not waited for.
        if M::SEES_TRANSACTIONS && self.applied.is_some() {
            return self.apply_uncommitted();
        }
        // An unconfirmed leader's log may be short, even if all of it is committed.
        let committed = partition.wait(Threshold::AnyStep, move |partition| {
            let state = partition.slot().lock();
            let (record, _, log) = partition.leading(&state)?;
            Ok((record.is_confirmed() && log.bounds().high_watermark >= end).then_some(()))
        });
        committed.timeout(Duration::MAX).await?;

        let isolation = match M::SEES_TRANSACTIONS {
            true => Isolation::ReadUncommitted,
            false => Isolation::ReadCommitted,
        };
        let mut next = self.applied.unwrap_or(bounds.start);
        while next < end {
            let fetch = Fetch::new().partition(&partition, next, READ_BYTES);
            let fetch = fetch.isolation(isolation).max_wait(Duration::from_secs(5));
            let found = fetch
                .start(&partition.node)
                .await?
                .pop()
                .ok_or(Cause::Closed)??;
            self.apply_all(&found, next..end)?;
            next = found.next_offset();
            yield_now().await;
        }
        self.applied = Some(end);
        Ok(end)
    }

    /// A step's records are read back, so that the machine sees just what the next leader will.
    /// Returns how far it has applied.
    fn apply_uncommitted(&mut self) -> Result<Offset> {
        let log = self
            .partition
            .leading(&self.partition.slot().lock())?
            .2
            .reader();
        let (mut next, end) = (self.applied.unwrap_or_default(), log.bounds().end);
        while next < end {
            let batch = log.read_to_end(next, 1)?;
            self.apply_all(&batch, next..end)?;
            next = batch.next_offset();
            // What follows is another writer's, and may be of a transaction that will be aborted.
            if !M::SEES_TRANSACTIONS {
                break;
            }
        }
        self.applied = Some(next);
        Ok(next)
    }

    fn apply_all(&mut self, found: &Records, offsets: Range<Offset>) -> Result<()> {
        if !M::SEES_TRANSACTIONS {
            return found.data().try_for_each(|record| match record? {
                record if offsets.contains(&record.offset()) => self.apply(&record),
                _ => Ok(()),
            });
        }
        for batch in found.batches() {
            let batch = batch?;
            let header = batch.header();
            if !offsets.contains(&header.base_offset()) {
                continue;
            }
            match (
                header.producer_id().filter(|_| header.is_transactional()),
                batch.marker(),
            ) {
                (Some(id), Some(marker)) => self.machine.end_transaction(id, marker.is_commit()),
                _ if header.is_control() => {}
                (Some(id), None) => {
                    for record in batch.records() {
                        self.machine.apply_pending(id, &record?);
                    }
                }
                (None, _) => batch
                    .records()
                    .try_for_each(|record| self.apply(&record?))?,
            }
        }
        Ok(())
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
        let (mut context, confirmation) = (self.context(end), job.confirmation());
        let reply = job.run(&mut self.machine, &mut context);
        let must_reload = context.reloads_if_refused();
        match self.append(context, end).await {
            Ok((commit, effects)) => self.hold(commit, effects, Some((reply, confirmation))),
            Err(error) => {
                reply(Err(error.clone()));
                if must_reload { Err(error) } else { Ok(()) }
            }
        }
    }

    async fn time_out_due(&mut self) -> Result<()> {
        let now = self.partition.node.context().now();
        for _ in 0..TIMEOUTS_PER_STEP {
            if self.machine.next_timeout().is_none_or(|at| at > now) {
                break;
            }
            let end = self.catch_up().await?;
            let mut context = self.context(end);
            self.machine.handle_timeout(&mut context);
            let (commit, effects) = self.append(context, end).await?;
            self.hold(commit, effects, None)?;
            yield_now().await;
        }
        Ok(())
    }

    async fn append(
        &mut self,
        context: Context,
        end: Offset,
    ) -> Result<(Option<Ticket<Appended>>, Vec<Effect>)> {
        let transaction = context.transaction();
        let (mut records, effects) = context.finish();
        if records.is_empty() {
            return Ok((None, effects));
        }
        let condition = match transaction {
            None if M::SEES_TRANSACTIONS => Condition::None,
            None => Condition::EndsAt(end),
            Some((producer, guard)) if M::SEES_TRANSACTIONS => {
                let sequence = self.next_sequence(producer)?;
                records = records
                    .producer(producer.id, producer.epoch, sequence)
                    .transactional(true);
                Condition::InTransaction(guard)
            }
            Some(_) => return Err(Error::invalid("the machine", "does not see transactions")),
        };
        match self.partition.submit_if(records.build()?, condition).await {
            Ok(commit) => Ok((Some(commit.timeout(Duration::MAX)), effects)),
            // Another writer has come between. The caller may try again, on the newer state.
            Err(Error::Rejected(Cause::UnexpectedEnd { .. })) => Err(Cause::Busy.into()),
            Err(error) => Err(error),
        }
    }

    /// Only the machine writes for `producer` here, so the log's last batch says what comes next.
    fn next_sequence(&self, producer: ProducerEpoch) -> Result<i32> {
        let known =
            (self.partition.leading(&self.partition.slot().lock())?.2).producer(producer.id);
        let last = known.and_then(|it| it.last_sequence.filter(|_| it.epoch == producer.epoch));
        Ok(last.map_or(0, |last| last.wrapping_add(1) & i32::MAX))
    }

    fn hold(
        &mut self,
        commit: Option<Ticket<Appended>>,
        effects: Vec<Effect>,
        reply: Option<(Reply, Confirmation)>,
    ) -> Result<()> {
        let has_appended = commit.is_some();
        // The other end lasts as long as this one.
        drop(
            self.replies
                .unbounded_send(Held::new(commit, effects, reply)),
        );
        if has_appended {
            self.apply_uncommitted()?;
        }
        Ok(())
    }
}
