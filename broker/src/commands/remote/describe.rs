//! `strandline describe`: how each partition and each of its replicas stands.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::{anyhow, ensure};
use serde::Serialize;
use serde_json::json;
use strandline_engine::{Epoch, Offset, PartitionName};
use strandline_replicator::NodeId;

use super::connection::{Bootstrap, Dialler, in_parallel};
use super::survey::{Partition, Survey};
use crate::UsageError;
use crate::commands::output::{listed, unless_pipe_closed};
use crate::stderr::say;
use crate::waiting::Wait;
use crate::wire::operator::{GroupOffset, Order, Selection};

const HEADINGS: [&str; 11] = [
    "PARTITION",
    "LEADER",
    "EPOCH",
    "ISR",
    "ELIGIBLE",
    "REPLICA",
    "LEO",
    "HW",
    "LAG",
    "BYTES",
    "STANDING",
];
const GROUP_HEADINGS: [&str; 4] = ["PARTITION", "OFFSET", "LAG", "GROUP"];

/// Show each partition's leader, and how far each replica and consumer group has come
///
/// Asks every running node about its own replicas, so it also works while some are down or a
/// partition has no leader.
#[derive(clap::Args)]
pub struct Describe {
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Show only this topic's partitions
    #[arg(long)]
    topic: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Described<'a> {
    partition: &'a PartitionName,
    leader: Option<NodeId>,
    epoch: Option<Epoch>,
    unclean_epoch: Option<Epoch>,
    min_isr: usize,
    isr: &'a [NodeId],
    eligible: &'a [NodeId],
    replicas: Vec<Replica>,
    #[serde(skip_serializing_if = "Option::is_none")]
    moving_to: Option<&'a [NodeId]>,
    groups: Vec<Consumer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting: Option<Waiting<'a>>,
}

#[derive(Serialize)]
struct Waiting<'a> {
    #[serde(flatten)]
    wait: &'a Wait,
    best_replica: Option<NodeId>,
    command: Option<String>,
}

#[derive(Serialize)]
struct Replica {
    node: NodeId,
    standing: &'static str,
    log_start_offset: Option<Offset>,
    high_watermark: Option<Offset>,
    log_end_offset: Option<Offset>,
    lag: Option<u64>,
    size_bytes: Option<u64>,
    problem: Option<String>,
}

#[derive(Serialize)]
struct Consumer {
    group: String,
    offset: i64,
    /// Behind the leader's high watermark.
    lag: Option<u64>,
}

impl Describe {
    /// Succeeds if one node answers, whatever it shows.
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        if let Some(topic) = &self.topic {
            PartitionName::new(topic, 0).map_err(UsageError::new)?;
        }
        let selection = self.topic.clone().map_or(Selection::All, Selection::Topic);
        let dialler = self.bootstrap.dialler()?;
        let survey = Survey::take(&dialler, &selection)?;
        if let Some(topic) = &self.topic {
            ensure!(!survey.partitions.is_empty(), "there is no topic {topic}");
        }
        let mut offsets = committed_offsets(&dialler, &survey, &self.topic);
        let partitions = survey.partitions.values();
        let partitions: Vec<_> = partitions
            .map(|it| {
                describe(
                    &survey,
                    it,
                    offsets.remove(&it.record.name).unwrap_or_default(),
                    &self.bootstrap,
                )
            })
            .collect();
        let written = match self.json {
            true => write_json(out, &survey, &partitions),
            false => write_table(out, &partitions),
        };
        unless_pipe_closed(written.and_then(|()| out.flush()))
    }
}

/// Each partition's, by group. A node that does not give its groups' gets a warning.
fn committed_offsets(
    dialler: &Dialler,
    survey: &Survey,
    topic: &Option<String>,
) -> BTreeMap<PartitionName, BTreeMap<String, i64>> {
    let nodes = Vec::from_iter(survey.nodes.iter().filter(|(_, node)| node.is_reachable));
    let answers = in_parallel(&nodes, |(_, node)| {
        let order = Order::Offsets {
            topic: topic.clone(),
        };
        (dialler
            .dial(&node.address)?
            .ask::<Vec<GroupOffset>>(&order)?)
        .map_err(|why| anyhow!(why))
    });
    let mut offsets = BTreeMap::<_, BTreeMap<_, _>>::new();
    for ((id, _), answer) in nodes.into_iter().zip(answers) {
        let warn = |error: &_| {
            say(format_args!(
                "warning: node {id} does not give its groups' offsets: {error:#}"
            ))
        };
        for GroupOffset {
            group,
            partition,
            offset,
        } in answer.inspect_err(warn).unwrap_or_default()
        {
            offsets
                .entry(partition)
                .or_default()
                .insert(group.to_string(), offset);
        }
    }
    offsets
}

