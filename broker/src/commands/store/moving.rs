//! `strandline store move`: from the embedded store to etcd.

use std::io::Write;
use std::path::PathBuf;

use anyhow::bail;
use strandline_replicator::store::EmbeddedStore;

use super::node_dirs::{how_to_serve, node_dirs};
use crate::UsageError;
use crate::commands::output::write_result;
use crate::data_dir::{find_store, holds_store};
use crate::settings::EtcdOptions;

/// Move a stopped cluster from its embedded store to an empty etcd
///
/// The logs are not touched, and the embedded store refuses to open afterwards. After a crash or
/// an error, run it again.
#[derive(clap::Args)]
pub struct Move {
    /// The directory that `serve` was given, or each of them
    #[arg(long, value_name = "DIR", required = true)]
    data_dir: Vec<PathBuf>,
    #[command(flatten)]
    etcd: EtcdOptions,
}

impl Move {
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let Some(etcd) = self.etcd.connect()? else {
            bail!(UsageError::new("--etcd must say where to move the store"));
        };
        let (nodes, source) = (node_dirs(&self.data_dir)?, find_store(&self.data_dir));
        if !holds_store(&source) {
            bail!(UsageError::new(format!(
                "there is no embedded store in {}",
                source.display()
            )));
        }
        EmbeddedStore::move_to(&source, &etcd)?;
        write_result(
            out,
            format!("moved {} to etcd{}", source.display(), how_to_serve(&nodes)),
        )
    }
}
