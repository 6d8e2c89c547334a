//! Apache Kafka itself as the judge of how we read its logs, and of the logs that we write.

mod dump;
mod ours;
mod process;
mod theirs;
mod view;
mod workload;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rustix::process::Signal;
use strandline_engine::inspect::Inspector;

use self::dump::Dump;
use self::ours::Ours;
use self::process::Broker;
use self::theirs::Theirs;
use self::view::View;
use self::workload::{MIXED, Workload, views};
use crate::directories::segments;

fn assert_same(when: &str, kafkas: &BTreeMap<&str, View>, ours: &BTreeMap<&str, View>) {
    let mut report = String::new();
    for (topic, view) in kafkas {
        for difference in view.differences(&ours[topic]) {
            report += &format!("\n{topic}: {difference}");
        }
    }
    assert!(report.is_empty(), "{when}:{report}");
}

fn assert_verifies(root: &Path) {
    let inspection = Inspector::new().verify(root).unwrap();
    let notes: Vec<_> = inspection.notes().collect();
    assert!(notes.is_empty(), "{notes:#?}");
}

/// One test, because each start of Kafka takes seconds.
#[test]
#[ignore = "needs Java, and `.ci/kafka/kafka install`"]
fn kafka_and_the_engine_take_turns_on_one_directory_and_serve_the_same() {
    let mut home = tempfile::tempdir().unwrap();
    home.disable_cleanup(true);
    println!("a failure leaves the files in {}", home.path().display());
    let mut workload = Workload::new();

    let broker = Broker::start(home.path());
    let root = broker.log_dir.clone();
    let mut theirs = Theirs::connect(&broker);
    theirs.create_topics();
    let kafkas = workload.take_turn(&mut theirs);
    drop(theirs);
    broker.stop(Signal::TERM);

    assert_verifies(&root);
    let mut ours = Ours::open(&root);
    assert_same("after Kafka's turn", &kafkas, &views(&mut ours));
    ours.configure_topics();
    let served = workload.take_turn(&mut ours);
    ours.close();
    assert_verifies(&root);
    Dump::of(&root).assert_accepts(&served);

    let broker = Broker::start(home.path());
    let mut theirs = Theirs::connect(&broker);
    assert_same("after our turn", &views(&mut theirs), &served);
    let output = broker.output();
    // By the logger's name: a stack trace of some race within Kafka may name the package too.
    let is_about_logs =
        |line: &&str| line.starts_with('[') && line.contains(" org.apache.kafka.storage.");
    assert_eq!(output.lines().find(is_about_logs), None);
    let kafkas = workload.take_turn(&mut theirs);
    drop(theirs);
    broker.stop(Signal::KILL);

    let mut ours = Ours::open(&root);
    assert_same("after Kafka was killed", &kafkas, &views(&mut ours));
    ours.close();
    assert_verifies(&root);
    home.disable_cleanup(false);
}

#[test]
#[ignore = "needs Java, and `.ci/kafka/kafka install`"]
fn kafkas_dump_tool_accepts_our_logs_until_they_are_spoiled() {
    let root = tempfile::tempdir().unwrap();
    let mut ours = Ours::open(root.path());
    ours.configure_topics();
    let served = Workload::new().take_turn(&mut ours);
    ours.close();
    Dump::of(root.path()).assert_accepts(&served);

    type Spoil = fn(&mut Vec<u8>);
    let cases: [(&str, Spoil, &str); 5] = [
        ("log", |bytes| bytes[20] ^= 1, "isvalid: false"),
        ("log", |bytes| bytes[7] ^= 1, "Non-consecutive offsets"),
        ("log", |bytes| bytes.extend([1; 5]), "5 invalid bytes"),
        ("index", |bytes| bytes[3] ^= 1, "Mismatches in"),
        ("timeindex", |bytes| bytes[7] ^= 1, "timestamp mismatch"),
    ];
    let first = &segments(&root.path().join(format!("{MIXED}-0")))[&0];
    for (extension, spoil, _) in cases {
        let path = first.with_extension(extension);
        let mut bytes = fs::read(&path).unwrap();
        spoil(&mut bytes);
        fs::write(path, bytes).unwrap();
    }
    let complaints = Dump::of(root.path()).complaints;
    for (_, _, expected) in cases {
        let is_made = complaints.iter().any(|it| it.contains(expected));
        assert!(is_made, "no {expected:?} in {complaints:#?}");
    }
}
