//! Rounds of kills, freezes and wiped directories under acks=all load.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;

use super::client::Pace;
use super::cluster::{Cluster, Interrupted};
use super::message::{NODES, Request};

const PARTITIONS: usize = 6;
const WRITERS_PER_PARTITION: usize = 2;
const ROUNDS_PER_CHECK: u64 = 10;
const STEADY: Pace = Pace {
    interval: Duration::from_millis(40),
    backoff: Duration::from_millis(40),
};
/// Just before a fault, so that it strikes writes at every stage.
const RUSH: Pace = Pace {
    interval: Duration::ZERO,
    ..STEADY
};

// In milliseconds, around the default lease of 2 s. The longest also outlast a silent connection.
const WITHIN_LEASE: Range<u64> = 50..1200;
const PAST_LEASE: Range<u64> = 2800..6000;
const DOWNTIME: Range<u64> = 0..3500;

/// The flags of `strandline-fuzz processes`.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// How many faults to inflict, one after another
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// Decides the faults, though not how the processes race [default: random]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// End by wiping every node at once, to see the check fail
    #[arg(long)]
    wipe_all: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    KillAll,
    ShortFreeze,
    LongFreeze,
    Wipe,
    /// One node comes back empty, and the others have only their disks to go by.
    KillAllAndWipe,
    Shutdown,
}

impl Fault {
    /// Dealt in a random order, and then again, so that ten rounds meet every kind.
    const DECK: [Self; 10] = [
        Self::Kill,
        Self::Kill,
        Self::KillAll,
        Self::ShortFreeze,
        Self::LongFreeze,
        Self::LongFreeze,
        Self::Wipe,
        Self::Wipe,
        Self::KillAllAndWipe,
        Self::Shutdown,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Kill => "kill",
            Self::KillAll => "kill_all",
            Self::ShortFreeze => "short_freeze",
            Self::LongFreeze => "long_freeze",
            Self::Wipe => "wipe",
            Self::KillAllAndWipe => "kill_all_and_wipe",
            Self::Shutdown => "shutdown",
        }
    }
}

struct Run {
    cluster: Cluster,
    random: fastrand::Rng,
    deck: Vec<Fault>,
    /// The node wiped last. A second wipe before it has rejoined could lose records by right.
    wiped: Option<u32>,
    rounds: u64,
    checks: u64,
    faults: BTreeMap<&'static str, u64>,
    /// Those that struck a leader. When all are killed and one is wiped, that one counts.
    faults_on_leaders: BTreeMap<&'static str, u64>,
}

/// Runs the rounds and prints their summary.
pub fn main(options: &Options) -> ExitCode {
    super::exit_code(run(options))
}

fn run(options: &Options) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let (leaders, began) = (NODES.into_iter().cycle().take(PARTITIONS), Instant::now());
    let mut run = Run {
        cluster: Cluster::new(leaders.collect(), WRITERS_PER_PARTITION)?,
        random: fastrand::Rng::with_seed(seed),
        deck: Vec::new(),
        wiped: None,
        rounds: 0,
        checks: 0,
        faults: BTreeMap::new(),
        faults_on_leaders: BTreeMap::new(),
    };
    let result = (run.play(options)).map_err(|error| run.cluster.keep_evidence(error));
    let violation = result.as_ref().err().filter(|it| !it.is::<Interrupted>());
    run.print(seed, began.elapsed(), violation, options.json);
    result
}

impl Run {
    fn play(&mut self, options: &Options) -> Result<()> {
        self.cluster.client.pace = Some(STEADY);
        self.cluster.wait_for_writes()?;
        for round in 1..=options.rounds {
            self.round().with_context(|| format!("round {round}"))?;
            if round % ROUNDS_PER_CHECK == 0 && round < options.rounds {
                self.checks += 1;
                (self.cluster.check_reads()).with_context(|| format!("after round {round}"))?;
            }
        }
        if options.wipe_all {
            self.restart(&NODES, &NODES, Duration::ZERO)?;
            // Unasked, no empty disk is elected, and there would be no log to check.
            self.cluster.ask(NODES[0], Request::Force)?;
        }
        self.checks += 1;
        self.cluster.finish().context("at the end")
    }

