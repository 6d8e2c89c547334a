//! `--workload`.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::{assert_refused, json_of, run_unsynced};

const FILE: &str = "\u{feff}# As an editor on Windows saves it\r
name: <b>two</b> topics\r
topics: 2\r
partitionsPerTopic: 3\r
messageSize: 200\r
subscriptionsPerTopic: 1\r
producersPerTopic: 1\r
producerRate: 500\r
testDurationMinutes: 0.002\r
colour: blue\r
";

#[test]
fn a_file_sets_the_load_where_no_flag_does_and_what_is_not_honoured_is_named() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("w.yaml"), FILE).unwrap();
    let args = "--workload w.yaml --warm-up 0 --record-bytes 50 --report out.html --json";
    let json = json_of(&run_unsynced(dir.path(), args));
    let setup = ["partitions", "record_bytes", "readers"].map(|key| &json["setup"][key]);
    assert_eq!(json!(setup), json!([6, 50, 1]));
    let unsent = json["rate"]["unsent_records"].as_u64().unwrap();
    assert_eq!(json["records"], 60 - unsent);

    let warnings = json["warnings"].as_array().unwrap().iter();
    let keys = warnings.filter_map(|it| {
        let rest = it.as_str()?.strip_prefix("the workload's ")?;
        Some(rest.split_once(" is not honoured")?.0)
    });
    assert!(keys.eq(["topics", "colour"]), "{json}");
    let page = fs::read_to_string(dir.path().join("out.html")).unwrap();
    assert!(page.contains("&lt;b&gt;two&lt;/b&gt; topics"));
}

#[test]
fn a_file_that_cannot_be_run_is_refused_with_the_cause() {
    let dir = TempDir::new().unwrap();
    for (from, to, complaint) in [
        ("messageSize", "size", "messageSize"),
        ("200", "large", "line 5"),
        ("topics: 2", "topics: 50000", "is 150000"),
        ("colour: blue", "topics: 1", "duplicate"),
        ("500", "0\nconsumerBacklogSizeGB: 1", "give a --rate"),
    ] {
        fs::write(dir.path().join("w.yaml"), FILE.replace(from, to)).unwrap();
        let code = if complaint.contains("--rate") { 2 } else { 1 };
        assert_refused(
            &run_unsynced(dir.path(), "--workload w.yaml"),
            code,
            complaint,
        );
    }
}
