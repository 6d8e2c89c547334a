//! The claims about many partitions at once: creating them, and losing a node that holds them all.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use super::Session;
use super::claim::Claim;
use super::idle::{check_records, create_topic, require_room, write_to_each};
use crate::kafka::Topic;
use crate::scratch;
use crate::servers::{BROKERS, Cluster, Process};

const CREATE: Claim = Claim::new("create-time", "s").max_at_10x(10.0);
const STOP: Claim = Claim::new("stop-time", "s").max_at_10x(3.0);
const STOP_LOG: Claim = Claim::new("stop-log", "lines").max_at_10x(100.0);
pub const CREATE_AND_STOP: [Claim; 3] = [CREATE, STOP, STOP_LOG];
pub const FAILOVER: Claim = Claim::new("failover-time", "s").max_at_10x(4.0);

/// The index of the node that goes. The first is the controller, and answers the benchmark.
const VICTIM: usize = 1;

pub fn measure_create_and_stop(session: &mut Session) -> Result<()> {
    let (figures, conditions) = at_both_sizes(session, |mut trial| {
        let began = Instant::now();
        let log = trial.signal(Signal::TERM)?.finish()?;
        let stop_seconds = began.elapsed().as_secs_f64();
        check_records(&trial.wait_for_new_leaders()?)?;
        Ok([
            trial.create_seconds,
            stop_seconds,
            log.lines().count() as f64,
        ])
    })?;
    for (index, claim) in CREATE_AND_STOP.into_iter().enumerate() {
        session.report(claim.judge(figures.map(|it| it[index]), conditions.clone()));
    }
    Ok(())
}

pub fn measure_failover(session: &mut Session) -> Result<()> {
    let (seconds, conditions) = at_both_sizes(session, |mut trial| {
        let began = Instant::now();
        drop(trial.signal(Signal::KILL)?);
        let topic = trial.wait_for_new_leaders()?;
        let seconds = began.elapsed().as_secs_f64();
        check_records(&topic).map(|()| seconds)
    })?;
    session.report(FAILOVER.judge(seconds, conditions));
    Ok(())
}

fn at_both_sizes<T>(
    session: &Session,
    measure: impl Fn(Trial) -> Result<T>,
) -> Result<([T; 2], String)> {
    let parent = scratch::spreading_folder(&session.options.dir)?;
    let small = usize::from(session.options.partitions);
    let at = |partitions| {
        eprintln!("creating {partitions} partitions");
        (Trial::start(session, parent.path(), partitions).and_then(&measure))
            .with_context(|| format!("cannot measure {partitions} partitions"))
    };
    let conditions = format!(
        "one topic of {small} and {} partitions, with {BROKERS} replicas and a batch in each",
        10 * small
    );
    Ok(([at(small)?, at(10 * small)?], conditions))
}

/// A new cluster with one topic.
struct Trial {
    cluster: Cluster,
    topic: Topic,
    create_seconds: f64,
}

impl Trial {
    fn start(session: &Session, parent: &Path, partitions: usize) -> Result<Self> {
        let cluster = session.cluster_in(parent, None)?;
        require_room(session, partitions)?;
        let began = Instant::now();
        let topic = create_topic(&cluster, "many", partitions)?;
        let create_seconds = began.elapsed().as_secs_f64();
        write_to_each(&topic)?;
        Ok(Self {
            cluster,
            topic,
            create_seconds,
        })
    }

    fn signal(&mut self, signal: Signal) -> Result<Process> {
        let victim = self.cluster.brokers.remove(VICTIM);
        victim.signal(signal).map(|()| victim)
    }

    /// Returns once the other nodes lead every partition, and each says where it ends.
    fn wait_for_new_leaders(&mut self) -> Result<Topic> {
        let gone = self.cluster.address(VICTIM)?.to_string();
        self.cluster.wait_for("new leaders", |cluster| {
            let mut admin = cluster.admin()?;
            // Asking about every partition would take CPU from what is timed.
            ensure!(
                admin.brokers()?.len() < BROKERS,
                "{gone} is still registered"
            );
            let topic = admin.topic(&self.topic.name)?;
            ensure!(!topic.leaders.contains_key(&gone), "{gone} still leads");
            topic.end_offsets().map(|_| topic)
        })
    }
}
