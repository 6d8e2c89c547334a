//! Starts the nodes, serves until a signal or a failure, and stops them.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, anyhow};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use sd_notify::NotifyState;
use strandline_engine::Engine;
use strandline_replicator::store::MetadataStore;
use strandline_replicator::{Replicator, Unhealthy, check_upgrade};
use tokio::net::TcpListener;
use tokio::runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::monitor::{Monitor, Watched};
use super::plan::{NodePlan, Plan, StorePlan};
use super::waits;
use crate::broker::Broker;
use crate::cluster::share_defaults;
use crate::connection::{Acceptor, Listener};
use crate::data_dir::open_store;
use crate::settings::Settings;
use crate::stderr::say;
use crate::supervisor::Supervisor;

const HEALTH_INTERVAL: Duration = Duration::from_millis(250);
/// How long a stop after a failure may take, beyond the lag limit that the hand-over gets.
const STOP_MARGIN: Duration = Duration::from_secs(10);

pub fn run(plan: Plan, settings: &Arc<Settings>) -> anyhow::Result<()> {
    let Plan {
        store,
        mut nodes,
        metrics_listen,
        security,
    } = plan;
    let mut workers = runtime::Builder::new_multi_thread();
    if let Some(threads) = settings.client_threads {
        workers.worker_threads(threads);
    }
    let workers = workers.enable_all().build();
    let workers = workers.context("cannot start the threads that serve clients")?;
    // Signals, probes and the listeners have a thread that never waits for a disk.
    let mut control = runtime::Builder::new_multi_thread();
    let control = control
        .worker_threads(1)
        .thread_name("control")
        .enable_all()
        .build();
    let control = control.context("cannot start the thread that accepts clients")?;
    let (_entered, supervisor) = (control.enter(), Supervisor::default());
    // From here on a signal waits for the start to finish, and is then obeyed.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // A limit on the size of files should fail the write, with a message, and not kill us.
    let _ignored = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;

    super::heap::trim_now_and_then().context("cannot start a thread")?;

    // However many clients come, the logs must keep their part of the descriptors.
    let descriptors = raise_descriptor_limit() / nodes.len();
    let connections_max = settings.max_connections.min(descriptors / 2);
    let open_files = (descriptors / 8).clamp(1, 8192);

    let sockets: Vec<_> = (nodes.iter_mut().map(NodePlan::bind)).collect::<Result<_, _>>()?;
    let (sources, certificates) = (security.sources, security.certificates);
    if sources.files().next().is_some() {
        let certificates = certificates.clone();
        supervisor.spawn_thread("certificates", move || sources.keep_current(&certificates))?;
    }
    let monitor = Arc::new(Monitor::new(certificates.expiries.clone()));
    if let Some(address) = metrics_listen {
        let address = monitor.listen(address, certificates.metrics.clone(), &supervisor)?;
        say(format_args!("metrics on {address}"));
    }
    let is_whole_cluster = matches!(store, StorePlan::Embedded(_));
    let store: Arc<dyn MetadataStore> = match store {
        StorePlan::Embedded(dir) => Arc::new(open_store(&dir)?),
        StorePlan::Etcd(store) => Arc::new(store),
    };
    check_upgrade(&*store, settings.broker_session_timeout)?;
    if is_whole_cluster {
        share_defaults(settings, &*store)?;
    }
    let engines = each(&nodes, |_, node| node.open(settings, open_files))?;
    let close = || each(&nodes, |index, _| Ok(engines[index].close()?)).map(drop);
    let brokers = each(&nodes, |index, node| {
        let _entered = workers.enter();
        node.join(
            &engines[index],
            &store,
            certificates.peers.as_ref(),
            settings,
        )
        .map(Arc::new)
    });
    let brokers = brokers.inspect_err(|_| drop(close()))?;

    let (stop, stopped) = watch::channel(());
    let mut listeners = JoinSet::new();
    control.block_on(acquainted(&brokers));
    for ((node, broker), sockets) in nodes.iter().zip(&brokers).zip(sockets) {
        let mut all = Vec::new();
        for ((own, tls), sockets) in node
            .listeners
            .iter()
            .zip(&certificates.listeners)
            .zip(sockets)
        {
            let listener = Listener::new(own.settings.clone(), tls.clone(), settings);
            for socket in sockets {
                all.push((TcpListener::from_std(socket)?, listener.clone()));
            }
        }
        let acceptor = Acceptor::new(broker.clone(), connections_max, workers.handle().clone());
        let listening = acceptor.run(all, stopped.clone());
        listeners.spawn(supervisor.task("client-listener", listening));
    }
    for (node, engine) in nodes.iter().zip(&engines) {
        crate::backup::listen(node.id, engine, &store);
    }
    for (node, broker) in nodes.iter().zip(&brokers) {
        let (replicator, address) = (
            broker.replicator().clone(),
            node.listeners[0].advertised.to_string(),
        );
        supervisor.spawn_thread("wait-reporter", move || {
            waits::report(&replicator, &address)
        })?;
    }
    monitor.set_ready(
        brokers
            .iter()
            .cloned()
            .zip(engines.iter().cloned())
            .map(|(broker, engine)| Watched { broker, engine })
            .collect(),
    );
    announce(&nodes);
    tell_systemd(NotifyState::Ready);

    let served = control.block_on(async {
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            failure = failure(&engines, &brokers, &supervisor) => Err(failure),
        }
    });
    monitor.set_stopping();
    tell_systemd(NotifyState::Stopping);
    if let Err(failure) = &served {
        exit_after(settings.replica_lag_time_max + STOP_MARGIN, failure);
    }
    say(format_args!("stopping"));
    let hand_over = || Replicator::shutdown_together(brokers.iter().map(|it| it.replicator()));
    let hang_up = || {
        drop(stop);
        control.block_on(async { while listeners.join_next().await.is_some() {} });
    };
    // One node of several serves on while it hands over, so that clients learn where to go.
    let handed_over = if is_whole_cluster {
        hang_up();
        hand_over()
    } else {
        let handed_over = hand_over();
        hang_up();
        handed_over
    };
    if let Err(error) = handed_over {
        tracing::warn!("the hand-over did not finish: {error:#}");
    }
    served.and(close())
}

