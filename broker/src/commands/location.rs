//! The flags that say where a cluster keeps its logs and its metadata.

use std::path::PathBuf;

use strandline_replicator::store::EtcdStore;

use crate::UsageError;
use crate::settings::{ConfigurableEtcd, Settings};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Location {
    /// The settings file of `serve`, which names the directories and etcd
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The directory that `serve` is given, or each of them
    #[arg(long, value_name = "DIR")]
    data_dir: Vec<PathBuf>,
    #[command(flatten)]
    etcd: ConfigurableEtcd,
}

impl Location {
    /// The directories, which may be none, and etcd. Flags win over the file.
    pub fn resolve(&self) -> Result<(Vec<PathBuf>, Option<EtcdStore>), UsageError> {
        let (settings, _) = Settings::load(self.config.as_deref(), &[]).map_err(UsageError::new)?;
        let etcd = self.etcd.over(&settings)?.connect()?;
        Ok(match self.data_dir.is_empty() {
            true => (settings.log_dirs, etcd),
            false => (self.data_dir.clone(), etcd),
        })
    }
}
