//! Three real node processes on a real etcd: rounds of faults, and a failover benchmark.
//!
//! The parent is the only client, and one thread drives everything, so it knows what became of
//! every write without asking the nodes that it is testing.

mod child;
mod client;
mod cluster;
mod etcd;
pub mod failover;
mod ledger;
mod message;
pub mod node;
pub mod rounds;

use std::process::ExitCode;

pub(crate) fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