    fn round(&mut self) -> Result<()> {
        if self.deck.is_empty() {
            self.deck.extend(Fault::DECK);
        }
        let fault = self.deck.swap_remove(self.random.usize(..self.deck.len()));
        let node = NODES[self.random.usize(..NODES.len())];
        if matches!(fault, Fault::Wipe | Fault::KillAllAndWipe)
            && let Some(earlier) = self.wiped.replace(node)
        {
            self.cluster.wait_until_in_sync(&[earlier])?;
        }
        let calm = self.span(0..600);
        self.cluster.run_for(calm)?;

        let victims: &[u32] = match fault {
            Fault::KillAll => &NODES,
            _ => &[node],
        };
        let (name, mut led) = (fault.name(), 0);
        for &victim in victims {
            let views = self.cluster.ask(victim, Request::Survey)?;
            led += views.iter().filter(|view| view.leads).count();
        }
        self.rounds += 1;
        *self.faults.entry(name).or_default() += 1;
        *self.faults_on_leaders.entry(name).or_default() += u64::from(led > 0);
        eprintln!("round {}: {name} {victims:?}, leading {led}", self.rounds);

        let rush = self.span(50..100);
        self.cluster.client.pace = Some(RUSH);
        self.cluster.run_for(rush)?;
        self.cluster.client.pace = Some(STEADY);
        self.inflict(fault, node)?;

        self.cluster.client.start_stopwatch();
        self.cluster.wait_for_writes().map(drop)
    }

    fn inflict(&mut self, fault: Fault, node: u32) -> Result<()> {
        let span = self.span(match fault {
            Fault::Kill | Fault::Wipe => DOWNTIME,
            Fault::LongFreeze => PAST_LEASE,
            _ => WITHIN_LEASE,
        });
        match fault {
            Fault::Kill => self.restart(&[node], &[], span),
            Fault::KillAll => self.restart(&NODES, &[], span),
            Fault::ShortFreeze | Fault::LongFreeze => self.cluster.freeze(node, span),
            Fault::Wipe => self.restart(&[node], &[node], span),
            Fault::KillAllAndWipe => self.restart(&NODES, &[node], span),
            Fault::Shutdown => {
                self.cluster.shut_down(node)?;
                self.cluster.run_for(span)?;
                self.cluster.start(&[node])
            }
        }
    }

    /// The wiped come back first, which gives them their best chance of being elected.
    fn restart(&mut self, killed: &[u32], wiped: &[u32], downtime: Duration) -> Result<()> {
        self.cluster.kill(killed)?;
        wiped.iter().try_for_each(|&node| self.cluster.wipe(node))?;
        self.cluster.run_for(downtime)?;
        self.cluster.start(wiped)?;
        let intact = killed.iter().copied().filter(|node| !wiped.contains(node));
        self.cluster.start(&intact.collect::<Vec<_>>())
    }

    fn span(&mut self, milliseconds: Range<u64>) -> Duration {
        Duration::from_millis(self.random.u64(milliseconds))
    }

    fn print(&self, seed: u64, elapsed: Duration, violation: Option<&anyhow::Error>, json: bool) {
        let (writes, seconds) = (self.cluster.client.ledger.tally, elapsed.as_secs_f64());
        let (rounds, checks, violations) = (self.rounds, self.checks, violation.iter().len());
        if json {
            let summary = json!({
                "seed": seed,
                "rounds": rounds,
                "checks": checks,
                "violations": violations,
                "failure": violation.map(|error| format!("{error:#}")),
                "faults": self.faults,
                "faults_on_leaders": self.faults_on_leaders,
                "writes": writes,
                "seconds": seconds,
            });
            return println!("{summary}");
        }
        println!("{:<22}{:>6}{:>12}", "Faults", "all", "on leaders");
        for (name, count) in &self.faults {
            println!("  {name:<20}{count:>6}{:>12}", self.faults_on_leaders[name]);
        }
        println!(
            "Writes: {} acknowledged, {} refused, {} unknown ({} of those present)",
            writes.acknowledged, writes.refused, writes.unknown, writes.unknown_but_present
        );
        println!(
            "{rounds} rounds, {checks} checks, {violations} violations in {seconds:.1} s, \
             from seed {seed}"
        );
    }
}
