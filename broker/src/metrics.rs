//! Counts and times what a node's clients do.

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::wire::ApiId;

/// The counts of deleted topics are dropped when there are this many topics, or twice what were left last time.
const SWEEP_LEN_MIN: usize = 1024;

#[derive(Default)]
pub struct Traffic {
    pub connections: Gauge,
    pub refused_connections: Counter,
    pub failed_handshakes: Counter,
    pub failed_logins: Counter,
    pub denials: Counter,
    pub throttled_requests: Counter,
    pub received_bytes: Counter,
    pub sent_bytes: Counter,
}

pub struct ClientMetrics {
    traffic: Traffic,
    commits: Histogram,
    /// An API that no client uses has no samples.
    requests: [OnceLock<(Counter, Histogram)>; ApiId::COUNT],
    errors: Mutex<BTreeMap<(ApiId, i16), u64>>,
    topics: RwLock<Topics>,
}

#[derive(Default)]
struct Topics {
    bytes: HashMap<String, [Counter; 2]>,
    sweep_len: usize,
}

#[derive(Clone, Copy)]
pub enum Direction {
    Received,
    Sent,
}

impl Default for ClientMetrics {
    fn default() -> Self {
        Self {
            traffic: Traffic::default(),
            commits: durations(),
            requests: std::array::from_fn(|_| OnceLock::new()),
            errors: Mutex::default(),
            topics: RwLock::default(),
        }
    }
}

impl ClientMetrics {
    pub fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    pub fn commits(&self) -> &Histogram {
        &self.commits
    }

    /// `errors` are the codes in its reply, each once.
    pub fn count_request(&self, api: ApiId, took: Duration, errors: &[i16]) {
        let (count, times) =
            self.requests[api.index()].get_or_init(|| (Counter::default(), durations()));
        count.inc();
        times.observe(took.as_secs_f64());
        for &code in errors {
            *self.errors.lock().entry((api, code)).or_default() += 1;
        }
    }

    pub fn count_records(
        &self,
        topic: &str,
        direction: Direction,
        bytes: usize,
        exists: impl Fn(&str) -> bool,
    ) {
        let count = |counts: &[Counter; 2]| _ = counts[direction as usize].inc_by(bytes as u64);
        if self.topics.read().bytes.get(topic).map(count).is_some() {
            return;
        }
        let mut topics = self.topics.write();
        if topics.bytes.len() >= topics.sweep_len {
            topics.bytes.retain(|name, _| exists(name));
            topics.sweep_len = (2 * topics.bytes.len()).max(SWEEP_LEN_MIN);
        }
        count(topics.bytes.entry(topic.to_owned()).or_default());
    }

    pub fn requests(&self) -> impl Iterator<Item = (ApiId, u64, &Histogram)> {
        let all = ApiId::all().zip(&self.requests);
        all.filter_map(|(api, it)| it.get().map(|(count, times)| (api, count.get(), times)))
    }

    pub fn errors(&self) -> BTreeMap<(ApiId, i16), u64> {
        self.errors.lock().clone()
    }

    /// It may have topics that were deleted.
    pub fn record_bytes(&self, direction: Direction) -> BTreeMap<String, u64> {
        let topics = self.topics.read();
        (topics
            .bytes
            .iter()
            .map(|(name, counts)| (name.clone(), counts[direction as usize].get())))
        .collect()
    }
}

/// From 250 µs to a minute.
fn durations() -> Histogram {
    Histogram::new(exponential_buckets(0.000_25, 2.0, 19))
}
