use std::fs;
use std::net::TcpListener;

use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use rustix::process::Signal;
use serde_json::json;

use crate::certificates::Authority;
use crate::fixture::LogDir;
use crate::group_requests::NO_MEMBER;
use crate::harness::{Cluster, eventually_eq};
use crate::requests::new_topic;
use crate::site::{Site, rot};

#[test]
fn each_replica_is_shown_as_a_row_and_as_json() {
    let mut site = Site::with_records(2, &[]);
    site.create("other", &[2], &[]);
    let table = "\
        PARTITION  LEADER  EPOCH  ISR  ELIGIBLE  REPLICA  LEO  HW  LAG  BYTES  STANDING\n\
        other-0    2       0      2    -         2        0    0   0    0      trusted\n\
        t-0        1       0      1,2  -         1        3    3   0    213    trusted\n\
        t-0        1       0      1,2  -         2        3    3   0    213    trusted\n";
    eventually_eq(|| site.ask("describe").succeeds().stdout, table.into());

    site.connect().coordinator().commit_first(NO_MEMBER, 1);
    let lag = "\nPARTITION  OFFSET  LAG  GROUP\nt-0        1       2    g\n";
    site.ask("describe --topic t").succeeds().prints(lag);

    let all = site.ask("describe --topic t --json").succeeds().json();
    let replicas = [1, 2].map(|node| {
        json!({
            "node": node, "standing": "trusted", "problem": null, "lag": 0, "size_bytes": 213,
            "log_start_offset": 0, "high_watermark": 3, "log_end_offset": 3,
        })
    });
    let partition = json!({
        "partition": "t-0", "leader": 1, "epoch": 0, "unclean_epoch": null,
        "min_isr": 2, "isr": [1, 2], "eligible": [], "replicas": replicas,
        "groups": [{ "group": "g", "offset": 1, "lag": 2 }],
    });
    assert_eq!(all["partitions"], json!([partition]));
    let second = json!({ "node": 2, "address": site.addresses()[1], "reachable": true });
    assert_eq!(all["nodes"][1], second);
    site.ask("describe --topic none")
        .fails(1, "there is no topic none");

    site.stop(Signal::TERM);
    site.start(1);
    site.wait_for_isr(&[1]);
    let down = site.described(&["/eligible", "/replicas/1/standing", "/replicas/1/lag"]);
    assert_eq!(down, json!([[2], "down", null]));
}

#[test]
fn rot_in_a_last_copy_is_named() {
    let mut site = Site::with_records(1, &[]);
    site.stop(Signal::TERM);
    site.damage(1, rot);
    site.start(1);
    eventually_eq(|| site.connect().read("t", 1).error_code, 56);
    (site.ask("describe").prints("trusted (")).prints("00.log is damaged at byte 71");
}

#[test]
fn a_long_list_comes_in_pages() {
    let mut site = Site::with_records(2, &[]);
    site.stop(Signal::TERM);
    site.start(1);
    // On the node that is down, they cost no files.
    let on_node_2 = (0..1100).map(|index| {
        CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(vec![2.into()])
    });
    let topic = new_topic("many", -1, &[]).with_assignments(on_node_2.collect());
    let request = CreateTopicsRequest::default().with_timeout_ms(0);
    let created = site.connect().call(4, &request.with_topics(vec![topic]));
    assert_eq!(created.topics[0].error_code, 0, "{created:?}");
    eventually_eq(|| site.ask("describe").stdout.lines().count(), 1 + 1100 + 2);
}

#[test]
fn a_server_that_is_silent_or_no_node_is_named_and_passed_over() {
    let site = Site::with_records(1, &[]);
    let [silent, rude] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let (silent_at, rude_at) = (silent.local_addr().unwrap(), rude.local_addr().unwrap());
    std::thread::spawn(move || rude.incoming().take(2).for_each(drop));
    let describe = |servers: String| {
        site.run(&format!(
            "describe --timeout 1 --bootstrap-server {servers}"
        ))
    };
    describe(format!("{silent_at},{rude_at}"))
        .fails(1, &format!("cannot ask {silent_at}: no answer in 1 s"))
        .fails(1, &format!("cannot ask {rude_at}: it hung up"));
    let passed_over = describe(format!("{rude_at},{}", site.addresses()[0]));
    passed_over.succeeds().prints("t-0");
}

#[test]
fn tls_takes_an_authority_and_a_certificate() {
    let (keys, ours, theirs) = (LogDir::empty(), Authority::new(), Authority::new());
    for (name, authority) in [("ours", &ours), ("theirs", &theirs)] {
        let identity = authority.issue(&["127.0.0.1"]);
        fs::write(keys.path(&format!("{name}.ca")), authority.pem()).unwrap();
        fs::write(keys.path(&format!("{name}.cert")), identity.chain_pem).unwrap();
        fs::write(keys.path(&format!("{name}.key")), identity.key_pem).unwrap();
    }
    let file =
        |setting: &str, name: &str| format!("ssl.{setting}.location={}", keys.path(name).display());
    let settings = [
        "listeners=SSL://127.0.0.1:0",
        "ssl.client.auth=required",
        &file("keystore", "ours.cert"),
        &file("key", "ours.key"),
        &file("truststore", "ours.ca"),
    ];
    let cluster = Cluster::start(2, &settings);
    let node = cluster.process.addresses[0];
    let run = |arguments: &str| keys.run(&format!("{arguments} --bootstrap-server {node}"));

    let accepted = "--cacert ours.ca --cert ours.cert --key ours.key";
    let nodes = &run(&format!("describe --json {accepted}"))
        .succeeds()
        .json()["nodes"];
    assert_eq!(
        [&nodes[0]["reachable"], &nodes[1]["reachable"]],
        [true, true]
    );
    run(&format!("elect t-0 {accepted}")).fails(1, "there is no partition t-0");
    for (flags, code, reason) in [
        ("", 1, "does it need --cacert"),
        (
            "--cacert theirs.ca",
            1,
            "TLS failed: invalid peer certificate",
        ),
        ("--cacert ours.ca", 1, "TLS"),
        (
            "--cacert ours.ca --cert theirs.cert --key theirs.key",
            1,
            "TLS",
        ),
        (
            "--cacert ours.ca --cert ours.cert --key theirs.key",
            2,
            "is not the key's",
        ),
        ("--cacert ours.key", 2, "--cacert: it has no"),
    ] {
        assert_eq!(
            run(&format!("describe {flags}")).fails(code, reason).stdout,
            ""
        );
    }
}