/// Does `work` for all nodes at once, so that none holds up another.
fn each<T: Send>(
    nodes: &[NodePlan],
    work: impl Fn(usize, &NodePlan) -> anyhow::Result<T> + Sync,
) -> anyhow::Result<Vec<T>> {
    let work = |index, node| work(index, node).with_context(|| format!("node {}", node.id));
    thread::scope(|scope| {
        let threads: Vec<_> = (nodes.iter().enumerate())
            .map(|(index, node)| scope.spawn(move || work(index, node)))
            .collect();
        (threads.into_iter())
            .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}

/// Resolves when the nodes of this process know each other. Until then, a new topic would get too
/// few replicas.
async fn acquainted(brokers: &[Arc<Broker>]) {
    for broker in brokers {
        while let changed = broker.topics().changed()
            && broker.running_nodes(None).len() < brokers.len()
        {
            changed.await;
        }
    }
}

fn announce(nodes: &[NodePlan]) {
    let mut addresses = Vec::new();
    for node in nodes {
        let (id, listen, advertised) = (node.id, node.bound(), node.advertised());
        let dirs: Vec<_> = node.dirs.iter().map(|dir| dir.to_string_lossy()).collect();
        let dir = dirs.join(",");
        tracing::info!(node = %id, %listen, %advertised, %dir, rack = node.rack, "started");
        addresses.push(node.listeners[0].listen.to_string());
    }
    say(format_args!("ready on {}", addresses.join(",")));
}

/// It does nothing unless systemd has started this process, as a unit of `Type=notify`.
fn tell_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot reach systemd");
    }
}

