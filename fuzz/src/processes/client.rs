//! The load: writers that each keep one write under way, and look for the leader as a producer does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::ledger::Ledger;
use super::message::{NODES, Outcome, Request};

/// A writer then tries the next node. The answer still counts if it comes.
const WAIT_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Pace {
    /// From an acknowledgement to the writer's next write.
    pub interval: Duration,
    /// From any other outcome to the next.
    pub backoff: Duration,
}

pub struct Client {
    pub ledger: Ledger,
    /// `None` while the load is paused.
    pub pace: Option<Pace>,
    writers: Vec<Writer>,
    /// Each writer, by when it next writes.
    schedule: BTreeSet<(Instant, usize)>,
    unanswered: BTreeMap<u64, Sent>,
    stopwatch: Stopwatch,
}

struct Writer {
    partition: u32,
    node: u32,
    awaits: Option<u64>,
    due: Instant,
}

struct Sent {
    writer: usize,
    node: u32,
    at: Instant,
}

/// What has been seen since [`Client::start_stopwatch`].
pub struct Stopwatch {
    started: Instant,
    /// The partitions that have acknowledged no write sent since.
    waiting: BTreeSet<u32>,
    last_acknowledged: Instant,
    /// How long it took until every partition had.
    pub resumed_after: Option<Duration>,
    /// The longest time with no acknowledgement from any partition.
    pub longest_gap: Duration,
    /// Writes that a node answered with an unknown outcome.
    pub failed_writes: u64,
}

impl Stopwatch {
    fn new(writers: &[Writer]) -> Self {
        let now = Instant::now();
        Self {
            started: now,
            waiting: writers.iter().map(|writer| writer.partition).collect(),
            last_acknowledged: now,
            resumed_after: None,
            longest_gap: Duration::ZERO,
            failed_writes: 0,
        }
    }

    fn note_acknowledged(&mut self, partition: u32, sent_at: Instant, now: Instant) {
        self.longest_gap = self.longest_gap.max(now - self.last_acknowledged);
        self.last_acknowledged = now;
        if sent_at >= self.started && self.waiting.remove(&partition) && self.waiting.is_empty() {
            self.resumed_after = Some(now - self.started);
        }
    }
}

impl Client {
    pub fn new(partitions: u32, writers_per_partition: usize) -> Self {
        let now = Instant::now();
        let writer = |partition| Writer {
            partition,
            node: NODES[0],
            awaits: None,
            due: now,
        };
        let all = (0..writers_per_partition).flat_map(|_| 0..partitions);
        let writers: Vec<_> = all.map(writer).collect();
        Self {
            ledger: Ledger::default(),
            pace: None,
            schedule: (0..writers.len()).map(|writer| (now, writer)).collect(),
            unanswered: BTreeMap::new(),
            stopwatch: Stopwatch::new(&writers),
            writers,
        }
    }

    pub fn start_stopwatch(&mut self) {
        self.stopwatch = Stopwatch::new(&self.writers);
    }

    pub fn stopwatch(&self) -> &Stopwatch {
        &self.stopwatch
    }

    pub fn is_idle(&self) -> bool {
        self.unanswered.is_empty()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.pace.and(self.schedule.first()).map(|&(due, _)| due)
    }

    /// The next write that is due, and the node to send it to.
    pub fn poll_write(&mut self, is_up: impl Fn(u32) -> bool) -> Option<(u32, Request)> {
        let now = Instant::now();
        self.next_due().filter(|&due| due <= now)?;
        let &(_, index) = self.schedule.first()?;
        self.reschedule(index, now + WAIT_LIMIT);

        let writer = &mut self.writers[index];
        if writer.awaits.take().is_some() {
            writer.node = next_node(writer.node);
        }
        let ring = std::iter::successors(Some(writer.node), |&node| Some(next_node(node)));
        writer.node = ring.take(NODES.len()).find(|&node| is_up(node))?;

        let (node, partition) = (writer.node, writer.partition);
        let id = self.ledger.begin(partition);
        writer.awaits = Some(id);
        let sent = Sent {
            writer: index,
            node,
            at: now,
        };
        self.unanswered.insert(id, sent);
        Some((node, Request::Write { id, partition }))
    }

    pub fn handle_outcome(&mut self, id: u64, outcome: Outcome) {
        self.stopwatch.failed_writes += u64::from(outcome == Outcome::Unknown);
        self.settle(id, outcome);
    }

    /// Nobody will say what became of the writes that `node` has not answered.
    pub fn handle_ended(&mut self, node: u32) {
        let orphans = self.unanswered.iter().filter(|(_, sent)| sent.node == node);
        for id in orphans.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.settle(id, Outcome::Unknown);
        }
    }

    fn settle(&mut self, id: u64, outcome: Outcome) {
        let Some(sent) = self.unanswered.remove(&id) else {
            return;
        };
        self.ledger.settle(id, outcome);
        let (writer, now) = (&mut self.writers[sent.writer], Instant::now());
        let is_acknowledged = matches!(outcome, Outcome::Acknowledged { .. });
        if is_acknowledged {
            (self.stopwatch).note_acknowledged(writer.partition, sent.at, now);
        }
        if writer.awaits.take_if(|awaited| *awaited == id).is_none() {
            return;
        }
        writer.node = match outcome {
            Outcome::Acknowledged { .. } => sent.node,
            Outcome::Refused { leader: Some(node) } => node,
            Outcome::Refused { leader: None } | Outcome::Unknown => next_node(sent.node),
        };
        let rest = self.pace.map(|pace| match is_acknowledged {
            true => pace.interval,
            false => pace.backoff,
        });
        self.reschedule(sent.writer, now + rest.unwrap_or_default());
    }

    fn reschedule(&mut self, index: usize, due: Instant) {
        let before = std::mem::replace(&mut self.writers[index].due, due);
        self.schedule.remove(&(before, index));
        self.schedule.insert((due, index));
    }
}

fn next_node(node: u32) -> u32 {
    let later = NODES.into_iter().find(|&other| other > node);
    later.unwrap_or(NODES[0])
}
