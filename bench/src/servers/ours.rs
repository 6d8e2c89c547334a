//! Starts etcd, and three nodes of this very program.

use std::env;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use anyhow::Result;

use super::{Cluster, Process, free_addresses};
use crate::own_program;

pub fn start(cluster: &mut Cluster, settings: &[&str]) -> Result<()> {
    let [client, peer] = free_addresses()?;
    let (client_url, peer_url) = (format!("http://{client}"), format!("http://{peer}"));
    let mut etcd = Command::new("etcd");
    // It would obey `ETCD_*` and proxy variables.
    etcd.env_clear()
        .envs(env::var_os("PATH").map(|path| ("PATH", path)))
        .current_dir(&cluster.dir)
        .args(["--listen-client-urls", &client_url])
        .args(["--advertise-client-urls", &client_url])
        .args(["--listen-peer-urls", &peer_url])
        .args(["--initial-advertise-peer-urls", &peer_url])
        .args(["--initial-cluster", &format!("default={peer_url}")]);
    cluster.store = Some(Process::start("etcd", &mut etcd, cluster.dir.path())?);
    cluster.wait_for("etcd", |_| Ok(TcpStream::connect(client).map(drop)?))?;

    cluster.etcd_address = Some(client);
    for (node, address) in (1..).zip(cluster.addresses) {
        let broker = serve(cluster, node, address, client, settings)?;
        cluster.brokers.push(broker);
    }
    Ok(())
}

pub fn serve(
    cluster: &Cluster,
    node: usize,
    address: SocketAddr,
    etcd: SocketAddr,
    settings: &[&str],
) -> Result<Process> {
    let mut serve = own_program::command();
    serve
        .args(["serve", "--node-id", &node.to_string()])
        .args(["--etcd", &etcd.to_string()])
        .args(["--listen", &address.to_string()])
        .args(["--peer-listen", "127.0.0.1:0"])
        .arg("--data-dir")
        .arg(cluster.logs_dir(node))
        .args(settings.iter().flat_map(|setting| ["--set", setting]));
    Process::start(&format!("node {node}"), &mut serve, cluster.dir.path())
}
