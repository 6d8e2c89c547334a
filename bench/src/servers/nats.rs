//! Starts three NATS servers with JetStream.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::{BROKERS, Cluster, Process, free_addresses};

/// A server's name is its place among the cluster's addresses.
pub fn start(cluster: &mut Cluster, syncs: bool) -> Result<()> {
    let peers = free_addresses::<BROKERS>()?;
    let routes = peers.map(|peer| format!("\"nats://{peer}\"")).join(", ");
    let syncing = if syncs { "sync_interval: always" } else { "" };
    for (index, (address, peer)) in cluster.addresses.iter().zip(peers).enumerate() {
        let store = cluster.logs_dir(index + 1);
        let config = store.with_extension("conf");
        let text = format!(
            "server_name: \"{index}\"\n\
             listen: \"{address}\"\n\
             jetstream {{\n{syncing}\n}}\n\
             cluster {{\nname: bench\nlisten: \"{peer}\"\nroutes: [{routes}]\n}}\n"
        );
        fs::write(&config, text)?;
        let mut server = Command::new("nats-server");
        server
            .arg("--config")
            .arg(config)
            .arg("--store_dir")
            .arg(store);
        let server = Process::start(&format!("NATS {index}"), &mut server, cluster.dir.path())?;
        cluster.brokers.push(server);
    }
    Ok(())
}
