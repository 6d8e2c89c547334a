//! A node that cannot do its job sends its clients away.

use std::time::Instant;

use kafka_protocol::messages::ApiVersionsRequest;
use rustix::process::Signal;

use crate::harness::{Process, eventually_eq};
use crate::processes::{NO_FAILURE_DETECTION, Processes};
use crate::proxy::Proxy;
use crate::topics::delete;

#[test]
#[ignore = "needs etcd"]
fn a_node_that_is_cut_off_hangs_up_and_tells_only_probes_and_operators_why() {
    let mut cluster = Processes::start(&[]);
    let proxy = Proxy::to(&cluster.etcd.endpoints());
    cluster.nodes[0].stop(Signal::TERM);
    cluster.nodes[0] = Process::start(&mut cluster.command(1, &proxy.address.to_string()));
    let mut idle = cluster.connect(1);
    idle.topic("t");

    proxy.set_open(false);
    idle.expect_hangup();
    let (status, why) = cluster.node(1).get("/ready");
    assert!(status == 503 && why.contains("cut off"), "{status} {why}");
    let mut newcomer = cluster.connect(1);
    newcomer.send(0, &ApiVersionsRequest::default());
    newcomer.expect_hangup();
    let refusal = cluster.ask(1, "describe").unwrap_err();
    assert!(refusal.contains("node 1 serves no clients"), "{refusal}");
    assert_eq!(cluster.node(2).get("/ready").0, 200);

    proxy.set_open(true);
    eventually_eq(|| cluster.node(1).get("/ready").0, 200);
    assert_eq!(cluster.connect(1).topic("t").error_code, 0);
}

#[test]
#[ignore = "needs etcd"]
fn with_the_store_down_for_all_the_nodes_stay_ready_and_keep_their_clients() {
    let mut cluster = Processes::start(&[]);
    let mut client = cluster.connect(1);
    client.append("t", "before");
    cluster.etcd.kill(0);
    // Several leases' time.
    let began = Instant::now();
    while began.elapsed().as_secs() < 6 {
        client.append("t", "during");
        assert!(cluster.nodes.iter().all(|node| node.get("/ready").0 == 200));
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_deletion_times_out_while_a_paused_node_may_still_serve_the_records() {
    let cluster = Processes::start(&NO_FAILURE_DETECTION);
    let mut admin = cluster.connect(1);
    admin.append("t", "private");
    cluster.node(3).freeze();
    assert_eq!(delete(&mut admin, 3, "t", 1000), 7);
    eventually_eq(|| admin.topic("t").error_code, 3);

    // A client that tries again takes "unknown topic" for success.
    assert_eq!(delete(&mut cluster.connect(2), 3, "t", 300), 7);
    cluster.node(3).signal(Signal::CONT);
    assert_eq!(delete(&mut admin, 3, "t", 20_000), 3);
    assert!(!cluster.dir(3).join("t-0").exists());
}
