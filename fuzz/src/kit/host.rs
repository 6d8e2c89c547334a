//! What a front-end has in place of a runtime.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_channel::oneshot;
use futures_util::future::LocalBoxFuture;
use strandline_replicator::Replicator;

use super::Outcome;

/// One run of a simulated node, as one task sees it. Cheap to clone.
#[derive(Clone)]
pub struct Host {
    shared: Rc<Shared>,
    /// Each request has its own, so dropping one from a history leaves the others as they were.
    random: Rc<RefCell<Rng>>,
}

/// What the tasks of one run have asked for, until the simulation takes it.
struct Shared {
    node: Replicator,
    now: Cell<Duration>,
    /// Dropping a sender wakes its sleeper.
    sleepers: RefCell<BTreeMap<Duration, Vec<oneshot::Sender<()>>>>,
    spawned: RefCell<Vec<LocalBoxFuture<'static, Outcome>>>,
    notes: RefCell<Vec<String>>,
    cases: RefCell<Vec<&'static str>>,
}

impl Host {
    /// The node.
    pub fn node(&self) -> &Replicator {
        &self.shared.node
    }

    /// A number from 0 up to but not including `bound`, which the seed decides.
    ///
    /// # Panics
    /// If `bound` is 0.
    pub fn random(&self, bound: u64) -> u64 {
        self.random.borrow_mut().u64(..bound)
    }

    /// The simulated time since the history began. It is the same on every node.
    pub fn now(&self) -> Duration {
        self.shared.now.get()
    }

    /// Resolves after `span` of simulated time.
    pub async fn sleep(&self, span: Duration) {
        let (sender, woken) = oneshot::channel();
        let at = self.now().saturating_add(span);
        self.shared
            .sleepers
            .borrow_mut()
            .entry(at)
            .or_default()
            .push(sender);
        let _ = woken.await;
    }

    /// Runs `task` until it ends or the node dies.
    pub fn spawn(&self, task: impl Future<Output = Outcome> + 'static) {
        self.shared.spawned.borrow_mut().push(Box::pin(task));
    }

    /// Adds a line to the history that a failure shows.
    pub fn note(&self, line: impl fmt::Display) {
        self.shared.notes.borrow_mut().push(line.to_string());
    }

    /// Counts a situation in the run's [summary](crate::campaign::Summary::cases), so that a test
    /// can tell that it has met it.
    pub fn count(&self, case: &'static str) {
        self.shared.cases.borrow_mut().push(case);
    }
}

/// The simulation's side.
impl Host {
    pub(super) fn new(node: Replicator, seed: u64) -> Self {
        let shared = Shared {
            node,
            now: Cell::default(),
            sleepers: RefCell::default(),
            spawned: RefCell::default(),
            notes: RefCell::default(),
            cases: RefCell::default(),
        };
        Self {
            shared: Rc::new(shared),
            random: Rc::new(RefCell::new(Rng::with_seed(seed))),
        }
    }

    pub(super) fn with_seed(&self, seed: u64) -> Self {
        Self {
            shared: self.shared.clone(),
            random: Rc::new(RefCell::new(Rng::with_seed(seed))),
        }
    }

    pub(super) fn advance(&self, now: Duration) {
        self.shared.now.set(now);
        self.shared.sleepers.borrow_mut().retain(|&at, _| at > now);
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        self.shared.sleepers.borrow().keys().next().copied()
    }

    pub(super) fn take_spawned(&self) -> Vec<LocalBoxFuture<'static, Outcome>> {
        self.shared.spawned.take()
    }

    pub(super) fn take_reports(&self) -> (Vec<String>, Vec<&'static str>) {
        (self.shared.notes.take(), self.shared.cases.take())
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Host(node {})", self.node().id())
    }
}
