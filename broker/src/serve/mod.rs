//! `strandline serve`: runs nodes, and serves Kafka's clients from them.

mod certificates;
mod heap;
mod monitor;
mod node;
mod plan;
mod running;
mod security;
#[cfg(test)]
mod tests;
mod waits;

use std::path::PathBuf;
use std::sync::Arc;

use crate::UsageError;
use crate::settings::{Address, ConfigurableEtcd, Settings};
use crate::stderr::{say, start_logging};

/// Serve Kafka's clients
///
/// Runs a whole cluster in this process, or with --etcd one node of a cluster. SIGTERM or SIGINT
/// hands its partitions over and closes its logs.
#[derive(clap::Args)]
pub struct Serve {
    /// Where the logs are kept; give it once for each disk. Without --etcd, node I keeps DIR/node-I
    #[arg(long, value_name = "DIR")]
    data_dir: Vec<PathBuf>,
    /// Where clients connect, at the first listener. Each further node takes the next port; port 0 takes free ones
    /// [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Address>,
    /// How many nodes to run in this process [default: 1]
    #[arg(long, value_name = "N", conflicts_with_all = ["etcd", "node_id", "peer_listen"])]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=64))]
    nodes: Option<u16>,
    /// This node's id, with --etcd
    #[arg(long, value_name = "ID")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(i32::MAX)))]
    node_id: Option<u32>,
    #[command(flatten)]
    store: ConfigurableEtcd,
    /// Where the other nodes connect, with --etcd
    #[arg(long, value_name = "HOST:PORT")]
    peer_listen: Option<Address>,
    /// Where to answer /metrics (for Prometheus) and /ready [default: nowhere]
    #[arg(long, value_name = "HOST:PORT")]
    metrics_listen: Option<Address>,
    /// Answer those over TLS, with the ssl.* settings of clients
    #[arg(long)]
    metrics_tls: bool,
    /// Listen beyond loopback even without TLS, for anyone who can reach the ports
    #[arg(long)]
    allow_plaintext: bool,
    /// The least that is logged [default: info]
    #[arg(long, value_name = "LEVEL", value_parser = ["error", "warn", "info", "debug", "trace"])]
    log_level: Option<String>,
    /// How the log is written [default: text]
    #[arg(long, value_name = "FORMAT", value_parser = ["text", "json"])]
    log_format: Option<String>,
    /// A file of settings, such as Kafka's server.properties
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A setting, over those in the file. Never a secret
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Serve {
    /// Returns once a signal has stopped the nodes.
    pub fn run(mut self) -> anyhow::Result<()> {
        for (name, flag) in [
            ("log.level", &self.log_level),
            ("log.format", &self.log_format),
        ] {
            if let Some(value) = flag {
                self.set.retain(|it| !it.starts_with(&format!("{name}=")));
                self.set.push(format!("{name}={value}"));
            }
        }
        let loaded = Settings::load(self.config.as_deref(), &self.set);
        let (settings, warnings) = loaded.map_err(UsageError::new)?;
        start_logging(settings.log_level, settings.log_format);
        let warn = |warning: &String| say(format_args!("warning: {warning}"));
        warnings.iter().for_each(warn);
        let plan = self.plan(&settings)?;
        plan.security.warnings.iter().for_each(warn);
        running::run(plan, &Arc::new(settings))
    }
}