/// Resolves when a part of the process has stopped for good. Only starting it again can help.
async fn failure(
    engines: &[Engine],
    brokers: &[Arc<Broker>],
    supervisor: &Supervisor,
) -> anyhow::Error {
    loop {
        for (engine, broker) in engines.iter().zip(brokers) {
            // The later parts end when the earlier do, so this order names the cause.
            let node = broker.replicator().id();
            if let Some(error) = engine.failure() {
                return anyhow!("the disk of node {node} failed: {error}");
            }
            if let Some(why) = broker.replicator().exclusion() {
                return anyhow!("node {node} cannot go on, as {why}");
            }
            if let Err(why @ Unhealthy::Stopped) = broker.replicator().health() {
                return anyhow!("node {node} cannot go on, as {why}");
            }
            if let Some(name) = broker.supervisor().ended() {
                return anyhow!("node {node} cannot go on, as its {name} has ended");
            }
        }
        if let Some(name) = supervisor.ended() {
            return anyhow!("the process cannot go on, as its {name} has ended");
        }
        tokio::time::sleep(HEALTH_INTERVAL).await;
    }
}

/// An orderly stop may wait for the very thread that has died, or for a disk that hangs.
fn exit_after(limit: Duration, failure: &anyhow::Error) {
    let message = format!("error: {failure:#}; stopping took too long");
    // If no thread can be had, the orderly stop is still tried.
    let _ = thread::Builder::new().spawn(move || {
        thread::sleep(limit);
        say(format_args!("{message}"));
        process::exit(1);
    });
}

/// Takes all the descriptors that the process may have, and says how many that is.
fn raise_descriptor_limit() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let current = maximum;
    // If this is refused, the present limit holds.
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    (getrlimit(Resource::Nofile).current).map_or(usize::MAX, |limit| limit as usize)
}

#[cfg(test)]
mod tests {
    use strandline_replicator::NodeId;
    use strandline_replicator::store::{Entry, MemoryStore, Swap};

    use tokio::runtime::Runtime;

    use super::*;
    use crate::cluster::hooked_store::HookedStore;

    #[test]
    fn the_death_of_any_part_is_a_failure_that_names_it() {
        for part in [
            "replicator",
            "topic-watch",
            "topic-control",
            "group-coordinator",
            "client-listener",
        ] {
            let (dir, store) = (tempfile::tempdir().unwrap(), MemoryStore::new());
            let (engine, _) = Engine::builder(dir.path())
                .journal_bytes(1 << 20)
                .open()
                .unwrap();
            let replicator = Replicator::builder(NodeId::new(1), &engine).store(store.clone());
            let (replicator, workers) = (replicator.start().unwrap(), Runtime::new().unwrap());
            let broker = {
                let kill_the_thread = move |_| {
                    assert_ne!(thread::current().name(), Some(part));
                    Ok(())
                };
                let store = Arc::new(HookedStore::new(&store, kill_the_thread));
                let _entered = workers.enter();
                Arc::new(Broker::start(replicator.clone(), store, Arc::default()).unwrap())
            };
            let supervisor = Supervisor::default();
            match part {
                "replicator" => replicator.shutdown().unwrap(),
                "group-coordinator" => drop(workers),
                "client-listener" => drop(supervisor.task(part, async {})),
                // The controller goes to the store to put this key back.
                _ => {
                    let Entry { key, version, .. } = store.get("kafka/nodes/1").unwrap().unwrap();
                    store.compare_and_swap(&[Swap::delete(key, version)]);
                }
            }
            let (engines, brokers) = ([engine], [broker]);
            let failed = failure(&engines, &brokers, &supervisor);
            let failed = async { tokio::time::timeout(Duration::from_secs(30), failed).await };
            let failure = Runtime::new()
                .unwrap()
                .block_on(failed)
                .unwrap()
                .to_string();
            assert!(failure.contains(part), "{failure}");
        }
    }
}
