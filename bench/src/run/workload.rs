//! `--workload`: the workload files of the OpenMessaging Benchmark.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::{Error as YamlError, UserMessageFormatter};

use super::options::{Options, PARTITIONS_MAX, RATE_MAX, READERS_MAX, STORED_BYTES};
use super::source::RECORD_BYTES_MAX;
use crate::quantity::DURATION_MAX;

/// The benchmark's own default.
const WARM_UP_MINUTES: f64 = 1.0;
/// What the benchmark means by a GB.
const GIB: f64 = (1 << 30) as f64;
const FILE_BYTES_MAX: u64 = 1 << 20;
const VALUES_ARE_RANDOM: &str = "values are random bytes, and are not compressed";

/// What a file asks for, in our terms. The default asks for nothing.
#[derive(Debug, Default, PartialEq)]
pub struct Workload {
    pub name: Option<String>,
    pub partitions: Option<u32>,
    pub record_bytes: Option<usize>,
    pub readers: u32,
    pub rate: Option<u32>,
    pub finds_rate: bool,
    pub backlog_bytes: Option<u64>,
    pub duration: Option<Duration>,
    pub warm_up: Option<Duration>,
    /// Each key that is not honoured, with what happens instead.
    pub unhonoured: Vec<(String, String)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keys {
    name: Option<String>,
    topics: Option<u64>,
    partitions_per_topic: u64,
    message_size: u64,
    subscriptions_per_topic: Option<u64>,
    consumer_per_subscription: Option<u64>,
    producers_per_topic: Option<u64>,
    producer_rate: Option<u64>,
    #[serde(rename = "consumerBacklogSizeGB")]
    consumer_backlog_size_gb: Option<f64>,
    backlog_drain_ratio: Option<f64>,
    test_duration_minutes: Option<f64>,
    warmup_duration_minutes: Option<f64>,
    key_distributor: Option<String>,
    payload_file: Option<String>,
    use_randomized_payloads: Option<bool>,
    random_bytes_ratio: Option<f64>,
    randomized_payload_pool_size: Option<u64>,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

impl Workload {
    pub fn read(path: &Path, options: &Options) -> Result<Self> {
        let read = || {
            let mut text = String::new();
            File::open(path)?
                .take(FILE_BYTES_MAX + 1)
                .read_to_string(&mut text)?;
            ensure!(
                text.len() as u64 <= FILE_BYTES_MAX,
                "it has more than {FILE_BYTES_MAX} bytes"
            );
            let mut keys = Keys::parse(&text)?;
            keys.name.get_or_insert_with(|| path.display().to_string());
            // So that a flag can bring a file for a million topics within reach.
            if options.partitions.is_some() {
                (keys.topics, keys.partitions_per_topic) = (None, 1);
            }
            Self::of(keys)
        };
        read().with_context(|| format!("cannot use {} as a workload", path.display()))
    }

    fn of(keys: Keys) -> Result<Self> {
        let partitions = within(
            "topics times partitionsPerTopic",
            (keys.topics.unwrap_or(1)).saturating_mul(keys.partitions_per_topic),
            1..=PARTITIONS_MAX.into(),
        )?;
        let size = within(
            "messageSize",
            keys.message_size,
            0..=RECORD_BYTES_MAX as u64,
        )?;
        let subscriptions = match keys.consumer_per_subscription {
            Some(0) => 0,
            _ => keys.subscriptions_per_topic.unwrap_or(0),
        };
        within(
            "subscriptionsPerTopic",
            subscriptions,
            0..=READERS_MAX.into(),
        )?;
        let rate = keys.producer_rate.unwrap_or(0);
        within("producerRate", rate, 0..=RATE_MAX.into())?;
        let backlog = within(
            "consumerBacklogSizeGB",
            keys.consumer_backlog_size_gb.unwrap_or(0.0),
            0.0..=*STORED_BYTES.end() as f64 / GIB,
        )?;
        let backlog_bytes = Some((backlog * GIB) as u64).filter(|&bytes| bytes > 0);
        let minutes = |key, minutes| {
            let most = (DURATION_MAX.as_secs() / 60) as f64;
            within(key, minutes, 0.0..=most).map(|it| Duration::from_secs_f64(it * 60.0))
        };
        let duration = (keys.test_duration_minutes)
            .map(|it| minutes("testDurationMinutes", it))
            .transpose()?;
        let warm_up = keys.warmup_duration_minutes.unwrap_or(WARM_UP_MINUTES);
        Ok(Self {
            partitions: Some(partitions as u32),
            record_bytes: Some(size as usize),
            // The reader that catches up is one of the subscriptions.
            readers: (subscriptions as u32).saturating_sub(backlog_bytes.is_some().into()),
            rate: Some(rate as u32).filter(|&rate| rate > 0),
            finds_rate: rate == 0,
            backlog_bytes,
            duration: duration.filter(|time| !time.is_zero()),
            warm_up: Some(minutes("warmupDurationMinutes", warm_up)?),
            unhonoured: keys.unhonoured(backlog_bytes.is_some()),
            name: keys.name,
        })
    }
}

impl Keys {
    fn parse(text: &str) -> Result<Self> {
        serde_saphyr::from_str(text).map_err(|error| {
            let (expected, location) = match error.without_snippet() {
                YamlError::InvalidScalar {
                    ty: "u64",
                    location,
                } => ("a whole number from 0 up", location),
                YamlError::InvalidScalar {
                    ty: "floating point",
                    location,
                } => ("a number", location),
                other => return anyhow!(other.render_with_formatter(&UserMessageFormatter)),
            };
            let number = location.line();
            let line = text.lines().nth(number.saturating_sub(1) as usize);
            let line = line.unwrap_or_default().trim();
            anyhow!("line {number}, {line:?}: expected {expected}, in digits and with no unit")
        })
    }

    /// A key whose value asks for what we do anyway is honoured.
    fn unhonoured(&self, has_backlog: bool) -> Vec<(String, String)> {
        let is_several = |count: Option<u64>| count > Some(1);
        let is_not_whole = |ratio: Option<f64>| ratio.is_some_and(|ratio| ratio != 1.0);
        let known = [
            (
                "topics",
                is_several(self.topics),
                "one topic has the partitions of them all",
            ),
            (
                "producersPerTopic",
                self.producers_per_topic.is_some_and(|count| count != 1),
                "one producer sends at the rate of them all",
            ),
            (
                "consumerPerSubscription",
                is_several(self.consumer_per_subscription),
                "each subscription is one reader of every partition",
            ),
            (
                "subscriptionsPerTopic",
                has_backlog && is_several(self.subscriptions_per_topic),
                "one subscription has the whole backlog, and the others keep up",
            ),
            (
                "backlogDrainRatio",
                is_not_whole(self.backlog_drain_ratio),
                "the whole backlog is read",
            ),
            (
                "testDurationMinutes",
                self.test_duration_minutes == Some(0.0),
                "the run lasts as long as --seconds says",
            ),
            (
                "keyDistributor",
                (self.key_distributor.as_ref()).is_some_and(|name| name != "NO_KEY"),
                "records have no keys, and the partitions take the batches in turn",
            ),
            (
                "payloadFile",
                self.payload_file.is_some(),
                VALUES_ARE_RANDOM,
            ),
            (
                "useRandomizedPayloads",
                self.use_randomized_payloads == Some(false),
                VALUES_ARE_RANDOM,
            ),
            (
                "randomBytesRatio",
                is_not_whole(self.random_bytes_ratio),
                VALUES_ARE_RANDOM,
            ),
            (
                "randomizedPayloadPoolSize",
                self.randomized_payload_pool_size.is_some(),
                VALUES_ARE_RANDOM,
            ),
        ];
        let known = (known.into_iter()).filter_map(|(key, is_so, why)| is_so.then_some((key, why)));
        let unknown = self.unknown.keys().map(|key| (&key[..], "it is not known"));
        let owned = |(key, why): (&str, &str)| (key.to_owned(), why.to_owned());
        known.chain(unknown).map(owned).collect()
    }
}

fn within<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<T> {
    let (least, most) = (range.start(), range.end());
    ensure!(
        range.contains(&value),
        "{key} is {value}, but must be from {least} to {most}"
    );
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(more: &str) -> Result<Workload> {
        let text = format!("partitionsPerTopic: 4\nmessageSize: 100\n{more}");
        Workload::of(Keys::parse(&text)?)
    }

    #[test]
    fn keys_become_settings() {
        let text = "name: a test\ntopics: 1\nsubscriptionsPerTopic: 2\nconsumerPerSubscription: 1\n\
            producersPerTopic: 1\nproducerRate: 5000\nconsumerBacklogSizeGB: 0\n\
            keyDistributor: \"NO_KEY\"\ntestDurationMinutes: 15 # a comment";
        let expected = Workload {
            name: Some("a test".to_owned()),
            partitions: Some(4),
            record_bytes: Some(100),
            readers: 2,
            rate: Some(5000),
            duration: Some(Duration::from_secs(900)),
            warm_up: Some(Duration::from_secs(60)),
            ..Workload::default()
        };
        assert_eq!(parse(text).unwrap(), expected);
        assert!(parse("producerRate: 0").unwrap().finds_rate);
        let backlog = parse("consumerBacklogSizeGB: 2\nsubscriptionsPerTopic: 1").unwrap();
        assert_eq!((backlog.backlog_bytes, backlog.readers), (Some(2 << 30), 0));
    }

    #[test]
    fn each_key_that_is_not_honoured_is_named() {
        for line in [
            "topics: 3",
            "producersPerTopic: 4",
            "consumerPerSubscription: 4",
            "keyDistributor: RANDOM_NANO",
            "payloadFile: some.data",
            "randomBytesRatio: 0.5",
            "backlogDrainRatio: 0.9",
            "producerrate: [1, 2]",
        ] {
            let named = parse(line).unwrap().unhonoured;
            let keys: Vec<_> = named.iter().map(|(key, _)| key).collect();
            assert_eq!(keys, [line.split_once(':').unwrap().0]);
        }
        assert_eq!(parse("topics: 3").unwrap().partitions, Some(12));
    }

    #[test]
    fn a_number_with_a_unit_is_refused_with_its_key_and_the_cause() {
        for line in ["producerRate: 10k", "testDurationMinutes: 5m"] {
            let complaint = parse(line).unwrap_err().to_string();
            assert!(
                complaint.contains(line) && complaint.contains("no unit"),
                "{complaint}"
            );
        }
    }

    #[test]
    fn a_value_out_of_range_is_refused_by_its_key() {
        for line in [
            "topics: 0",
            "topics: 18446744073709551615",
            "producerRate: -1",
            "producerRate: 2000000000",
            "subscriptionsPerTopic: 65",
            "testDurationMinutes: -5",
            "warmupDurationMinutes: .nan",
            "consumerBacklogSizeGB: 1e30",
        ] {
            let complaint = parse(line).unwrap_err().to_string();
            let (key, _) = line.split_once(':').unwrap();
            assert!(complaint.contains(key), "{complaint}");
        }
    }
}
