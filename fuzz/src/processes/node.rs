//! One real node, which takes its orders on stdin and dies with its parent.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_executor::ThreadPool;
use rustix::process::{Signal, set_parent_process_death_signal};
use strandline_engine::{Appended, Batch, Engine, LogConfig, Offset};
use strandline_replicator::store::EtcdStore;
use strandline_replicator::{
    Acks, Cause, Error, NodeId, Partition, PartitionSpec, Replicator, Role, Standing, Status,
    Ticket, Waiting,
};

use super::message::{NODES, Outcome, Reply, Request, View, partition_name, value};
use crate::child;

/// Small, so that a run rolls, cuts and copies across segments.
const SEGMENT_BYTES: u32 = 1 << 20;
/// Creating a thousand partitions on a busy disk can outlast a ticket's default.
const ADMIN_TIMEOUT: Duration = Duration::from_secs(100);

/// The flags of `strandline-fuzz node`.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// This node's id
    #[arg(long)]
    id: u32,
    /// Its data directory
    #[arg(long)]
    dir: PathBuf,
    /// etcd's client endpoints, separated by commas
    #[arg(long, value_name = "ENDPOINTS")]
    etcd: String,
}

/// Runs the node until it is told to stop or its stdin ends, which it takes as a crash.
pub fn main(options: &Options) -> ExitCode {
    super::exit_code(run(options))
}

fn run(options: &Options) -> Result<()> {
    // A frozen node would never see its stdin end.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    child::exit_on_panic();
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(tracing::Level::DEBUG)
        .init();

    let (engine, recovery) = Engine::builder(&options.dir).open()?;
    tracing::info!(?recovery, "opened the engine");
    let node = Replicator::builder(NodeId::new(options.id), &engine)
        .store(EtcdStore::new(&options.etcd)?)
        .start()?;
    let waiter = ThreadPool::builder().pool_size(1).create()?;
    send(&Reply::Ready);

    for line in io::stdin().lines() {
        match serde_json::from_str(&line?)? {
            Request::Write { id, partition } => match submit(&node, id, partition) {
                Ok(ticket) => waiter.spawn_ok(async move { send_outcome(id, ticket.await) }),
                Err(error) => send_outcome(id, Err(error)),
            },
            Request::Create { leaders } => answer(&node, move |node| create(node, &leaders)),
            Request::Lead => answer(&node, lead),
            Request::Force => answer(&node, force),
            Request::Survey => answer(&node, |node| node.partitions().iter().map(view).collect()),
            Request::Export { partition, to } => {
                answer(&node, move |node| export(node, partition, &to));
            }
            Request::Stop => {
                let (node, engine) = (node.clone(), engine.clone());
                thread::spawn(move || stop(&node, &engine));
            }
        }
    }
    Ok(())
}

fn send(reply: &Reply) {
    let line = serde_json::to_string(reply).expect("a reply is plain data");
    // It fails only if the parent is gone, and then so is this process in a moment.
    _ = writeln!(io::stdout(), "{line}");
}

fn submit(node: &Replicator, id: u64, partition: u32) -> Result<Ticket<Appended>, Error> {
    let batch = Batch::builder().record(Some(&id.to_be_bytes()), Some(&value(id)));
    let batch = batch.build().expect("one record fits a batch");
    let partition = node.partition(&partition_name(partition)?)?;
    partition.try_submit(&batch, Acks::All)
}

fn send_outcome(id: u64, result: Result<Appended, Error>) {
    let outcome = match result {
        Ok(appended) => Outcome::Acknowledged {
            offset: appended.base_offset.get(),
        },
        Err(Error::Rejected(Cause::NotLeader { leader })) => Outcome::Refused {
            leader: leader.map(NodeId::get),
        },
        Err(Error::Rejected(_)) => Outcome::Refused { leader: None },
        Err(Error::Unconfirmed(_)) => Outcome::Unknown,
    };
    send(&Reply::Written { id, outcome });
}

/// Does `job` on a thread of its own, so that writes go on meanwhile.
fn answer(node: &Replicator, job: impl FnOnce(&Replicator) -> Result<Vec<View>> + Send + 'static) {
    let node = node.clone();
    thread::spawn(move || {
        let answer = job(&node).map_err(|error| format!("{error:#}"));
        send(&Reply::Answered(answer));
    });
}

fn create(node: &Replicator, leaders: &[u32]) -> Result<Vec<View>> {
    let mut tickets = Vec::new();
    for (partition, &leader) in (0..).zip(leaders) {
        let ring = NODES.into_iter().cycle().skip_while(|&node| node != leader);
        let replicas = ring.take(NODES.len()).map(NodeId::new);
        let spec = PartitionSpec::new(partition_name(partition)?, replicas)
            .config(LogConfig::default().segment_bytes(SEGMENT_BYTES));
        tickets.push(node.ensure_partition(spec));
    }
    Ok(finish(tickets)?)
}

/// Asks again for those that a rival took because this node was slow to stand.
fn lead(node: &Replicator) -> Result<Vec<View>> {
    let mut partitions = node.partitions();
    let deadline = Instant::now() + ADMIN_TIMEOUT;
    loop {
        partitions.retain(|it| !it.status().is_ok_and(|status| status.role == Role::Leader));
        let moves = partitions.iter().map(|it| it.move_leadership(node.id()));
        match finish(moves.collect()) {
            Err(error)
                if matches!(error.cause(), Cause::NotElected(_)) && Instant::now() < deadline => {}
            finished => return Ok(finished?),
        }
    }
}

fn force(node: &Replicator) -> Result<Vec<View>> {
    let partitions = node.partitions();
    let is_lost = |status: &Status| status.waiting == Some(Waiting::DataLost);
    finish(partitions.iter().map(|it| it.wait_until(is_lost)).collect())?;
    let elections = partitions.iter().map(|it| it.force_election(node.id()));
    Ok(finish(elections.collect())?)
}

fn finish<T>(tickets: Vec<Ticket<T>>) -> Result<Vec<View>, Error> {
    for ticket in tickets {
        ticket.timeout(ADMIN_TIMEOUT).blocking()?;
    }
    Ok(Vec::new())
}

fn view(partition: &Partition) -> Result<View> {
    let status = partition.status()?;
    let (role, standing, bounds) = (status.role, status.standing, status.bounds);
    Ok(View {
        partition: partition.name().index(),
        leads: role == Role::Leader,
        is_in_sync: standing == Standing::Trusted
            && role != Role::None
            && partition.bounds().is_ok(),
        is_unclean: status.unclean_epoch.is_some(),
        high_watermark: bounds.map_or(0, |bounds| bounds.high_watermark.get()),
        end: bounds.map_or(0, |bounds| bounds.end.get()),
        detail: format!(
            "role {role:?}, {standing:?}, leader {:?}, epoch {:?}, ISR {:?}, eligible {:?}",
            status.leader, status.epoch, status.isr, status.eligible
        ),
    })
}

fn export(node: &Replicator, partition: u32, to: &Path) -> Result<Vec<View>> {
    let partition = node.partition(&partition_name(partition)?)?;
    let (mut file, mut next) = (File::create(to)?, Offset::ZERO);
    loop {
        let records = partition.read(next, 1 << 20)?;
        if records.is_empty() {
            return Ok(Vec::new());
        }
        file.write_all(records.bytes())?;
        next = records.next_offset();
    }
}

fn stop(node: &Replicator, engine: &Engine) -> ! {
    let stopped = node.shutdown().and(engine.close().map_err(Error::from));
    if let Err(error) = &stopped {
        tracing::error!(%error, "cannot stop cleanly");
    }
    process::exit(stopped.is_err().into())
}
