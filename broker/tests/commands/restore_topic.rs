//! Topics whose keys the store has lost.

use kafka_protocol::messages::DeleteTopicsRequest;
use rustix::process::Signal;
use serde_json::{Value, json};
use strandline_replicator::store::{EmbeddedStore, MetadataStore, Swap};

use crate::group_requests::NO_MEMBER;
use crate::harness::eventually_eq;
use crate::requests::{metadata, name, new_topic};
use crate::site::{Site, VALUES};

const COMMAND: &str = "`strandline restore-topic t --bootstrap-server HOST:PORT`";

/// Stops the nodes, and gives each key the value that `change` makes of it.
fn change_keys(site: &mut Site, keys: &[&str], change: impl Fn(&str, Value) -> Option<Value>) {
    site.stop(Signal::KILL);
    let store = EmbeddedStore::open(site.path("metadata")).unwrap();
    for key in keys {
        let entry = store.get(key).unwrap().unwrap();
        let swap = match change(key, serde_json::from_slice(&entry.value).unwrap()) {
            Some(value) => Swap::put(entry.key, Some(entry.version), value.to_string().into()),
            None => Swap::delete(entry.key, entry.version),
        };
        store.compare_and_swap(&[swap]).remove(0).unwrap();
    }
}

#[test]
fn a_lost_key_deletes_nothing_and_the_command_that_is_named_brings_the_topic_back() {
    let settings = [("retention.ms", "-1"), ("min.insync.replicas", "1")];
    let mut site = Site::with_records(2, &settings);
    site.connect().coordinator().commit_first(NO_MEMBER, 2);
    change_keys(&mut site, &["kafka/topics/t"], |_, _| None);
    site.start(2);
    site.process(0).wait_for_line(COMMAND);

    let mut client = site.connect();
    assert_eq!(client.call(9, &metadata("t", true)).topics[0].error_code, 5);
    let refusal = client.try_create(new_topic("t", 1, &[]));
    assert!(refusal.error_message.unwrap().contains(COMMAND));
    assert_eq!(client.coordinator().committed(), 2);
    let problem = site.described(&["/replicas/0/problem"]).to_string();
    assert!(problem.contains(COMMAND), "{problem}");

    let restored = site.ask("restore-topic t").succeeds();
    restored.prints("restored topic t, with 1 partition\n");
    site.expect_values("t", &VALUES);
    assert_eq!(site.append("t", "new"), 3);
    assert_eq!(client.coordinator().committed(), 2);
    assert_eq!(site.described(&["/min_isr"]), json!([1]));
    assert!(!site.process(0).stderr().contains("reconfiguring"));
    site.ask("restore-topic t").fails(1, "already exists");
    site.ask("restore-topic u").fails(1, "nothing to restore");
}

#[test]
fn a_value_that_does_not_decode_is_no_absence() {
    let mut site = Site::with_records(1, &[]);
    let set_format = |site: &mut Site, format: u32| {
        change_keys(site, &["kafka/topics/t"], |_, mut value| {
            value["format"] = json!(format);
            Some(value)
        });
        site.start(1);
    };
    set_format(&mut site, 3);
    site.process(0).wait_for_line("it has format version 3");
    let mut client = site.connect();
    assert_eq!(client.call(9, &metadata("t", true)).topics[0].error_code, 5);
    assert_eq!(client.try_create(new_topic("t", 1, &[])).error_code, 44);
    set_format(&mut site, 2);
    site.expect_values("t", &VALUES);
}

/// Version 1 deleted a topic by removing its key, and could create the next before the logs went.
#[test]
fn deletions_that_version_1_left_half_done_can_be_finished() {
    let mut site = Site::with_records(1, &[]);
    site.create("replaced", &[1], &[]);
    site.append("replaced", "old");
    let keys = ["kafka/format", "kafka/topics/t", "kafka/topics/replaced"];
    change_keys(&mut site, &keys, |key, _| {
        let settings = json!({ "own": {}, "inherited": {} });
        let successor = json!({ "tag": 1, "assignment": [[1]], "settings": settings });
        key.ends_with("replaced").then_some(successor)
    });
    site.start(1);
    assert_eq!(site.append("replaced", "new"), 0);

    site.process(0).wait_for_line(COMMAND);
    assert!(site.path("node-1/t-0").exists());
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![name("t")]);
    let deleted = site.connect().call(3, &delete.with_timeout_ms(30_000));
    assert_eq!(deleted.responses[0].error_code, 0);
    eventually_eq(|| site.path("node-1/t-0").exists(), false);
    site.ask("restore-topic t").fails(1, "nothing to restore");
}
