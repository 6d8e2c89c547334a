//! What a rebuilt store is to hold, and what that gives up. Only `commit` writes anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::Hash;

use anyhow::{bail, ensure};
use strandline_replicator::{NodeId, Rebuild, RecoveredPartition};

use crate::backup::{Access, Topics};
use crate::commands::output::{count, listed, nodes};
use crate::topics::{RecoveredTopics, recover_topics, rivals};

/// `Display` says what it costs, in whole lines.
pub struct Plan {
    /// How many logs each node has.
    logs: BTreeMap<NodeId, usize>,
    partitions: Vec<RecoveredPartition>,
    left_out: Vec<RecoveredPartition>,
    topics: RecoveredTopics,
    added_replicas: usize,
    is_from_backup: bool,
}

impl Plan {
    /// `leave_out` holds the starts of logs' ids. Each partition is brought up to `replicas`. `saved` is
    /// what a backup knows of the topics beside their logs.
    pub fn new(
        found: Vec<RecoveredPartition>,
        all: &BTreeSet<NodeId>,
        leave_out: &[String],
        replicas: usize,
        saved: Option<&Topics>,
    ) -> anyhow::Result<Self> {
        let mut logs: BTreeMap<_, _> = all.iter().map(|&node| (node, 0)).collect();
        for &node in found.iter().flat_map(RecoveredPartition::replicas) {
            *logs.entry(node).or_default() += 1;
        }
        let is_named =
            |it: &RecoveredPartition, start: &str| it.log_id().to_string().starts_with(start);
        for start in leave_out {
            let is_matched = found.iter().any(|it| is_named(it, start));
            ensure!(is_matched, "--leave-out {start} matches no log");
        }
        let (left_out, mut partitions): (Vec<_>, Vec<_>) =
            (found.into_iter()).partition(|it| leave_out.iter().any(|start| is_named(it, start)));
        refuse_rivals(&partitions)?;
        let added_replicas = add_replicas(&mut partitions, &left_out, logs.clone(), replicas)?;
        let topics = recover_topics(&mut partitions, saved.unwrap_or(&Topics::new()))?;
        Ok(Self {
            logs,
            partitions,
            left_out,
            topics,
            added_replicas,
            is_from_backup: saved.is_some(),
        })
    }

    /// Which log goes where, as `Display` gives only counts.
    pub fn placement(&self) -> impl Hash {
        let partitions = self.partitions.iter();
        Vec::from_iter(partitions.map(|it| (it.log_id().get(), it.replicas())))
    }

    /// Returns how many topics and partitions the store holds.
    pub fn commit(self, rebuild: Rebuild, access: Access) -> anyhow::Result<(usize, usize)> {
        let counts = (self.topics.entries.len(), self.partitions.len());
        let access = access.into_iter().map(|(key, value)| (key, value.into()));
        rebuild.finish(
            &self.partitions,
            self.topics.entries.into_iter().chain(access),
        )?;
        Ok(counts)
    }

    fn write_topics(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut topics = BTreeMap::<_, (u64, BTreeSet<_>)>::new();
        for partition in &self.partitions {
            let (partitions, widths) = topics.entry(partition.name().topic()).or_default();
            *partitions = (*partitions).max(u64::from(partition.name().index()) + 1);
            widths.insert(partition.replicas().len() as u64);
        }
        for name in &self.topics.missing {
            let (partitions, _) = topics.entry(name.topic()).or_default();
            *partitions = (*partitions).max(u64::from(name.index()) + 1);
        }
        for (topic, (partitions, mut widths)) in topics {
            let partitions = count(partitions, "partition", "partitions");
            let most = count(widths.pop_last().unwrap_or(0), "replica", "replicas");
            let least = widths.first().map(|least| format!("{least} to "));
            writeln!(
                f,
                "topic {topic}: {partitions} of {}{most}",
                least.unwrap_or_default()
            )?;
        }
        Ok(())
    }
}

fn refuse_rivals(partitions: &[RecoveredPartition]) -> anyhow::Result<()> {
    let Some(rivals) = rivals(partitions) else {
        return Ok(());
    };
    let [one, other] =
        rivals.map(|(start, it)| format!("{start} ({} on {})", it.name(), nodes(it.replicas())));
    bail!(
        "a node has missed a deletion, so two logs claim one name: {one} and {other}; see which is \
         the earlier with strandline dump, and run this again with --leave-out and its id"
    )
}

