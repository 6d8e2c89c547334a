//! Fixed rates, readers and the report.

use std::fs;

use tempfile::TempDir;

use super::{failed, json_of, run_unsynced};

#[test]
fn every_reader_gets_every_record_of_a_fixed_rate_run() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("in"), "line\n".repeat(200)).unwrap();
    let args = "--input in --rate 1000 --readers 2 --partitions 4 --json";
    let json = json_of(&run_unsynced(dir.path(), args));
    assert!(
        json["records"] == 200 && json["readers"]["records"] == 400,
        "{json}"
    );
    assert!(
        json["rate"]["target"] == 1000 && json["verified"] == true,
        "{json}"
    );
    // The schedule holds the records back, however quick the host.
    assert!(json["seconds"].as_f64() >= Some(0.2), "{json}");
    for (flow, records) in [(&json, 200.0), (&json["readers"], 400.0)] {
        let (mut start, mut counted) = (0.0, 0.0);
        for interval in flow["timeline"].as_array().unwrap() {
            let end = interval["end_seconds"].as_f64().unwrap();
            counted += interval["records_per_second"].as_f64().unwrap() * (end - start);
            start = end;
        }
        assert_eq!(counted.round(), records);
    }
}

#[test]
fn a_rate_out_of_reach_is_said_to_be_and_its_backlog_counts_as_latency() {
    let dir = TempDir::new().unwrap();
    let args = "--rate 1000000000 --seconds 0.01 --replicas 1 --batch-bytes 1 --in-flight 1 --json";
    let json = failed(&run_unsynced(dir.path(), args), "rate");
    let (sent, unsent) = (&json["records"], &json["rate"]["unsent_records"]);
    assert_eq!(
        sent.as_u64().unwrap() + unsent.as_u64().unwrap(),
        10_000_000
    );
    assert_eq!(json["rate"]["sustained"], false);
    // The last was due within 10 ms, and went out after a second of overtime.
    assert!(
        json["latency_us"]["max"].as_u64() >= Some(1_000_000),
        "{json}"
    );
}

#[test]
fn the_report_stands_alone_and_escapes_what_the_user_typed() {
    let dir = TempDir::new().unwrap();
    for (lines, charts) in [(0, 0), (1, 3), (5000, 3)] {
        fs::write(dir.path().join("<img>&"), "line\n".repeat(lines)).unwrap();
        let args =
            "--input <img>& --replicas 1 --readers 1 --catch-up --max-stall 1h --report out.html";
        let output = run_unsynced(dir.path(), args);
        assert!(output.status.success());
        assert!(
            String::from_utf8(output.stdout)
                .unwrap()
                .contains(match lines {
                    0 => "end to end  not measured",
                    _ => "end to end  p50",
                })
        );
        let page = fs::read_to_string(dir.path().join("out.html")).unwrap();
        assert_eq!(page.matches(r#"<svg role="img""#).count(), charts);
        assert!(page.contains("the lines of &lt;img&gt;&amp;"));
        for unwanted in ["<img", "<script", "<link", "://", "url(", "NaN", "inf%"] {
            assert!(!page.contains(unwanted), "{unwanted}");
        }
    }
}
