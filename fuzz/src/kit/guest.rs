//! Runs a front-end's tasks within one simulated process.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::rc::Rc;
use std::time::Duration;
use std::{iter, mem};

use futures_executor::LocalPool;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use futures_util::task::LocalSpawnExt;
use strandline_replicator::{Cause, Replicator};

use super::{FrontEnd, Host, Outcome};
use crate::campaign::Violation;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const RETRIES_INTERVAL: Duration = Duration::from_millis(250);
/// With the faults over, only a late election can make a check fail.
const CHECKS_MAX: usize = 5;

type Task = LocalBoxFuture<'static, Outcome>;

/// A front-end's value for one seed, whatever its type.
#[derive(Clone)]
pub(crate) struct Application {
    nodes: usize,
    launch: Rc<dyn Fn(Host) -> Box<dyn Launched>>,
}

pub(crate) fn application<F: FrontEnd>() -> Application {
    let front_end = Rc::new(F::default());
    Application {
        nodes: F::NODES,
        launch: Rc::new(move |host| Box::new(Server::launch(front_end.clone(), host))),
    }
}

impl Application {
    pub fn nodes(&self) -> usize {
        self.nodes
    }
}

trait Launched {
    fn start(&self) -> Task;
    fn request(&self, host: Host) -> Task;
    fn check(&self, host: Host) -> Task;
}

/// Whatever is asked of it waits until it has started.
struct Server<F: FrontEnd> {
    front_end: Rc<F>,
    started: Shared<LocalBoxFuture<'static, Result<Rc<F::Server>, String>>>,
}

impl<F: FrontEnd> Server<F> {
    fn launch(front_end: Rc<F>, host: Host) -> Self {
        let own = front_end.clone();
        let start = async move {
            loop {
                match own.start(&host).await {
                    Ok(server) => return Ok(Rc::new(server)),
                    Err(error) if is_explained(&*error) => host.sleep(RETRY_PAUSE).await,
                    Err(error) => return Err(format!("it cannot start: {error}")),
                }
            }
        };
        let started = start.boxed_local().shared();
        Self { front_end, started }
    }
}

impl<F: FrontEnd> Launched for Server<F> {
    fn start(&self) -> Task {
        self.started
            .clone()
            .map(|started| Ok(started.map(drop)?))
            .boxed_local()
    }

    fn request(&self, host: Host) -> Task {
        let (front_end, started) = (self.front_end.clone(), self.started.clone());
        Box::pin(async move { front_end.request(&*started.await?, &host).await })
    }

    fn check(&self, host: Host) -> Task {
        let (front_end, started) = (self.front_end.clone(), self.started.clone());
        Box::pin(async move {
            let (server, mut tries) = (started.await?, 1..CHECKS_MAX);
            loop {
                match front_end.check(&server, &host).await {
                    Err(error) if is_explained(&*error) && tries.next().is_some() => {
                        host.sleep(RETRY_PAUSE).await;
                    }
                    // As text, so that it is not taken for the work of a fault.
                    checked => return Ok(checked.map_err(|error| error.to_string())?),
                }
            }
        })
    }
}

fn is_explained(error: &(dyn Error + 'static)) -> bool {
    let mut chain = iter::successors(Some(error), |&error| error.source());
    let ours = chain.find_map(|error| error.downcast_ref::<strandline_replicator::Error>());
    ours.is_some_and(|it| {
        !it.is_permanent() || matches!(it.cause(), Cause::Closed | Cause::UnknownPartition(_))
    })
}

/// The front-end in one run of a node. Dropping it drops all its tasks.
pub(crate) struct Guest {
    pool: LocalPool,
    server: Box<dyn Launched>,
    host: Host,
    /// The start, requests and checks that have yet to end.
    awaited: Rc<Cell<usize>>,
    failure: Rc<RefCell<Option<String>>>,
    retries_taken: u64,
    retries_due_at: Duration,
}

impl Guest {
    pub fn new(application: &Application, node: Replicator, seed: u64) -> Self {
        let host = Host::new(node, seed);
        let guest = Self {
            pool: LocalPool::new(),
            server: (application.launch)(host.clone()),
            host,
            awaited: Rc::default(),
            failure: Rc::default(),
            retries_taken: 0,
            retries_due_at: Duration::ZERO,
        };
        guest.spawn_awaited(guest.server.start());
        guest
    }

    pub fn request(&self, seed: u64) {
        let (request, host) = (
            self.server.request(self.host.with_seed(seed)),
            self.host.clone(),
        );
        self.spawn_awaited(Box::pin(async move {
            let outcome = request.await;
            host.count(if outcome.is_ok() {
                "requests_completed"
            } else {
                "requests_failed"
            });
            outcome
        }));
    }

    pub fn check(&self) {
        self.spawn_awaited(self.server.check(self.host.clone()));
    }

    pub fn is_idle(&self) -> bool {
        self.awaited.get() == 0
    }

    pub fn next_wake(&self) -> Option<Duration> {
        self.host.next_wake()
    }

    /// The notes and cases since the last call.
    pub fn take_reports(&self) -> (Vec<String>, Vec<&'static str>) {
        self.host.take_reports()
    }

    /// How often the library has gone to a leader again since this last said so. It says so at
    /// intervals, as one outage brings hundreds.
    pub fn take_retries(&mut self) -> u64 {
        let now = self.host.now();
        if now < self.retries_due_at {
            return 0;
        }
        self.retries_due_at = now + RETRIES_INTERVAL;
        let metrics = self.host.node().metrics();
        let retries = metrics.map_or(self.retries_taken, |it| it.retried_calls);
        retries - mem::replace(&mut self.retries_taken, retries)
    }

    /// Runs its tasks until all of them wait, and says if one has failed.
    pub fn run(&mut self, now: Duration) -> Option<Violation> {
        self.host.advance(now);
        loop {
            self.pool.run_until_stalled();
            let spawned = self.host.take_spawned();
            if spawned.is_empty() {
                break;
            }
            spawned.into_iter().for_each(|task| self.spawn(task));
        }
        self.failure
            .take()
            .map(|it| Violation::new("front_end_failed", it))
    }

    fn spawn_awaited(&self, task: Task) {
        let awaited = self.awaited.clone();
        awaited.set(awaited.get() + 1);
        self.spawn(
            task.inspect(move |_| awaited.set(awaited.get() - 1))
                .boxed_local(),
        );
    }

    fn spawn(&self, task: Task) {
        let (failure, host) = (self.failure.clone(), self.host.clone());
        let judged = task.map(move |outcome| match outcome {
            Err(error) if is_explained(&*error) => host.note(format_args!("fails: {error}")),
            Err(error) => _ = failure.borrow_mut().get_or_insert(error.to_string()),
            Ok(()) => {}
        });
        // It fails only once the pool is gone.
        let _ = self.pool.spawner().spawn_local(judged);
    }
}

/// A task that has yet to begin holds the host that holds it.
impl Drop for Guest {
    fn drop(&mut self) {
        self.host.take_spawned();
    }
}