/// Takes the nodes with the fewest `logs` first, and returns how many replicas it has added.
fn add_replicas(
    partitions: &mut [RecoveredPartition],
    left_out: &[RecoveredPartition],
    mut logs: BTreeMap<NodeId, usize>,
    replicas: usize,
) -> anyhow::Result<usize> {
    // A log that is left out keeps its name on its node.
    let taken = left_out
        .iter()
        .flat_map(|it| it.replicas().iter().map(|&node| (it.name(), node)));
    let taken: BTreeSet<_> = taken.collect();
    let mut added = 0;
    for partition in partitions {
        while partition.replicas().len() < replicas {
            let free = logs.iter_mut().filter(|(node, _)| {
                !partition.replicas().contains(node) && !taken.contains(&(partition.name(), **node))
            });
            let Some((&node, held)) = free.min_by_key(|(_, held)| **held) else {
                bail!(
                    "{} cannot have {replicas} replicas, as the other nodes hold a log of that \
                     name which is left out",
                    partition.name()
                );
            };
            partition.add_replica(node)?;
            *held += 1;
            added += 1;
        }
    }
    Ok(added)
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (node, &logs) in &self.logs {
            writeln!(f, "node {node} has {}", count(logs as u64, "log", "logs"))?;
        }
        self.write_topics(f)?;
        for log in &self.left_out {
            let (name, id, nodes) = (log.name(), log.log_id(), nodes(log.replicas()));
            writeln!(f, "left out: {name} ({id}) on {nodes}")?;
        }
        for partition in self.partitions.iter().filter(|it| !it.damaged().is_empty()) {
            writeln!(
                f,
                "damaged: {} on {}",
                partition.name(),
                nodes(partition.damaged())
            )?;
        }
        let those = |are: fn(&&RecoveredPartition) -> bool| {
            listed(
                self.partitions
                    .iter()
                    .filter(are)
                    .map(RecoveredPartition::name),
            )
        };
        let warnings = [
            (
                "no log is both sound and sure to have all that is committed, so these have no \
                 leader until strandline elect --unclean names one",
                those(|it| !it.has_candidate()),
            ),
            (
                "the only log of these is damaged, so they may have no leader until strandline \
                 repair cuts it",
                those(|it| it.damaged().iter().any(|&node| it.is_electable(node))),
            ),
            (
                "the logs differ in their settings, so these have the ones that keep the most",
                those(|it| it.is_config_merged()),
            ),
            (
                "no log was found of these, so they start empty",
                listed(&self.topics.missing),
            ),
            (
                "no log was found of these topics, so they are not restored",
                listed(&self.topics.lost),
            ),
            (
                "no backup.json has these topics, so their min.insync.replicas and \
                 unclean.leader.election.enable become the cluster's defaults, and they end with \
                 their last partition that has a log",
                listed(self.topics.unsaved.iter().filter(|_| self.is_from_backup)),
            ),
        ];
        for (what, names) in warnings.iter().filter(|(_, names)| !names.is_empty()) {
            writeln!(f, "{what}: {names}")?;
        }
        match self.added_replicas as u64 {
            0 if self.is_from_backup => {}
            0 => writeln!(
                f,
                "a replica whose log was not found is gone for good; --replication-factor, \
                 or a rebalance later, adds replicas"
            )?,
            added => writeln!(
                f,
                "{} will copy from the leaders",
                count(added, "new replica", "new replicas")
            )?,
        }
        if self.is_from_backup {
            return Ok(());
        }
        writeln!(
            f,
            "min.insync.replicas becomes the cluster's default, and each topic's other settings \
             become its own"
        )?;
        writeln!(
            f,
            "the logs hold no users, ACLs or quotas, so any that there were must be added again"
        )?;
        let holders = self.logs.iter().filter(|(_, logs)| **logs > 0);
        match &Vec::from_iter(holders.map(|(&node, _)| node))[..] {
            [] => writeln!(f, "no log was found, so every record is lost"),
            holders => writeln!(
                f,
                "records that are not on {} are lost, even if they were acknowledged",
                nodes(holders)
            ),
        }
    }
}
