//! Opening recovers and adopts logs on several threads, and that does not show in its results.

use std::fs;

use strandline_engine::{Engine, Finding};

use crate::fixture::records::{Contents, contents, fill};
use crate::fixture::{Node, create, files, log};

const LOGS: usize = 24;

fn partition(index: usize) -> String {
    format!("a-{index}")
}

/// Logs of unlike sizes, so that they do not finish in the order in which they were begun.
fn populate(engine: &Engine) -> Vec<Contents> {
    let fill = |index| fill(&create(engine, &partition(index)), 5 + index * 7 % 30);
    (0..LOGS).map(fill).collect()
}

fn check_contents(engine: &Engine, expected: &[Contents]) {
    for (index, expected) in expected.iter().enumerate() {
        assert_eq!(contents(&log(engine, &partition(index))), *expected);
    }
}

/// The findings of opening a copy of `node`, which holds `expected`. Four files allow one thread.
fn findings(node: &Node, max_open_files: usize, expected: &[Contents]) -> Vec<String> {
    let copy = node.copy();
    let builder = copy.builder().max_open_files(max_open_files);
    let (engine, report) = builder.open().unwrap();
    check_contents(&engine, expected);
    let findings = report.findings().iter();
    let of_logs =
        findings.filter(|it| matches!(it, Finding::TornTail { .. } | Finding::Adopted { .. }));
    let dir = copy.dir().to_str().unwrap();
    of_logs.map(|it| it.to_string().replace(dir, "")).collect()
}

fn tear_every_log(node: &Node) {
    for index in 0..LOGS {
        let last = node.segments(&partition(index)).pop().unwrap();
        files::overwrite(&last, files::len(&last), &[0xff; 100]);
    }
}

#[test]
fn recovery_finds_the_same_in_the_same_order_as_on_one_thread() {
    let node = Node::new();
    let engine = node.open();
    let expected = populate(&engine);
    engine.close().unwrap();
    tear_every_log(&node);

    let serial = findings(&node, 4, &expected);
    assert_eq!(serial.len(), LOGS);
    assert_eq!(findings(&node, 128, &expected), serial);
}

#[test]
fn so_does_adoption() {
    let node = Node::new();
    let engine = node.open();
    let expected = populate(&engine);
    engine.close().unwrap();
    for ours in files::with_prefix(node.dir(), "strandline.") {
        fs::remove_file(ours).unwrap();
    }
    tear_every_log(&node);

    let serial = findings(&node, 4, &expected);
    assert_eq!(serial.len(), 2 * LOGS);
    assert_eq!(findings(&node, 128, &expected), serial);
}
