//! Three brokers on loopback, each a process: ours with their etcd, Kafka's, or those of NATS.

mod apache;
mod nats;
mod ours;
mod process;

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::kafka::Admin;
use crate::{interrupt, scratch};
pub use apache::{java, kafka_version};
pub use process::{Process, Usage};

pub const BROKERS: usize = 3;
const WAIT_LIMIT: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Dropping it kills the processes, and then removes their files.
pub struct Cluster {
    /// In the order of their ids, which begin with 1.
    pub brokers: Vec<Process>,
    /// The others keep their metadata in the brokers.
    store: Option<Process>,
    etcd_address: Option<SocketAddr>,
    addresses: [SocketAddr; BROKERS],
    dir: TempDir,
}

impl Cluster {
    /// Ours, with `settings` as for `strandline serve --set`.
    pub fn strandline(parent: &Path, settings: &[&str]) -> Result<Self> {
        let mut cluster = Self::new(parent)?;
        ours::start(&mut cluster, settings)?;
        cluster.wait_for_brokers()
    }

    /// Kafka 4, from the folder that has its jars.
    pub fn kafka(parent: &Path, jars: &Path) -> Result<Self> {
        let mut cluster = Self::new(parent)?;
        apache::start(&mut cluster, jars)?;
        cluster.wait_for_brokers()
    }

    /// NATS with JetStream, which `syncs` before each acknowledgement or has its default. It may
    /// not be ready yet.
    pub fn nats(parent: &Path, syncs: bool) -> Result<Self> {
        let mut cluster = Self::new(parent)?;
        nats::start(&mut cluster, syncs)?;
        Ok(cluster)
    }

    /// Where the broker with this index takes clients.
    pub fn address(&self, index: usize) -> Result<SocketAddr> {
        self.addresses.get(index).copied().context("no such broker")
    }

    pub fn etcd_address(&self) -> Result<SocketAddr> {
        self.etcd_address.context("the cluster has no etcd")
    }

    /// One more node of ours, which reaches the cluster's etcd at `etcd`. Drop it first.
    pub fn start_extra_node(&self, etcd: SocketAddr, settings: &[&str]) -> Result<Process> {
        let [address] = free_addresses()?;
        ours::serve(self, BROKERS + 1, address, etcd, settings)
    }

    pub fn admin(&self) -> Result<Admin> {
        Admin::connect(&self.addresses[0].to_string())
    }

    /// Of all processes together, etcd included.
    pub fn usage(&self) -> Result<Usage> {
        let processes = self.brokers.iter().chain(&self.store);
        processes.map(Process::usage).sum()
    }

    /// Returns once the topic's files are gone and the disk is at rest.
    pub fn delete_topic(&mut self, name: &str) -> Result<()> {
        self.admin()?.delete_topic(name)?;
        let prefix = format!("{name}-");
        self.wait_for("a topic's files to go", |cluster| {
            for node in 1..=BROKERS {
                for entry in fs::read_dir(cluster.logs_dir(node))? {
                    let name = entry?.file_name();
                    ensure!(
                        !name.to_string_lossy().starts_with(&prefix),
                        "{name:?} is left"
                    );
                }
            }
            Ok(())
        })?;
        self.sync_files()
    }

    pub fn sync_files(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(File::open(&self.dir)?)?)
    }

    fn new(parent: &Path) -> Result<Self> {
        Ok(Self {
            brokers: Vec::new(),
            store: None,
            etcd_address: None,
            addresses: free_addresses()?,
            dir: scratch::folder(parent)?,
        })
    }

    /// Where a broker keeps its partitions' folders.
    fn logs_dir(&self, node: usize) -> PathBuf {
        self.dir.path().join(format!("node-{node}"))
    }

    fn wait_for_brokers(mut self) -> Result<Self> {
        self.wait_for("the brokers to start", |cluster| {
            for address in cluster.addresses {
                let known = Admin::connect(&address.to_string())?.brokers()?.len();
                ensure!(known == BROKERS, "{address} knows {known} of them");
            }
            Ok(())
        })?;
        Ok(self)
    }

    /// Repeats `check` until it passes. A process that ends meanwhile is an error.
    pub fn wait_for<T>(&mut self, what: &str, check: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + WAIT_LIMIT;
        loop {
            interrupt::check()?;
            let mut processes = self.brokers.iter_mut().chain(&mut self.store);
            processes.try_for_each(Process::require_running)?;
            let result = check(self);
            if result.is_ok() || Instant::now() > deadline {
                return result.with_context(|| format!("timed out waiting for {what}"));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}

/// The first of `programs` that is not installed, as the end of "it needs ...".
pub fn lacks_program(programs: &[&str]) -> Option<String> {
    let missing = programs.iter().find(|program| !is_installed(program));
    missing.map(|program| format!("{program} on the PATH"))
}

/// Whether `program` is on the `PATH`.
fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|dir| dir.join(program).is_file())
}

fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let listeners = (0..N).map(|_| TcpListener::bind("127.0.0.1:0"));
    let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
    let addresses = listeners.iter().map(TcpListener::local_addr);
    let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|index| addresses[index]))
}
