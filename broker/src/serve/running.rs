//! Starts the nodes, serves until a signal or a failure, and stops them.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use strandline_engine::Engine;
use strandline_replicator::store::{EmbeddedStore, MetadataStore};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::monitor::{Monitor, Watched};
use super::plan::{NodePlan, Plan, StorePlan};
use crate::api::Broker;
use crate::cluster::share_defaults;
use crate::connection::Listener;
use crate::settings::Settings;
use crate::stderr::say;

const HEALTH_INTERVAL: Duration = Duration::from_millis(250);

pub fn run(plan: Plan, settings: &Arc<Settings>) -> anyhow::Result<()> {
    let Plan {
        store,
        mut nodes,
        metrics_listen,
        security,
    } = plan;
    let runtime = Runtime::new().context("cannot start the threads that serve clients")?;
    let _entered = runtime.enter();
    // From here on a signal waits for the start to finish, and is then obeyed.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // A limit on the size of files should fail the write, with a message, and not kill us.
    let _ignored = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;

    // However many clients come, the logs must keep their part of the descriptors.
    let descriptors = raise_descriptor_limit() / nodes.len();
    let connections_max = settings.max_connections.min(descriptors / 2);
    let open_files = (descriptors / 8).clamp(1, 8192);

    let sockets: Vec<_> = (nodes.iter_mut().map(NodePlan::bind)).collect::<Result<_, _>>()?;
    let monitor = Arc::new(Monitor::default());
    if let Some(address) = metrics_listen {
        let address = monitor.listen(address, security.metrics)?;
        say(format_args!("metrics on {address}"));
    }
    let is_whole_cluster = matches!(store, StorePlan::Embedded(_));
    let store: Arc<dyn MetadataStore> = match store {
        StorePlan::Embedded(dir) => Arc::new(EmbeddedStore::open(dir)?),
        StorePlan::Etcd(store) => Arc::new(store),
    };
    if is_whole_cluster {
        share_defaults(settings, &*store)?;
    }
    let engines = each(&nodes, |_, node| node.open(settings, open_files))?;
    let close = || each(&nodes, |index, _| Ok(engines[index].close()?)).map(drop);
    let brokers = each(&nodes, |index, node| {
        let _entered = runtime.enter();
        node.join(&engines[index], &store, security.peers.as_ref(), settings)
            .map(Arc::new)
    });
    let brokers = brokers.inspect_err(|_| drop(close()))?;

    let (stop, stopped) = watch::channel(());
    let mut listeners = JoinSet::new();
    runtime.block_on(acquainted(&brokers));
    let mut watched = Vec::new();
    for ((broker, engine), sockets) in brokers.iter().zip(&engines).zip(sockets) {
        let sockets = sockets.into_iter().map(TcpListener::from_std);
        let listener = Listener::new(broker.clone(), security.clients.clone(), connections_max);
        watched.push(Watched {
            engine: engine.clone(),
            replicator: broker.replicator.clone(),
            traffic: listener.traffic(),
        });
        listeners.spawn(listener.run(sockets.collect::<Result<_, _>>()?, stopped.clone()));
    }
    monitor.set_ready(watched);
    announce(&nodes);

    let served = runtime.block_on(async {
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            failure = failure(&nodes, &engines, &brokers) => Err(failure),
        }
    });
    monitor.set_stopping();
    say(format_args!("stopping"));
    let hand_over = || {
        each(&nodes, |index, _| {
            Ok(brokers[index].replicator.shutdown()?)
        })
    };
    let hang_up = || {
        drop(stop);
        runtime.block_on(listeners.join_all());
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
    while (brokers.iter()).any(|broker| broker.brokers().len() < brokers.len()) {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

fn announce(nodes: &[NodePlan]) {
    let mut addresses = Vec::new();
    for node in nodes {
        let (id, listen, advertised) = (node.id, node.listen, &node.advertised);
        let dir = node.dir.display();
        tracing::info!(node = %id, %listen, %advertised, %dir, rack = node.rack, "started");
        addresses.push(listen.to_string());
    }
    say(format_args!("ready on {}", addresses.join(",")));
}

/// Resolves when a part of a node has stopped for good. Only starting it again can help.
async fn failure(nodes: &[NodePlan], engines: &[Engine], brokers: &[Arc<Broker>]) -> anyhow::Error {
    loop {
        for ((node, engine), broker) in nodes.iter().zip(engines).zip(brokers) {
            if let Some(error) = engine.failure() {
                return anyhow!("the disk of node {} failed: {error}", node.id);
            }
            if let Some(name) = broker.supervisor.ended() {
                return anyhow!("node {} has lost its {name}", node.id);
            }
        }
        tokio::time::sleep(HEALTH_INTERVAL).await;
    }
}

/// Takes all the descriptors that the process may have, and says how many that is.
fn raise_descriptor_limit() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let current = maximum;
    // If this is refused, the present limit holds.
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    (getrlimit(Resource::Nofile).current).map_or(usize::MAX, |limit| limit as usize)
}
