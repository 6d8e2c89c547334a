//! Bounds, the search for a rate, lists and baselines.

use std::fs;

use tempfile::TempDir;

use super::{failed, json_of, judged, names_in, run_unsynced};

const BRIEF: &str = "--replicas 1 --seconds 50ms";

#[test]
fn a_run_that_misses_a_bound_fails_and_is_not_called_sustained() {
    let dir = TempDir::new().unwrap();
    let run = |args: &str| run_unsynced(dir.path(), &format!("{BRIEF} {args}"));
    failed(&run("--rate 1k --max-p99 1ns --json"), "p99");
    failed(&run("--rate 1k --max-stall 1ns --json"), "stall");

    let missed = run("--rate 1k --max-p99 1ns");
    let text = String::from_utf8(missed.stdout).unwrap();
    assert_eq!(missed.status.code(), Some(1));
    assert!(text.contains("FAIL: the p99 is") && !text.contains("sustained"));

    let met = run("--in-flight 1 --max-p99 1h");
    assert!(met.status.success() && met.stdout.ends_with(b"verdict     PASS\n"));
}

#[test]
fn a_search_gives_the_run_at_the_highest_rate_that_passed() {
    let dir = TempDir::new().unwrap();
    // One record at a time, so that the rates and the logs stay small.
    let args = format!("{BRIEF} --find-rate --batch-bytes 1 --in-flight 1 --dir here --json");
    let (json, _) = judged(&run_unsynced(dir.path(), &args));
    let trials = json["search"]["trials"].as_array().unwrap();
    let passed = trials.iter().filter(|trial| trial["passed"] == true);
    let highest = passed.filter_map(|trial| trial["rate"].as_u64()).max();
    assert_eq!(json["search"]["highest_rate"].as_u64(), highest);
    assert_eq!(json["verdict"]["passed"], highest.is_some());
    assert!(highest.is_none() || json["rate"]["target"].as_u64() == highest);
    assert!(trials.iter().any(|trial| trial["passed"] == false));
    assert!(names_in(&dir.path().join("here")).is_empty());

    let args = format!("{args} --max-p99 1ns --report out.html");
    let json = failed(&run_unsynced(dir.path(), &args), "p99");
    assert!(json["search"]["highest_rate"].is_null(), "{json}");
    let page = fs::read_to_string(dir.path().join("out.html")).unwrap();
    assert!(page.contains("no rate passed") && page.contains("Search for the highest rate"));
}

#[test]
fn lists_make_one_table_in_which_each_run_meets_its_baseline() {
    let dir = TempDir::new().unwrap();
    let run = |args: &str| run_unsynced(dir.path(), &format!("{BRIEF} --rate 1k {args}"));
    let output = run("--record-bytes 100,4k --partitions 1,2 --json");
    let mut runs = json_of(&output);
    let shapes =
        runs.as_array().unwrap().iter().map(|run| {
            ["record_bytes", "partitions"].map(|key| run["setup"][key].as_u64().unwrap())
        });
    assert!(shapes.eq([[100, 1], [100, 2], [4096, 1], [4096, 2]]));
    let first = &runs[0];
    assert_eq!(first["version"], env!("CARGO_PKG_VERSION"));
    assert!(first["time"].as_str().unwrap().ends_with('Z') && first["host"]["name"].is_string());

    runs[3]["records_per_second"] = 1e12.into();
    runs[3]["host"]["name"] = "<img>".into();
    fs::write(dir.path().join("old.json"), runs.to_string()).unwrap();
    for (partitions, row) in [("2,3", "4 KiB, 2 partitions"), ("2", "records/s")] {
        let flags = "--record-bytes 4k --baseline old.json --report out.html";
        let output = run(&format!("{flags} --partitions {partitions}"));
        let text = String::from_utf8(output.stdout).unwrap();
        let is_compared = |line: &str| line.starts_with(row) && line.contains("-100.0%");
        assert!(text.lines().any(is_compared), "{text}");
        let page = fs::read_to_string(dir.path().join("out.html")).unwrap();
        assert!(page.contains("<td>-100.0%</td>") && page.contains(r#"class="old"#));
        assert!(page.contains("on &lt;img&gt;") && !page.contains("<img"));
        let has_no_match = page.contains("the baseline has no run of 4 KiB, 3 partitions");
        assert_eq!(has_no_match, partitions == "2,3");
    }
}
