//! A node that cannot do its job sends its clients away.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use kafka_protocol::messages::ApiVersionsRequest;
use rustix::process::Signal;

use crate::harness::{Process, eventually_eq};
use crate::processes::{NO_FAILURE_DETECTION, Processes};
use crate::topics::delete;

/// Passes connections on to etcd, while it is open.
struct Proxy {
    address: SocketAddr,
    streams: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Proxy {
    fn to(etcd: &str) -> Self {
        let etcd: SocketAddr = etcd.trim_start_matches("http://").parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap(),
            streams: Arc::new(Mutex::new(Some(Vec::new()))),
        };
        let streams = proxy.streams.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Some(open) = &mut *streams.lock().unwrap()
                    && let Ok(server) = TcpStream::connect(etcd)
                {
                    for (from, to) in [(&client, &server), (&server, &client)] {
                        let [mut from, mut to] = [from, to].map(|it| it.try_clone().unwrap());
                        thread::spawn(move || {
                            (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))
                        });
                    }
                    open.push(client);
                }
            }
        });
        proxy
    }

    fn set_open(&self, is_open: bool) {
        let former = std::mem::replace(&mut *self.streams.lock().unwrap(), is_open.then(Vec::new));
        (former.iter().flatten()).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}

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
}
