//! Kills one node of a large cluster, brings it back, and counts what that costs the store.

mod census;
mod fleet;
mod report;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use strandline_engine::Batch;
use strandline_replicator::sim::Key;
use strandline_replicator::{Acks, PartitionSpec, Ticket};

use self::census::{Census, REPLICAS};
use self::fleet::Fleet;
pub use self::report::{Counts, Phase, Report};
use super::setup::node_id;
use crate::campaign::Trace;

/// How many partitions are created at a time.
const WAVE: usize = 5000;
/// A phase ends with this pause, so that the writes which it has caused are counted in it.
const AFTERMATH: Duration = Duration::from_millis(20);
const IDLE: Duration = Duration::from_secs(2);
/// No wait may take longer on the simulated clock.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The flags of `strandline-fuzz scale`.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// How many nodes the cluster has
    #[arg(long, value_name = "N", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u32).range(REPLICAS as i64..=1000))]
    pub nodes: u32,
    /// How many partitions of three replicas it has. Each takes about 70 KB of memory
    #[arg(long, value_name = "N", default_value_t = 2000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    pub partitions: u32,
    /// Decides the ids, the order of frames and of disk operations, and which node dies
    #[arg(long, value_name = "S", default_value_t = 0)]
    pub seed: u64,
    /// Print the counts as JSON
    #[arg(long)]
    pub json: bool,
}

/// Runs the cluster and prints the counts. It fails unless every partition recovers.
pub fn main(options: &Options) -> ExitCode {
    let printed = run(options, |step| eprintln!("{step}")).and_then(|report| {
        match options.json {
            true => println!("{}", serde_json::to_string(&report)?),
            false => println!("{report}"),
        }
        Ok(())
    });
    crate::processes::exit_code(printed)
}

/// Runs the cluster, and tells `progress` of each step as it begins.
pub fn run(options: &Options, progress: impl Fn(&str)) -> Result<Report> {
    let (nodes, partitions) = (options.nodes as usize, options.partitions as usize);
    ensure!(nodes >= REPLICAS, "a cluster needs {REPLICAS} nodes");
    let mut trace = Trace::default();
    let fleet = &mut Fleet::new(nodes, partitions, options.seed, &mut trace);
    (0..nodes).try_for_each(|node| fleet.start(node))?;
    for first in (0..partitions).step_by(WAVE) {
        let wave = Vec::from_iter(first..partitions.min(first + WAVE));
        progress(&format!(
            "creating partitions {first} to {}",
            first + wave.len() - 1
        ));
        create(fleet, &wave)?;
    }
    rest(fleet, IDLE)?;
    fleet.end_abridgement();
    let creation_writes = fleet.take_counts().writes;
    let idle = phase(fleet, |fleet| rest(fleet, IDLE))?;

    let dead = (options.seed % nodes as u64) as usize;
    let held = &fleet.census().held_by(dead);
    let is_led = |&&partition: &&usize| fleet.census().leader(partition) == Some(dead);
    let dead_leaders = held.iter().filter(is_led).count();
    progress(&format!("killing node {dead}"));
    let failover = phase(fleet, |fleet| {
        fleet.kill(dead);
        wait_for_each(fleet, held, "has no live leader", |census, it| {
            census.leader(it).is_some_and(|leader| leader != dead)
        })
    })?;
    let shrink = phase(fleet, |fleet| {
        wait_for_each(fleet, held, "has the dead node in its ISR", |census, it| {
            !census.is_in_sync(it, dead)
        })?;
        write_to_each(fleet, held)
    })?;
    progress(&format!("starting node {dead}"));
    let rejoin = phase(fleet, |fleet| {
        fleet.start(dead)?;
        wait_for_each(
            fleet,
            held,
            "lacks the restarted node in its ISR",
            |census, it| census.is_in_sync(it, dead),
        )
    })?;
    let hand_back = phase(fleet, |fleet| {
        wait_for_each(fleet, held, "is not back with its leader", Census::is_whole)
    })?;

    progress("checking every partition");
    for partition in 0..partitions {
        let records = held.binary_search(&partition).is_ok().into();
        check(fleet, partition, records, partition / REPLICAS % nodes)?;
    }
    Ok(Report {
        nodes,
        partitions,
        dead_replicas: held.len(),
        dead_leaders,
        creation_writes,
        idle,
        failover,
        shrink,
        rejoin,
        hand_back,
    })
}

