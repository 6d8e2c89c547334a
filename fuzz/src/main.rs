//! The command line. Exit 0: nothing found; 1: a violation, or the job failed; 2: wrong usage.

use std::process::ExitCode;

use clap::Parser;
use strandline_fuzz::cluster::{Cluster, scale};
use strandline_fuzz::{campaign, crash, processes, real};

/// Tries to make Strandline lose an acknowledged record.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Crash the engine on a simulated disk, and check what it recovers
    Crash(crash::Options),
    /// Run clusters on a simulated disk, network, clock and store, and check every step
    Cluster(campaign::Options),
    /// Kill one node of a large simulated cluster, and count what that costs the store
    Scale(scale::Options),
    /// Kill, freeze and wipe three real node processes on etcd, under load
    Processes(processes::rounds::Options),
    /// Measure how long writes stop when a leader is killed or hands over
    Failover(processes::failover::Options),
    #[command(hide = true)]
    Node(processes::node::Options),
    /// Cut the power to the real engine, on a loop image made for the purpose. Needs root
    PowerCut(real::PowerCutOptions),
    /// Kill the real engine with SIGKILL
    Kill(real::Options),
    /// The process that those two crash
    #[command(hide = true)]
    Workload(real::Workload),
}

fn main() -> ExitCode {
    match Command::try_parse() {
        Ok(command) => match command {
            Command::Crash(options) => crash::main(&options),
            Command::Cluster(options) => campaign::main(&Cluster, &options),
            Command::Scale(options) => scale::main(&options),
            Command::Processes(options) => processes::rounds::main(&options),
            Command::Failover(options) => processes::failover::main(&options),
            Command::Node(options) => processes::node::main(&options),
            Command::PowerCut(options) => real::power_cut(&options),
            Command::Kill(options) => real::kill(&options),
            Command::Workload(workload) => workload.run(),
        },
        Err(error) => error.exit(),
    }
}
