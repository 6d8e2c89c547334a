//! `strandline store`: gives a cluster's logs another metadata store.

mod moving;
mod node_dirs;
mod rebuild;
mod rebuild_plan;

use std::io::Write;

pub(super) use self::node_dirs::{how_to_serve, node_dirs};
pub(super) use self::rebuild::start_of_log_id;
pub(super) use self::rebuild_plan::Plan;

/// Move the metadata store, or rebuild one that is lost
#[derive(clap::Subcommand)]
#[allow(missing_docs, reason = "each has the help of its arguments")]
pub enum Store {
    Move(moving::Move),
    Rebuild(rebuild::Rebuild),
}

impl Store {
    /// Runs the one that was named.
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        match self {
            Self::Move(moving) => moving.run(out),
            Self::Rebuild(rebuild) => rebuild.run(out),
        }
    }
}