fn phase(fleet: &mut Fleet, play: impl FnOnce(&mut Fleet) -> Result<()>) -> Result<Phase> {
    let began = fleet.now();
    play(fleet)?;
    rest(fleet, AFTERMATH)?;
    Ok(Phase::new(fleet.now() - began, fleet.take_counts()))
}

fn create(fleet: &mut Fleet, partitions: &[usize]) -> Result<()> {
    let mut tickets = Vec::new();
    for &partition in partitions {
        let replicas = fleet.census().replicas(partition);
        let spec = PartitionSpec::new(Census::name(partition)?, replicas.map(node_id));
        tickets.push(fleet.node(replicas[0])?.replicator().create_partition(spec));
    }
    wait_for_each(fleet, partitions, "was not created", Census::is_whole)?;
    resolve(fleet, tickets).context("cannot create a partition")
}

/// Has each partition's leader commit one record.
fn write_to_each(fleet: &mut Fleet, partitions: &[usize]) -> Result<()> {
    // A leader takes writes once it has heard of its own election.
    rest(fleet, AFTERMATH)?;
    let batch = Batch::builder().record(None, Some(b"missed")).build()?;
    let mut tickets = Vec::new();
    for &partition in partitions {
        let name = Census::name(partition)?;
        let leader = fleet.census().leader(partition);
        let leader = fleet.node(leader.with_context(|| format!("{name} has no leader"))?)?;
        let submitted = (leader.replicator().partition(&name)?).try_submit(&batch, Acks::All);
        tickets.push(submitted.with_context(|| format!("{name} takes no write"))?);
    }
    resolve(fleet, tickets).context("a write was not committed")
}

/// Requires the partition to be whole, each replica to hold its `records`, and those nodes and one
/// `witness` to have its latest state.
fn check(fleet: &Fleet, partition: usize, records: u64, witness: usize) -> Result<()> {
    let (name, replicas) = (Census::name(partition)?, fleet.census().replicas(partition));
    ensure!(fleet.census().is_whole(partition), "{name} is not whole");
    let stored = fleet.store().get(&Key::Partition(name.clone()).to_string());
    let version = stored.map(|entry| entry.version);
    for id in replicas.into_iter().chain([witness]) {
        let node = fleet.node(id)?;
        let seen = node.inspect(&name).filter(|it| Some(it.version) == version);
        let seen = seen.with_context(|| format!("node {id} lacks the latest state of {name}"))?;
        if replicas.contains(&id) {
            let has_role = match id == replicas[0] {
                true => seen.leads.is_some(),
                false => seen.is_matched,
            };
            ensure!(has_role, "node {id} neither leads nor follows {name}");
            let end = node.log(&name).map(|log| log.bounds().durable_end.get());
            ensure!(
                end == Some(records),
                "{name} ends at {end:?} on node {id}, and not at {records}"
            );
        }
    }
    Ok(())
}

fn rest(fleet: &mut Fleet, span: Duration) -> Result<()> {
    let end = fleet.now() + span;
    while fleet.now() < end {
        fleet.run_round()?;
    }
    Ok(())
}

/// Runs until `is_done` has held for each of `partitions`. `complaint` says what is wrong otherwise.
fn wait_for_each(
    fleet: &mut Fleet,
    partitions: &[usize],
    complaint: &str,
    is_done: impl Fn(&Census, usize) -> bool,
) -> Result<()> {
    let deadline = fleet.now() + TIMEOUT;
    for &partition in partitions {
        while !is_done(fleet.census(), partition) {
            ensure!(
                fleet.now() < deadline,
                "after {TIMEOUT:?}, {} {complaint}",
                Census::name(partition)?
            );
            fleet.run_round()?;
        }
    }
    Ok(())
}

/// Each ticket has a timeout of its own.
fn resolve<T>(fleet: &mut Fleet, tickets: Vec<Ticket<T>>) -> Result<()> {
    for mut ticket in tickets {
        while ticket.try_take().transpose()?.is_none() {
            fleet.run_round()?;
        }
    }
    Ok(())
}
