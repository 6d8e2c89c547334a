//! Asks the metrics endpoint, and holds every page to Prometheus's format.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use crate::client::Client;
use crate::harness::Process;

pub const METRICS: [&str; 2] = ["--metrics-listen", "127.0.0.1:0"];

/// Each sample, by its name without `strandline_`, and its labels without quotes.
pub type Samples = BTreeMap<String, f64>;

impl Process {
    pub fn metrics_address(&self) -> SocketAddr {
        let line = self.wait_for_line("metrics on ");
        line.trim_start_matches("metrics on ").parse().unwrap()
    }

    pub fn get(&self, target: &str) -> (u16, String) {
        get(Client::connect(self.metrics_address()), target)
    }

    pub fn scrape(&self) -> Samples {
        samples(&self.get("/metrics").1)
    }
}

/// The status and the body.
pub fn get(mut client: Client, target: &str) -> (u16, String) {
    let response = exchange(
        &mut client,
        &format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n"),
    );
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.contains(&format!("Content-Length: {}\r\n", body.len())));
    (head[9..12].parse().unwrap(), body.to_owned())
}

pub fn exchange(client: &mut Client, request: &str) -> String {
    client.send_bytes(request.as_bytes());
    let mut response = String::new();
    client.wire().read_to_string(&mut response).unwrap();
    response
}

pub fn samples(page: &str) -> Samples {
    assert!(
        page.starts_with("# HELP ") && page.ends_with('\n'),
        "{page}"
    );
    let (mut families, mut samples) = (BTreeSet::new(), Samples::new());
    for block in page.split("# HELP strandline_").skip(1) {
        let mut lines = block.lines();
        let (family, _help) = lines.next().unwrap().split_once(' ').unwrap();
        assert!(family.chars().all(|c| c.is_ascii_lowercase() || c == '_'));
        assert!(families.insert(family), "{family} is there twice");
        let declaration = format!("# TYPE strandline_{family} ");
        let kind = lines.next().unwrap().strip_prefix(&declaration).unwrap();
        assert_eq!(kind == "counter", family.ends_with("_total"), "{family}");
        for line in lines {
            let sample = line.strip_prefix("strandline_").unwrap();
            let (series, value) = sample.split_once(' ').unwrap();
            let name = series.split('{').next().unwrap();
            match (kind, name.strip_prefix(family)) {
                ("counter" | "gauge", Some(""))
                | ("histogram", Some("_bucket" | "_sum" | "_count")) => {}
                _ => panic!("{line} is not of the {kind} {family}"),
            }
            assert_eq!(series.matches('"').count(), 2 * series.matches('=').count());
            let earlier = samples.insert(series.replace('"', ""), value.parse().unwrap());
            assert_eq!(earlier, None, "{series} is there twice");
        }
    }
    samples
}
