//! A node that is paused misses news, and must not act on what it knew.

use kafka_protocol::messages::FetchRequest;
use rustix::process::Signal;

use super::site::{NODES, Site};
use crate::client::{Client, Sent};
use crate::harness::eventually_eq;
use crate::requests::{fetch, fetched, text, values};
use crate::topics::delete;

/// The reply's error code, or `None` if the node hung up instead.
#[track_caller]
fn receive_no_record(client: &mut Client, sent: Sent<FetchRequest>) -> Option<i16> {
    let reply = fetched(client.receive_unless_closed(sent)?);
    assert_eq!(values(&reply), [""; 0]);
    Some(reply.error_code)
}

#[test]
#[ignore = "needs root and etcd"]
fn no_node_serves_a_topic_once_its_deletion_is_answered() {
    // The leader, and then a follower, which serves a client that names a rack.
    for paused in [1, 3] {
        let (site, request) = (Site::start(), fetch("t", 0, 0).with_rack_id(text("any")));
        let mut readers = [(); 8].map(|()| site.connect(paused));
        for reader in &mut readers {
            eventually_eq(|| values(&fetched(reader.call(11, &request))).len(), 1);
        }
        let ask = |node| {
            let mut client = site.connect(node);
            let sent = client.send(11, &request);
            receive_no_record(&mut client, sent)
        };

        site.node(paused).freeze();
        assert_eq!(delete(&mut site.connect(2), 3, "t", 25_000), 0);
        for node in NODES.into_iter().filter(|&node| node != paused) {
            ask(node);
        }
        // These are in its sockets when it wakes, and race with the news of the deletion.
        let asked = readers.each_mut().map(|reader| reader.send(11, &request));
        site.node(paused).signal(Signal::CONT);
        for (reader, sent) in readers.iter_mut().zip(asked) {
            receive_no_record(reader, sent);
        }
        eventually_eq(|| ask(paused), Some(3));
    }
}
