//! Load generator, and comparisons with other logs and with the device.

mod chart;
mod compare;
mod device;
mod driver;
mod growth;
mod host;
mod interrupt;
mod io_name;
mod kafka;
mod latency;
mod nats;
mod own_program;
mod page_cache;
mod payload;
mod quantity;
mod ratios;
mod run;
mod scratch;
mod servers;
mod stopwatch;
mod threads;
mod units;

use std::process::ExitCode;

use clap::Parser;

/// Measures Strandline on this host.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Load nodes in this process or any Kafka-protocol broker, and give a verdict on speed and latency
    Run(Box<run::Options>),
    /// Measure Strandline beside the device, other logs and Kafka, interleaved in one run
    Compare(compare::Options),
    /// `strandline serve`, so that a benchmark's nodes are of the same build as the benchmark
    #[command(hide = true)]
    Serve(Box<strandline::Serve>),
    /// Draw the ratios of saved `compare` runs as an SVG
    Chart(ratios::Options),
    /// Measure what ten times the data, the partitions or the time cost
    Growth(growth::Options),
    #[command(hide = true)]
    GrowthWriter(growth::writer::Options),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(options) => run::main(&options),
        Command::Compare(options) => compare::main(&options),
        Command::Serve(serve) => {
            own_program::take_name("strandline-node");
            serve.run()
        }
        Command::Chart(options) => ratios::main(&options),
        Command::Growth(options) => growth::main(&options),
        Command::GrowthWriter(options) => growth::writer::main(&options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(usage) = error.downcast_ref::<clap::Error>() {
                usage.exit();
            }
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
