//! Slips and faults that only nodes on etcd can meet.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::client::Client;
use crate::etcd_server::EtcdCluster;
use crate::harness::{Process, eventually_eq, serve};
use crate::processes::Port;
use crate::requests::{batch, values};
use crate::scrape::METRICS;

fn node_1(dir: &Path, etcd: &EtcdCluster, peer_listen: &str) -> Command {
    let mut command = serve(dir, &["offsets.topic.num.partitions=1"]);
    command.args(["--node-id", "1", "--etcd", &etcd.endpoints()]);
    command.args(["--listen", "127.0.0.1:0", "--peer-listen", peer_listen]);
    command.args(METRICS);
    command
}

#[test]
#[ignore = "needs etcd"]
fn a_second_process_with_a_running_nodes_id_is_refused() {
    let (etcd, port) = (EtcdCluster::start(1), Port::reserve());
    let (dirs, address) = (
        [(); 2].map(|()| tempfile::tempdir().unwrap()),
        port.address().to_string(),
    );
    let mut holder = Process::start(&mut node_1(dirs[0].path(), &etcd, &address));
    let mut client = Client::connect(holder.addresses[0]);
    client.create("t", 1, &[]);
    eventually_eq(|| client.write("t", batch("before")).error_code, 0);

    let mut command = node_1(dirs[1].path(), &etcd, "127.0.0.1:0");
    let mut newcomer = Process::spawn(&mut command);
    assert!(newcomer.wait_for_line("is in use").contains(&address));
    assert_eq!(newcomer.wait().code(), Some(1));
    eventually_eq(|| client.write("t", batch("after")).error_code, 0);
    assert_eq!(values(&client.read("t", 0))[0], "before");

    // As after a change of disk, it waits out the lease of a holder that is dead.
    holder.stop(Signal::KILL);
    Process::start(&mut command);
}

#[test]
#[ignore = "needs etcd"]
fn an_etcd_that_is_out_of_space_is_logged_and_shown_in_the_metrics() {
    let (etcd, dir) = (EtcdCluster::start(1), tempfile::tempdir().unwrap());
    let mut command = node_1(dir.path(), &etcd, "127.0.0.1:0");
    let mut node = Process::start(&mut command);
    let alarm = |node: &Process| node.scrape()["metadata_store_alarm{node=1}"];
    assert_eq!(alarm(&node), 0.0);
    etcd.set_no_space_alarm(true);
    assert!(node.wait_for_line("etcdctl alarm disarm").contains("ERROR"));
    eventually_eq(|| alarm(&node), 1.0);
    etcd.set_no_space_alarm(false);
    eventually_eq(|| alarm(&node), 0.0);

    node.stop(Signal::TERM);
    etcd.set_no_space_alarm(true);
    Process::spawn(&mut command).wait_for_line("etcdctl alarm disarm");
}

#[test]
#[ignore = "needs etcd"]
fn a_lease_that_etcd_revokes_early_is_warned_of_and_replaced() {
    let (etcd, dir) = (EtcdCluster::start(1), tempfile::tempdir().unwrap());
    let mut command = node_1(dir.path(), &etcd, "127.0.0.1:0");
    let node = Process::start(command.args(["--set", "broker.session.timeout.ms=8000"]));
    etcd.revoke_leases();
    assert!(node.wait_for_line("3.4.31 and 3.5.13").contains("WARN"));
    node.wait_for_line("has registered again");
}
