//! The figures of what clients do: their requests, their bytes and their groups' lag.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::time::timeout;

use super::Watched;
use super::page::{Page, Value};
use crate::broker::Broker;
use crate::cluster::ask_high_watermarks;
use crate::metrics::Direction;
use crate::wire::operator::GroupOffset;

const LAG_BYTES_MAX: usize = 4 << 20;
/// About what a sample takes besides the names in its labels.
const SAMPLE_BYTES: usize = 100;
const GROUPS_TIMEOUT: Duration = Duration::from_secs(1);

/// A committed offset, and how far that is behind the high watermark.
pub struct GroupLag(GroupOffset, u64);

pub async fn lags(broker: &Broker) -> Vec<GroupLag> {
    let (offsets, _) = timeout(GROUPS_TIMEOUT, broker.groups().offsets(None))
        .await
        .unwrap_or_default();
    let ends = ask_high_watermarks(
        broker.replicator(),
        offsets.iter().map(|it| it.partition.clone()).collect(),
    )
    .await;
    let each = offsets.into_iter().filter_map(|it| {
        let lag = ends
            .get(&it.partition)?
            .get()
            .saturating_sub(it.offset.try_into().ok()?);
        Some(GroupLag(it, lag))
    });
    each.collect()
}

pub fn write(page: &mut Page, nodes: &[Watched]) {
    let requests = || {
        nodes.iter().flat_map(|node| {
            (node.broker.metrics().requests())
                .map(|(api, count, times)| (node.labels([("api", &api.name())]), count, times))
        })
    };
    page.numbers(
        "requests_total",
        "Requests that have been answered.",
        requests().map(|(labels, count, _)| (labels, count)),
    );
    let help = "From a request's arrival until its reply is ready. A long poll's wait counts.";
    page.histograms(
        "request_duration_seconds",
        help,
        requests().map(|(labels, _, times)| (labels, Value::Histogram(times.clone()))),
    );
    let errors = nodes.iter().flat_map(|node| {
        node.broker
            .metrics()
            .errors()
            .into_iter()
            .map(|((api, code), count)| {
                (
                    node.labels([("api", &api.name()), ("error", &error_name(code))]),
                    count,
                )
            })
    });
    page.numbers(
        "request_errors_total",
        "Replies that had this error, once or more.",
        errors,
    );
    let commits = nodes.iter().map(|node| {
        (
            node.labels([]),
            Value::Histogram(node.broker.metrics().commits().clone()),
        )
    });
    page.histograms(
        "commit_duration_seconds",
        "From the arrival of a write with acks=all until it is committed.",
        commits,
    );

    for (name, help, direction) in [
        (
            "topic_received_bytes_total",
            "Bytes of batches that producers have sent.",
            Direction::Received,
        ),
        (
            "topic_sent_bytes_total",
            "Bytes of batches that consumers have been sent.",
            Direction::Sent,
        ),
    ] {
        let samples = nodes.iter().flat_map(|node| {
            let all = node.broker.metrics().record_bytes(direction).into_iter();
            let live = all.filter(|(topic, _)| node.broker.topics().get(topic).is_some());
            live.map(|(topic, bytes)| (node.labels([("topic", &topic)]), bytes))
        });
        page.numbers(name, help, samples);
    }
}

pub fn write_lags(
    page: &mut Page,
    nodes: &[Watched],
    lags: &[Vec<GroupLag>],
    with_partitions: bool,
) {
    let (mut by_topic, mut by_partition, mut omitted) = (Vec::new(), Vec::new(), Vec::new());
    for (node, lags) in nodes.iter().zip(lags) {
        let mut sums = BTreeMap::<_, u64>::new();
        for GroupLag(it, lag) in lags {
            *sums
                .entry((&*it.group, it.partition.topic(), 0))
                .or_default() += lag;
        }
        let each = lags.iter().filter(|_| with_partitions);
        let each = each.map(|GroupLag(it, lag)| {
            (
                (&*it.group, it.partition.topic(), it.partition.index()),
                *lag,
            )
        });
        let (mut sums, mut each) = (Vec::from_iter(sums), Vec::from_iter(each));
        omitted.push((
            node.labels([]),
            keep_largest(&mut sums) + keep_largest(&mut each),
        ));
        by_topic.extend(sums.into_iter().map(|((group, topic, _), lag)| {
            (node.labels([("group", &group), ("topic", &topic)]), lag)
        }));
        by_partition.extend(each.into_iter().map(|((group, topic, index), lag)| {
            (
                node.labels([("group", &group), ("topic", &topic), ("partition", &index)]),
                lag,
            )
        }));
    }
    let help = "How far a group's committed offsets are behind a topic's high watermarks, in all. Only its coordinator has a sample.";
    page.numbers("group_lag_offsets", help, by_topic);
    if with_partitions {
        let help = "How far a group's committed offset is behind a partition's high watermark.";
        page.numbers("group_partition_lag_offsets", help, by_partition);
    }
    let help = "Samples of lag that are left out, smallest first, so that each metric of lag stays under 4 MiB.";
    page.numbers("omitted_lag_samples", help, omitted);
}

/// Any tenant can make groups, so their samples need a bound. Returns how many are dropped.
fn keep_largest(samples: &mut Vec<((&str, &str, u32), u64)>) -> u64 {
    samples.sort_by_key(|&(_, lag)| Reverse(lag));
    let (count, mut bytes) = (samples.len(), 0);
    samples.retain(|((group, topic, _), _)| {
        let size = SAMPLE_BYTES + group.len() + topic.len();
        let fits = bytes + size <= LAG_BYTES_MAX;
        bytes += if fits { size } else { 0 };
        fits
    });
    (count - samples.len()) as u64
}

/// As Kafka writes it, such as `NOT_LEADER_OR_FOLLOWER`.
fn error_name(code: i16) -> String {
    let (known, mut name) = (ResponseError::try_from_code(code), String::new());
    for letter in known
        .iter()
        .flat_map(|it| Vec::from_iter(format!("{it:?}").chars()))
    {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_uppercase());
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_lags_are_kept_within_a_bound_on_bytes() {
        let group = "g".repeat(LAG_BYTES_MAX / 100 - SAMPLE_BYTES - 1);
        let mut samples = Vec::from_iter((0..250).map(|lag| ((&*group, "t", 0), lag)));
        assert_eq!(keep_largest(&mut samples), 150);
        assert!(samples.iter().all(|&(_, lag)| lag >= 150));
    }
}
