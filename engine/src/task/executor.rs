//! A queue of tasks that are ready, and the threads that run them.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use async_task::Runnable;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::supervisor::Supervisor;
use crate::error::Result;
use crate::ticket::{self, Ticket};

/// So that one very long step does not put the rest of a job off for as long again.
const PAUSE_MAX: Duration = Duration::from_millis(200);

/// Who runs an executor's tasks.
pub(crate) enum Threads {
    /// The owner does. The function wakes it from [`Executor::park`].
    Owner(Box<dyn Fn() + Send + Sync>),
    /// Up to `max` threads, which start as they are needed.
    Pool { name: &'static str, max: usize },
    /// One thread. While `is_busy` says that others need the disk, it works half of the time.
    Throttled {
        name: &'static str,
        is_busy: Box<dyn Fn() -> bool + Send + Sync>,
    },
}

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Executor(Arc<Inner>);

struct Inner {
    threads: Threads,
    supervisor: Arc<Supervisor>,
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Runnable>,
    /// The threads that wait for a task, and have not been woken for one.
    parked: usize,
    started: Vec<JoinHandle<()>>,
    is_stopped: bool,
}

impl Executor {
    pub fn new(threads: Threads, supervisor: &Arc<Supervisor>) -> Self {
        Self(Arc::new(Inner {
            threads,
            supervisor: Arc::clone(supervisor),
            state: Mutex::default(),
            has_work: Condvar::new(),
        }))
    }

    /// Starts the first thread, so that a task has one even if no other can be started.
    pub fn start(&self) -> io::Result<()> {
        self.add_thread(&mut self.0.state.lock())
    }

    /// Runs `task` to its end, whatever becomes of the ticket.
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Ticket<T> {
        let (promise, ticket) = ticket::pair();
        self.detach(async move { promise.resolve(task.await) });
        ticket
    }

    /// Runs a function that may block.
    pub fn call<T: Send + 'static>(
        &self,
        function: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Ticket<T> {
        self.spawn(async move { function() })
    }

    /// Runs a task that nobody waits for.
    pub fn detach(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.detach_boxed(Box::pin(task));
    }

    /// Not generic, as the code of a task would otherwise be compiled again for each kind.
    fn detach_boxed(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>) {
        let (running, executor) = (self.0.supervisor.enter(), self.clone());
        let counted = async move {
            task.await;
            drop(running);
        };
        let (runnable, handle) = async_task::spawn(counted, move |ready| executor.push(ready));
        handle.detach();
        runnable.schedule();
    }

    pub fn supervisor(&self) -> &Supervisor {
        &self.0.supervisor
    }

    pub fn ready_count(&self) -> usize {
        self.0.state.lock().ready.len()
    }

    /// Takes one step of the task that is `index`-th in the queue, if there is one.
    pub fn run(&self, index: usize) {
        if let Some(runnable) = self.take(index) {
            self.0.supervisor.guard(|| _ = runnable.run());
        }
    }

    /// Takes that task out of the queue instead, until it is scheduled again.
    pub fn take(&self, index: usize) -> Option<Runnable> {
        self.0.state.lock().ready.remove(index)
    }

    /// Has the owner's thread `wait`, unless a task is ready. Returns false once it has stopped.
    pub fn park(&self, wait: impl FnOnce()) -> bool {
        let mut state = self.0.state.lock();
        if state.ready.is_empty() && !state.is_stopped {
            state.parked = 1;
            MutexGuard::unlocked(&mut state, wait);
            state.parked = 0;
        }
        !state.is_stopped
    }

    /// Ends its threads, and drops any task that is or becomes ready.
    pub fn stop(&self) {
        let mut state = self.0.state.lock();
        state.is_stopped = true;
        let (_dropped, started) = (mem::take(&mut state.ready), mem::take(&mut state.started));
        drop(state);
        self.0.has_work.notify_all();
        if let Threads::Owner(unpark) = &self.0.threads {
            unpark();
        }
        // The supervisor has heard of any panic.
        started.into_iter().for_each(|thread| drop(thread.join()));
    }

    fn push(&self, runnable: Runnable) {
        let mut state = self.0.state.lock();
        if state.is_stopped {
            return drop(state);
        }
        state.ready.push_back(runnable);
        if state.parked == 0 {
            // The threads that there are will get to it.
            let _ = self.add_thread(&mut state);
            return;
        }
        state.parked -= 1;
        drop(state);
        match &self.0.threads {
            Threads::Owner(unpark) => unpark(),
            _ => _ = self.0.has_work.notify_one(),
        }
    }

    fn add_thread(&self, state: &mut State) -> io::Result<()> {
        let (name, max) = match self.0.threads {
            Threads::Owner(_) => return Ok(()),
            Threads::Pool { name, max } => (name, max),
            Threads::Throttled { name, .. } => (name, 1),
        };
        if state.started.len() < max {
            let (builder, executor) = (thread::Builder::new().name(name.into()), self.clone());
            state.started.push(builder.spawn(move || executor.work())?);
        }
        Ok(())
    }

    fn work(&self) {
        while let Some(runnable) = self.next() {
            let began = Instant::now();
            self.0.supervisor.guard(|| _ = runnable.run());
            if let Threads::Throttled { is_busy, .. } = &self.0.threads
                && is_busy()
            {
                thread::sleep(began.elapsed().min(PAUSE_MAX));
            }
        }
    }

    fn next(&self) -> Option<Runnable> {
        let mut state = self.0.state.lock();
        while state.ready.is_empty() && !state.is_stopped {
            state.parked += 1;
            self.0.has_work.wait(&mut state);
        }
        state.ready.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use super::*;

    fn pool(max: usize, supervisor: &Arc<Supervisor>) -> Executor {
        Executor::new(Threads::Pool { name: "test", max }, supervisor)
    }

    #[test]
    fn a_pool_grows_until_its_blocked_tasks_can_all_run() {
        let (executor, all) = (pool(5, &Supervisor::new(|| ())), Arc::new(Barrier::new(5)));
        let meet = |_| {
            let all = Arc::clone(&all);
            executor.call(move || Ok(all.wait().is_leader()))
        };
        let tickets: Vec<_> = (0..5).map(meet).collect();
        let answers = tickets.into_iter().map(|it| it.blocking().unwrap());
        assert_eq!(answers.filter(|&is_leader| is_leader).count(), 1);
        executor.stop();
    }

    #[test]
    fn a_panic_is_reported_and_ends_only_its_task() {
        static HAS_PANICKED: AtomicBool = AtomicBool::new(false);
        let supervisor = Supervisor::new(|| HAS_PANICKED.store(true, SeqCst));
        let executor = pool(1, &supervisor);
        assert!(executor.call::<()>(|| panic!("a task")).blocking().is_err());
        assert_eq!(executor.call(|| Ok(7)).blocking().unwrap(), 7);
        assert!(HAS_PANICKED.load(SeqCst));
        supervisor.wait_until_idle();
        executor.stop();
        assert!(executor.call(|| Ok(())).blocking().is_err());
    }
}
