//! The work that logs leave for the committer and for upkeep.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::bell::Bell;
use super::core::LogCore;
use super::gate::NextGate;
use super::orders::Orders;
use crate::config::LogConfig;
use crate::error::{Error, Result};
use crate::ids::{Offset, PartitionName};
use crate::state::{LogRecord, Loss};
use crate::ticket::Promise;

/// Room for several requests to each log of a full engine.
const REQUESTS_MAX: usize = 1 << 20;

/// A change to a log that has to be recorded in the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edit {
    Flush,
    /// Tries for the space of an append of this size. Recording it then tries a sync.
    Probe(usize),
    TruncateTo(Offset),
    ResetTo(Offset),
    DeleteBefore(Offset),
    /// Deletes the segments that have had their time.
    Retain,
    Roll,
    Reconfigure(LogConfig),
    /// Records the progress that the compactor has left with the log.
    Compacted,
    NoteLoss(Loss),
    ClearLoss,
    Salvage,
    Delete,
}

impl Edit {
    /// Whether appends must wait from the moment that it is asked for.
    pub fn excludes_appends(self) -> bool {
        matches!(
            self,
            Self::TruncateTo(_) | Self::ResetTo(_) | Self::Salvage | Self::Delete
        )
    }
}

type CreateReply = Box<dyn FnOnce(Result<Arc<LogCore>>) + Send>;

pub(crate) enum Request {
    Create {
        record: Box<LogRecord>,
        reply: CreateReply,
    },
    Edit {
        log: Arc<LogCore>,
        edit: Edit,
        reply: Promise<()>,
    },
    /// Records the directory's owner and memo, as they are by then.
    RecordOwnership { reply: Promise<()> },
}

impl Request {
    fn is_about_the_log_of(&self, other: &Self) -> bool {
        self.name().is_some() && self.name() == other.name()
    }

    fn name(&self) -> Option<&PartitionName> {
        match self {
            Self::Create { record, .. } => Some(&record.name),
            Self::Edit { log, .. } => Some(&log.name),
            Self::RecordOwnership { .. } => None,
        }
    }
}

/// A log is in each queue at most once, and never in both `journal` and `direct`.
#[derive(Default)]
pub(crate) struct Agenda {
    /// Logs with appends for the next round.
    pub journal: Mutex<VecDeque<Arc<LogCore>>>,
    pub next_gate: NextGate,
    /// Logs whose appends are to be synced in their segments.
    pub direct: Mutex<VecDeque<Arc<LogCore>>>,
    /// Logs that changed since a checkpoint last took them.
    pub changed: Mutex<Vec<Arc<LogCore>>>,
    pub compactions: Orders,
    requests: Mutex<Requests>,
    pub committer: Bell,
    pub upkeep: Bell,
    pub scrubber: Bell,
}

#[derive(Default)]
struct Requests {
    queue: VecDeque<Request>,
    /// Those who have asked for a pass of maintenance that has not begun.
    maintenance: Vec<Promise<()>>,
    refusal: Option<Error>,
}

impl Agenda {
    /// Queues a request, or hands it back with the reason.
    pub fn request(&self, request: Request) -> Option<(Request, Error)> {
        let mut requests = self.requests.lock();
        let full = (requests.queue.len() >= REQUESTS_MAX).then_some(Error::Busy);
        if let Some(error) = requests.refusal.clone().or(full) {
            return Some((request, error));
        }
        requests.queue.push_back(request);
        self.upkeep.ring();
        None
    }

    /// Asks for a pass of maintenance, or refuses at once.
    pub fn request_maintenance(&self, reply: Promise<()>) {
        let mut requests = self.requests.lock();
        let full = (requests.maintenance.len() >= REQUESTS_MAX).then_some(Error::Busy);
        if let Some(error) = requests.refusal.clone().or(full) {
            drop(requests);
            return reply.resolve(Err(error));
        }
        requests.maintenance.push(reply);
        self.upkeep.ring();
    }

    pub fn take_maintenance_waiters(&self) -> Vec<Promise<()>> {
        std::mem::take(&mut self.requests.lock().maintenance)
    }

    /// Takes the oldest requests, at most one for each name.
    pub fn take_requests(&self, limit: usize) -> Vec<Request> {
        let (mut requests, mut taken) = (self.requests.lock(), Vec::<Request>::new());
        while taken.len() < limit
            && let Some(next) = requests
                .queue
                .pop_front_if(|next| !taken.iter().any(|other| other.is_about_the_log_of(next)))
        {
            taken.push(next);
        }
        taken
    }

    /// Puts a request first, so that it stays ahead of later ones for the same log.
    pub fn put_back(&self, request: Request) {
        self.requests.lock().queue.push_front(request);
    }

    pub fn refuse_new_requests(&self, reason: Error) {
        self.requests.lock().refusal.get_or_insert(reason);
    }

    /// Empties every queue, and returns the requests that were in them.
    pub fn clear(&self) -> VecDeque<Request> {
        self.journal.lock().clear();
        self.next_gate.take();
        self.direct.lock().clear();
        self.changed.lock().clear();
        std::mem::take(&mut self.requests.lock().queue)
    }
}
