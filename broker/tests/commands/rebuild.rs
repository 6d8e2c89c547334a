use std::fs;
use std::time::Duration;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{DeleteTopicsRequest, DescribeConfigsRequest};
use rustix::process::Signal;
use serde_json::json;
use strandline_engine::{Batch, Engine, Epoch, Log, LogConfig};

use crate::client::Client;
use crate::fixture::files;
use crate::group_requests::NO_MEMBER;
use crate::harness::{eventually_eq, serve};
use crate::requests::{name, text};
use crate::site::{Site, VALUES};

const REBUILD: &str = "store rebuild --data-dir . --yes";

pub fn lose_store(site: &mut Site, signal: Signal) {
    site.stop(signal);
    fs::rename(site.path("metadata"), site.path("lost")).unwrap();
}

pub fn setting(site: &Site, topic: &str, key: &str) -> String {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text(topic))
        .with_configuration_keys(Some(vec![text(key)]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let value = site
        .connect()
        .call(2, &request)
        .results
        .remove(0)
        .configs
        .remove(0)
        .value;
    value.unwrap().to_string()
}

/// Works on a stopped node's copy of `t-0`.
fn with_log(site: &Site, node: i32, work: impl FnOnce(&Log)) {
    let builder = Engine::builder(site.path(&format!("node-{node}")));
    let (engine, _) = builder.journal_bytes(1 << 20).open().unwrap();
    let claim = engine.claim_for_repair().unwrap();
    work(&claim.log(&"t-0".parse().unwrap()).unwrap());
    engine.close().unwrap();
}

#[test]
fn a_killed_cluster_comes_back_with_its_records_settings_and_offsets() {
    let mut site = Site::with_records(3, &[("retention.ms", "-1"), ("segment.bytes", "100")]);
    site.connect().coordinator().commit_first(NO_MEMBER, 2);
    site.stop(Signal::TERM);
    // Node 3 falls behind, and so must not lead.
    site.start(2);
    site.wait_for_isr(&[1, 2]);
    let producer = site.producer_id();
    let ancient = Batch::builder()
        .timestamp(1)
        .producer(producer, 0, 0)
        .record(None, Some(b"old"));
    let ancient = ancient.build().unwrap().bytes().clone();
    let write = |site: &Site| {
        let nodes = site.addresses().into_iter();
        let mut written = nodes.map(|node| Client::connect(node).write("t", ancient.clone()));
        written
            .find(|it| it.error_code == 0)
            .map(|it| it.base_offset)
    };
    eventually_eq(|| write(&site), Some(3));
    let epoch = site.described(&["/epoch"])[0].as_u64().unwrap();
    site.run(REBUILD).fails(1, "node-1 is in use");
    lose_store(&mut site, Signal::KILL);

    let before = files(&site.path("node-1"));
    site.run(REBUILD)
        .succeeds()
        .prints("rebuilt the store: 2 topics, 2 partitions\n");
    assert!(files(&site.path("node-1")) == before);
    site.run(REBUILD).fails(1, "it may be a finished rebuild");
    site.start(3);
    site.wait_for_isr(&[1, 2, 3]);
    let state = site.described(&["/epoch", "/unclean_epoch"]);
    assert!(
        state[0].as_u64().unwrap() > epoch && state[1].is_null(),
        "{state}"
    );
    assert_ne!(site.producer_id(), producer);
    eventually_eq(|| write(&site), Some(3));
    assert_eq!(site.append("t", "new"), 4);
    site.expect_values("t", &[&VALUES[..], &["old", "new"]].concat());
    assert_eq!(site.connect().coordinator().committed(), 2);
    assert_eq!(setting(&site, "t", "retention.ms"), "-1");
    assert_eq!(
        setting(&site, "__consumer_offsets", "cleanup.policy"),
        "compact"
    );
    let log = site.process(0).stderr();
    assert!(
        !log.contains("reconfiguring") && !log.contains("deleting"),
        "{log}"
    );

    // Should the old store turn up again, the logs refuse it.
    site.stop(Signal::KILL);
    fs::remove_dir_all(site.path("metadata")).unwrap();
    fs::rename(site.path("lost"), site.path("metadata")).unwrap();
    let serve = site.run("serve --data-dir . --nodes 3 --listen 127.0.0.1:0");
    serve.fails(1, "a cluster that this metadata store does not hold");
}

#[test]
fn logs_that_have_forked_get_no_leader_until_one_is_chosen() {
    let mut site = Site::with_records(2, &[]);
    lose_store(&mut site, Signal::TERM);
    for (node, epoch, value) in [(1, 7, "older"), (2, 8, "newer")] {
        with_log(&site, node, |log| {
            log.begin_epoch(Epoch::new(epoch)).unwrap();
            let batch = Batch::builder()
                .record(None, Some(value.as_bytes()))
                .build();
            log.append(batch.unwrap()).unwrap();
        });
    }
    let warnings = site.run(REBUILD).succeeds().stdout;
    assert!(
        warnings.contains("--unclean names one: t-0\n"),
        "{warnings}"
    );
    site.start(2);
    let look = || site.described(&["/leader", "/replicas/0/standing", "/replicas/1/standing"]);
    eventually_eq(look, json!([null, "trusted", "trusted"]));
    let forced = site.ask("elect t-0 --to 1 --unclean --yes").succeeds();
    forced.prints("node 2: loses offsets 3..4, which may have been acknowledged\n");
    site.expect_values("t", &[&VALUES[..], &["older"]].concat());
}

#[test]
fn of_two_settings_the_one_that_keeps_more_is_taken() {
    let mut site = Site::with_records(2, &[("retention.ms", "1000000")]);
    lose_store(&mut site, Signal::TERM);
    let longer = |config: LogConfig| config.retention_time(Some(Duration::from_secs(2000)));
    with_log(&site, 2, |log| {
        log.reconfigure(longer(log.config())).blocking().unwrap()
    });
    let warnings = site.run(REBUILD).succeeds().stdout;
    assert!(
        warnings.contains("the ones that keep the most: t-0\n"),
        "{warnings}"
    );
    site.start(2);
    assert_eq!(setting(&site, "t", "retention.ms"), "2000000");
}

#[test]
fn a_log_from_before_a_deletion_is_left_out_only_when_named() {
    let mut site = Site::with_records(2, &[]);
    site.stop(Signal::TERM);
    site.start(1);
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![name("t")]);
    assert_eq!(site.connect().call(3, &delete).responses[0].error_code, 0);
    site.create("t", &[1], &[]);
    site.append("t", "again");
    lose_store(&mut site, Signal::TERM);

    let refusal = site.run(REBUILD).fails(1, "two logs claim one name").stderr;
    let unfinished = serve(site.dir.path(), &[""; 0])
        .args(["--listen", "127.0.0.1:0"])
        .output();
    assert_eq!(unfinished.unwrap().status.code(), Some(1));
    let absent = format!("{REBUILD} --leave-out {}", "0".repeat(16));
    site.run(&absent).fails(1, "matches no log");
    let (earlier, _) = refusal.split_once(" (t-0 on node 2)").unwrap();
    let earlier = earlier.split_whitespace().last().unwrap();
    site.run(&format!(
        "{REBUILD} --leave-out {earlier} --replication-factor 2"
    ))
    .fails(1, "t-0 cannot have 2 replicas");
    site.run(&format!("{REBUILD} --leave-out {earlier}"))
        .succeeds()
        .prints(&format!("left out: t-0 ({earlier}"));
    site.start(2);
    assert_eq!(site.append("t", "more"), 1);
    site.stop(Signal::TERM);
    assert_eq!(site.run("dump node-1/t-0 --values").stdout, "again\nmore\n");
    assert_eq!(
        site.run("dump node-2/t-0 --values").stdout,
        VALUES.join("\n") + "\n"
    );
}

#[test]
fn a_damaged_store_is_not_written_over() {
    let mut site = Site::with_records(1, &[]);
    site.stop(Signal::KILL);
    fs::write(site.path("metadata/metadata.redb"), "garbage").unwrap();
    site.run(REBUILD).fails(1, "move ./metadata away");
    assert_eq!(
        fs::read(site.path("metadata/metadata.redb")).unwrap(),
        b"garbage"
    );
}
