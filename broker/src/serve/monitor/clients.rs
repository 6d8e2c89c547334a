//! The figures of what clients do: their requests, their bytes and their groups' lag.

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
    let by_topic = nodes.iter().zip(lags).flat_map(|(node, lags)| {
        let mut sums = BTreeMap::<_, u64>::new();
        for GroupLag(it, lag) in lags {
            *sums.entry((&it.group, it.partition.topic())).or_default() += lag;
        }
        sums.into_iter()
            .map(|((group, topic), lag)| (node.labels([("group", group), ("topic", &topic)]), lag))
    });
    let help = "How far a group's committed offsets are behind a topic's high watermarks, in all. Only its coordinator has a sample.";
    page.numbers("group_lag_offsets", help, by_topic);
    if with_partitions {
        let each = nodes.iter().zip(lags).flat_map(|(node, lags)| {
            lags.iter().map(
                |GroupLag(
                    GroupOffset {
                        group, partition, ..
                    },
                    lag,
                )| {
                    (
                        node.labels([
                            ("group", group),
                            ("topic", &partition.topic()),
                            ("partition", &partition.index()),
                        ]),
                        *lag,
                    )
                },
            )
        });
        page.numbers(
            "group_partition_lag_offsets",
            "The same for one partition.",
            each,
        );
    }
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
