//! What `acks=1` and `acks=all` are each worth when nodes die.

use kafka_protocol::ResponseError::{NotEnoughReplicas, RequestTimedOut};

use super::QUICK_FAILOVER;
use super::observe::{NODES, all_but, values_on_disk};
use super::program::{confluent, java, kcat};
use crate::harness::eventually_eq;
use crate::processes::Processes;
use crate::requests::{self, batch, written};

#[test]
#[ignore = "needs etcd, Kafka's tools, kcat and confluent-kafka"]
fn a_failover_drops_an_unreplicated_write_and_keeps_every_committed_one() {
    let mut cluster = Processes::start(&QUICK_FAILOVER);
    let produce = |node, settings| confluent(node, &format!("produce t {settings}"));
    let consume = |node| kcat(node, "-C -t t -e -X isolation.level=read_uncommitted").succeeds();
    let safely = "acks=all enable.idempotence=true";
    let committed = ["first", "second", "third"];

    let mut producer = produce(cluster.address(1), safely);
    assert_eq!(producer.feed(&committed[..2]).succeeds(), ["0", "1"]);
    let leader = cluster.leaders_once_in_sync("t", &NODES)[0];
    let (node, followers) = (cluster.address(leader), all_but(leader));
    for follower in followers {
        cluster.kill(follower);
    }

    // As in Kafka 4, a write that comes before the ISR has shrunk enters the log and times out.
    let early = requests::produce("t", 0, -1, batch("early")).with_timeout_ms(500);
    let early = written(cluster.connect(leader).call(8, &early));
    let mut held = committed[..2].to_vec();
    if early.error_code == RequestTimedOut.code() {
        held.push("early");
    } else {
        assert_eq!(early.error_code, NotEnoughReplicas.code());
    }
    cluster.leaders_once_in_sync("t", &[leader]);

    let offsets = produce(node, "acks=1").feed(&["doomed"]).succeeds();
    assert_eq!(offsets, [held.len().to_string()]);
    held.push("doomed");
    assert_eq!(consume(node), committed[..2]);

    let said = (produce(node, "acks=all retries=0").feed(&["refused"])).fails();
    assert!(said.contains("NOT_ENOUGH_REPLICAS,"), "{said}");
    let line = "console-producer --topic t --producer-property acks=all --request-timeout-ms 30000";
    let mut console = java(node, line);
    console.feed(&["refused"]).succeeds();
    let log = console.log().concat();
    assert!(log.contains("NotEnoughReplicasException"), "{log}");
    assert_eq!(values_on_disk(cluster.dir(leader), "t-0"), held);

    cluster.kill(leader);
    for follower in followers {
        cluster.start_again(follower);
    }
    let successor = cluster.leaders_once_in_sync("t", &followers)[0];
    let mut producer = produce(cluster.address(successor), safely);
    assert_eq!(producer.feed(&committed[2..]).succeeds(), ["2"]);

    cluster.start_again(leader);
    cluster.leaders_once_in_sync("t", &NODES);
    for id in NODES {
        let on_disk = || values_on_disk(cluster.dir(id), "t-0");
        eventually_eq(on_disk, committed.map(String::from).to_vec());
    }
    assert_eq!(consume(node), committed);
}
