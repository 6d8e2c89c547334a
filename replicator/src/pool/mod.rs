//! The threads that run a node in production. Their number is fixed, whatever the partitions.

mod dispatch;
mod lease;
mod mailbox;
mod start;
mod swap_queue;
mod tasks;
mod watch;
mod worker;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use async_task::Runnable;
use crossbeam_channel::{Receiver, Sender};
use strandline_engine::Engine;

use self::dispatch::Dispatch;
pub use self::start::lapse_timeout;
use self::tasks::BackgroundTasks;
use self::watch::StoreWatcher;
use self::worker::{LISTENER, Worker};
use crate::error::{Error, Result};
use crate::node::{Config, Node};
use crate::protocol::NodeId;
use crate::store::{MetadataStore, Registration};
use crate::transport::{Listener, Refusals, Security};

pub struct PoolConfig {
    pub store: Arc<dyn MetadataStore>,
    pub listen: SocketAddr,
    pub security: Security,
    pub reader_threads: usize,
}

/// Dropping it stops the node as a crash would.
pub struct Pool {
    node: Arc<Node>,
    dispatch: Arc<Dispatch>,
    stop: Option<Sender<()>>,
    threads: Vec<JoinHandle<()>>,
    lease: Option<JoinHandle<Box<dyn Registration>>>,
    /// Kept until the node is closed, so that no waker finds it gone and drops a task under a lock.
    polls: Receiver<Runnable>,
}

impl Pool {
    pub fn start(
        id: NodeId,
        engine: Engine,
        mut config: Config,
        pool: PoolConfig,
    ) -> Result<(Arc<Node>, Self)> {
        let PoolConfig {
            store,
            listen,
            security,
            reader_threads,
        } = pool;
        let cannot_listen = || Error::io(format!("listen for peers on {listen}"));
        let (dispatch, inboxes) = Dispatch::new(config.shards).map_err(cannot_listen())?;
        let mut listener = Listener::bind(listen).map_err(cannot_listen())?;
        listener
            .register(inboxes.workers[0].0.registry(), LISTENER)
            .map_err(cannot_listen())?;
        if config.address.is_empty() {
            config.address = listener.address().map_err(cannot_listen())?.to_string();
        }
        // Not an error: while authorities are being replaced, peers may trust what this node does not.
        if let Err(reason) = security.check_identity(&config.address) {
            tracing::warn!(node = %id, %reason, "peers may refuse this node's own certificate");
        }

        config.location = start::location(engine.dir());
        let admission = start::admit(id, &engine, &config, &*store)?;
        let mut swap = |swap| start::swap(&*store, swap);
        let node = Node::enrol(
            id,
            engine,
            config,
            admission,
            dispatch.clone(),
            entropy(),
            &mut swap,
        )?;
        let (stop_sender, stop) = crossbeam_channel::bounded(0);
        let tasks = BackgroundTasks {
            node: node.clone(),
            dispatch: dispatch.clone(),
            store: store.clone(),
            stop,
        };
        let mut pool = Self {
            node,
            dispatch,
            stop: Some(stop_sender),
            threads: Vec::new(),
            lease: None,
            polls: inboxes.polls,
        };

        // Registered first, so that the listing shows this run, and no earlier one's claim stands.
        let registration = tasks.register()?;
        if let Err(error) = pool.node.membership().confirm(&mut swap) {
            // If this fails too, it lapses.
            drop(registration.revoke());
            return Err(error);
        }
        pool.lease = Some(spawn_task("lease", &tasks, move |tasks| {
            tasks.renew(registration)
        })?);
        let watcher = StoreWatcher::start(tasks.clone())?;

        let mut listener = Some(listener);
        let (security, refusals) = (Arc::new(security), Arc::new(Refusals::default()));
        for (shard, (poll, jobs)) in inboxes.workers.into_iter().enumerate() {
            let (node, dispatch) = (pool.node.clone(), pool.dispatch.clone());
            let worker = Worker {
                shard,
                node,
                dispatch,
                security: security.clone(),
                refusals: refusals.clone(),
                poll,
                jobs,
                listener: listener.take(),
                receivers: BTreeMap::new(),
            };
            pool.threads.push(spawn("peer", &tasks, || worker.run())?);
        }
        pool.threads.push(spawn("watch", &tasks, || watcher.run())?);
        pool.threads.push(spawn_task("swap", &tasks, move |tasks| {
            tasks.swap(&inboxes.swaps)
        })?);
        pool.threads.push(spawn_task("get", &tasks, move |tasks| {
            tasks.get(&inboxes.gets)
        })?);
        pool.threads
            .push(spawn_task("alarm", &tasks, |tasks| tasks.check_alarm())?);
        pool.threads.push(spawn_task("dial", &tasks, move |tasks| {
            tasks.dial(&inboxes.dials)
        })?);
        for _ in 0..pool.node.config().shards {
            let ready = pool.polls.clone();
            pool.threads
                .push(spawn_task("task", &tasks, move |tasks| tasks.poll(&ready))?);
        }
        for _ in 0..reader_threads {
            let jobs = inboxes.reads.clone();
            let reader = spawn_task("read", &tasks, move |tasks| tasks.read(&jobs))?;
            pool.threads.push(reader);
        }
        Ok((pool.node.clone(), pool))
    }

    /// Stops, and revokes the registration so that nobody waits for it to lapse.
    pub fn leave(mut self) -> Result<()> {
        self.halt();
        match self.lease.take().map(JoinHandle::join) {
            Some(Ok(registration)) => Ok(registration.revoke()?),
            _ => Ok(()),
        }
    }

    fn halt(&mut self) {
        self.stop = None;
        self.dispatch.stop_workers();
        self.node.close();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.halt();
        // Joined, so that the engine and the store can be opened again as soon as this returns.
        // A caller's waker can drop the node on one of its own threads, which cannot join itself.
        let others = self
            .threads
            .drain(..)
            .filter(|other| other.thread().id() != thread::current().id());
        others.for_each(|thread| drop(thread.join()));
        drop(self.lease.take().map(JoinHandle::join));
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    tasks: &BackgroundTasks,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let tasks = tasks.clone();
    let guarded = move || tasks.guard(run);
    let thread = thread::Builder::new().name(format!("strand-{name}"));
    thread.spawn(guarded).map_err(Error::io("start a thread"))
}

fn spawn_task<T: Send + 'static>(
    name: &str,
    tasks: &BackgroundTasks,
    run: impl FnOnce(BackgroundTasks) -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let own = tasks.clone();
    spawn(name, tasks, || run(own))
}

/// From the operating system, by way of the standard library's hash keys.
fn entropy() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(())
}