fn describe<'a>(
    survey: &Survey,
    partition: &'a Partition,
    offsets: BTreeMap<String, i64>,
    bootstrap: &Bootstrap,
) -> Described<'a> {
    let record = &partition.record;
    let leaders_log = (record.leader).and_then(|leader| survey.replica(partition, leader).log);
    let replicas = record.replicas.iter().map(|&node| {
        let replica = survey.replica(partition, node);
        let log = replica.log.as_ref();
        Replica {
            node,
            standing: replica.standing.name(),
            log_start_offset: log.map(|log| log.start),
            high_watermark: log.map(|log| log.high_watermark),
            log_end_offset: log.map(|log| log.end),
            // The nodes answer at different moments, so a follower can seem to be ahead.
            lag: (leaders_log.as_ref().zip(log))
                .map(|(leaders, own)| leaders.end.get().saturating_sub(own.end.get())),
            size_bytes: log.map(|log| log.size_bytes),
            problem: replica.problem,
        }
    });
    let groups = offsets.into_iter().map(|(group, offset)| {
        let ends = leaders_log.as_ref().zip(u64::try_from(offset).ok());
        let lag = ends.map(|(log, offset)| log.high_watermark.get().saturating_sub(offset));
        Consumer { group, offset, lag }
    });
    Described {
        partition: &record.name,
        leader: record.leader,
        epoch: record.epoch,
        unclean_epoch: record.unclean_epoch,
        min_isr: record.min_isr,
        isr: &record.isr,
        eligible: &record.eligible,
        replicas: replicas.collect(),
        moving_to: record.moving_to.as_deref(),
        groups: groups.collect(),
        waiting: record.waiting.as_ref().map(|wait| {
            let best_replica = survey.best_replica(partition);
            Waiting {
                wait,
                best_replica,
                command: best_replica.map(|_| bootstrap.force_command(&record.name, None)),
            }
        }),
    }
}

fn write_json(out: &mut impl Write, survey: &Survey, partitions: &[Described]) -> io::Result<()> {
    let nodes = survey.nodes.iter().map(|(id, node)| {
        json!({ "node": id, "address": node.address.to_string(), "reachable": node.is_reachable })
    });
    let (cluster_id, nodes) = (&survey.cluster_id, Vec::from_iter(nodes));
    let all = json!({ "cluster_id": cluster_id, "nodes": nodes, "partitions": partitions });
    writeln!(out, "{all}")
}

/// A whole row for each replica, so that `grep` and `sort` lose nothing.
fn write_table(out: &mut impl Write, partitions: &[Described]) -> io::Result<()> {
    let mut rows = vec![HEADINGS.map(str::to_owned)];
    for partition in partitions {
        rows.extend(
            partition
                .replicas
                .iter()
                .map(|replica| row(partition, replica)),
        );
    }
    write_rows(out, &rows)?;

    let mut rows = vec![GROUP_HEADINGS.map(str::to_owned)];
    for Described {
        partition, groups, ..
    } in partitions
    {
        rows.extend(groups.iter().map(|Consumer { group, offset, lag }| {
            let lag = lag.map_or("-".into(), |lag| lag.to_string());
            // A client chose the group's id, and must not get to write to the terminal.
            [
                partition.to_string(),
                offset.to_string(),
                lag,
                group.escape_debug().to_string(),
            ]
        }));
    }
    if rows.len() > 1 {
        writeln!(out)?;
        write_rows(out, &rows)?;
    }
    Ok(())
}

fn write_rows<const N: usize>(out: &mut impl Write, rows: &[[String; N]]) -> io::Result<()> {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    for row in rows {
        for (cell, width) in row[..N - 1].iter().zip(widths) {
            write!(out, "{cell:width$}  ")?;
        }
        writeln!(out, "{}", row[N - 1])?;
    }
    Ok(())
}

fn row(partition: &Described, replica: &Replica) -> [String; HEADINGS.len()] {
    let cells = [
        partition.partition.to_string(),
        listed(partition.leader),
        listed(partition.epoch),
        listed(partition.isr),
        listed(partition.eligible),
        replica.node.to_string(),
        listed(replica.log_end_offset),
        listed(replica.high_watermark),
        listed(replica.lag),
        listed(replica.size_bytes),
        match &remarks(partition, replica)[..] {
            [] => replica.standing.to_owned(),
            remarks => format!("{} ({})", replica.standing, remarks.join("; ")),
        },
    ];
    cells.map(|cell| if cell.is_empty() { "-".into() } else { cell })
}

/// A wait is explained once, on the row of the replica that would be elected, or else on the first.
fn remarks(partition: &Described, replica: &Replica) -> Vec<String> {
    let mut remarks = Vec::from_iter(replica.problem.clone());
    let is_leaving = partition
        .moving_to
        .is_some_and(|target| !target.contains(&replica.node));
    remarks.extend(is_leaving.then(|| "is being moved away".to_owned()));
    let first = partition.replicas.first().map(|first| first.node);
    if let Some(waiting) = &partition.waiting
        && waiting.best_replica.or(first) == Some(replica.node)
    {
        remarks.extend(waiting.best_replica.map(|_| "has the most".to_owned()));
        let why = waiting.wait.explain(waiting.command.as_deref());
        remarks.push(format!("the partition waits: {why}"));
    }
    remarks
}
