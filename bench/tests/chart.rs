//! `strandline-bench chart`, as a user runs it.

#![cfg(test)]

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

/// The SVG, or the complaint.
fn chart(runs: &[Value]) -> Result<String, String> {
    let dir = TempDir::new().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline-bench"));
    command.current_dir(&dir).args(["chart", "-o", "chart.svg"]);
    for (index, run) in runs.iter().enumerate() {
        let name = format!("run-{index}.json");
        fs::write(dir.path().join(&name), run.to_string()).unwrap();
        command.arg(name);
    }
    let output = command.output().unwrap();
    let svg = fs::read_to_string(dir.path().join("chart.svg"));
    assert_eq!(output.status.code(), Some(svg.is_err().into()));
    svg.map_err(|_| String::from_utf8(output.stderr).unwrap())
}

fn row(name: &str, ratio: f64, must_reach: Option<f64>) -> Value {
    json!({"row": name, "peer_name": "<a&b>", "ratio": ratio, "must_reach": must_reach})
}

/// The elements of a class that follow the legend, each from its next attribute on.
fn drawn<'a>(svg: &'a str, tag: &str, class: &str) -> Vec<&'a str> {
    let opening = format!(r#"<{tag} class="{class}" "#);
    let plot = svg.lines().skip_while(|it| !it.contains(r#"class="grid""#));
    plot.filter_map(|it| it.strip_prefix(&opening)).collect()
}

/// An attribute that is a percentage.
fn percent(element: &str, name: &str) -> f64 {
    let (_, rest) = element.split_once(&format!("{name}=\"")).unwrap();
    rest.split_once('%').unwrap().0.parse().unwrap()
}

#[test]
fn bars_run_from_even_to_their_ratio_on_a_log_scale() {
    let rows = json!([row("ahead", 4.0, Some(2.0)), row("behind", 0.5, None)]);
    let svg = chart(&[rows]).unwrap();
    let [even, must] = ["even", "must"].map(|class| percent(drawn(&svg, "line", class)[0], "x1"));
    assert!(must > even);
    for (class, doublings) in [("reached", [0.0, 2.0]), ("plain", [-1.0, 0.0])] {
        let [x, width] = ["x", "width"].map(|name| percent(drawn(&svg, "rect", class)[0], name));
        for (end, doublings) in [x, x + width].into_iter().zip(doublings) {
            assert!((end - even - doublings * (must - even)).abs() < 0.1);
        }
    }
    assert!(drawn(&svg, "text", "missed").is_empty());
    assert!(svg.contains(">&lt;a&amp;b&gt;<"));
}

#[test]
fn a_near_miss_of_the_median_run_shows_as_a_miss() {
    let runs = [3.0, 0.899, 0.5].map(|ratio| json!([row("close", ratio, Some(0.9))]));
    let svg = chart(&runs).unwrap();
    assert_eq!(svg.matches(">close<").count(), 1);
    assert!(drawn(&svg, "text", "ratio missed")[0].contains(">0.89×<"));
    assert!(drawn(&svg, "text", "missed")[0].contains(">missed<"));
    assert!(drawn(&svg, "rect", "reached").is_empty());
}

#[test]
fn what_cannot_be_drawn_is_refused() {
    for (run, complaint) in [
        (json!([]), "no row to draw"),
        (json!({"seconds": 1}), "run-0.json"),
        (
            json!([row("stalled", 0.0, None)]),
            "stalled has a ratio of 0",
        ),
    ] {
        let error = chart(&[run]).unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
}
