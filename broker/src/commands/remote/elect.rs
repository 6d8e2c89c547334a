//! `strandline elect`: gives partitions other leaders.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, anyhow, bail, ensure};
use strandline_engine::PartitionName;
use strandline_replicator::NodeId;

use super::connection::{Bootstrap, Dialler, in_parallel};
use super::losses;
use super::survey::{Partition, Survey};
use crate::commands::consent::Consent;
use crate::commands::output::{count, write_result};
use crate::stderr::say;
use crate::wire::operator::{Order, Selection, Standing};

/// Give a partition another leader
///
/// Nothing is lost, unless --unclean is given. That first says what may be, and asks.
#[derive(clap::Args)]
#[command(mut_arg("yes", |yes| yes.requires("unclean")))]
pub struct Elect {
    /// The partition, as TOPIC-INDEX
    #[arg(required_unless_present = "all")]
    partition: Option<PartitionName>,
    /// Every partition, or with --unclean every one that waits
    #[arg(long, conflicts_with_all = ["partition", "to"])]
    all: bool,
    /// The node that is to lead [default: the preferred replica, which is the first, or for a
    /// partition that waits the one that has the most]
    #[arg(long, value_name = "ID")]
    to: Option<u32>,
    /// If the partition waits, elect that node even if it lacks committed records
    #[arg(long)]
    unclean: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    bootstrap: Bootstrap,
}

/// What it takes for a node to lead a partition, as things stand.
#[derive(PartialEq)]
enum Need {
    Nothing,
    HandOver { from_preferred: bool },
    Force { stakes: String, version: u64 },
}

/// The elections to hold, and why the other partitions can have none.
struct Plan {
    survey: Survey,
    elections: BTreeMap<PartitionName, (NodeId, Need)>,
    refusals: Vec<anyhow::Error>,
}

impl Elect {
    /// Returns once the nodes lead.
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let dialler = self.bootstrap.dialler()?;
        let plan = self.plan(&dialler)?;
        let (stakes, versions): (String, Vec<_>) = plan.forced().unzip();
        if !versions.is_empty() {
            (self.consent).obtain(out, &stakes, (&plan.survey.cluster_id, versions))?;
            // A node that has come back changes the stakes before it changes the partition's state.
            let changed = "nothing was done, as a partition has changed meanwhile";
            let now = self.plan(&dialler).context(changed)?;
            ensure!(now.forced().eq(plan.forced()), "{changed}; run this again");
        }

        let elections = Vec::from_iter(&plan.elections);
        let outcomes = in_parallel(&elections, |(name, (to, need))| {
            hold(&dialler, &plan.survey, name, *to, need)
        });
        let (mut failures, mut leaves_preferred) = (plan.refusals, false);
        for ((name, (to, need)), outcome) in elections.into_iter().zip(outcomes) {
            match (outcome, need) {
                (Err(error), _) => failures.push(error.context(name.clone())),
                (Ok(()), Need::Nothing) => {
                    write_result(out, format!("{name}: node {to} leads already"))?
                }
                (Ok(()), _) => {
                    leaves_preferred |= matches!(
                        need,
                        Need::HandOver {
                            from_preferred: true
                        }
                    );
                    write_result(out, format!("{name}: node {to} leads"))?;
                }
            }
        }
        if leaves_preferred {
            say(format_args!(
                "note: leadership returns to the first replica once that is in sync, unless \
                 auto.leader.rebalance.enable is false"
            ));
        }
        if !self.all {
            return failures.pop().map_or(Ok(()), Err);
        }
        failures
            .iter()
            .for_each(|failure| say(format_args!("{failure:#}")));
        let left = count(failures.len() as u64, "partition is", "partitions are");
        ensure!(failures.is_empty(), "{left} not settled");
        match plan.elections.is_empty() {
            true => write_result(out, "no partition needs an election"),
            false => Ok(()),
        }
    }

    fn plan(&self, dialler: &Dialler) -> anyhow::Result<Plan> {
        let selection = self
            .partition
            .clone()
            .map_or(Selection::All, Selection::Partition);
        let survey = Survey::take(dialler, &selection)?;
        if let Some(name) = &self.partition {
            ensure!(
                survey.partitions.contains_key(name),
                "there is no partition {name}"
            );
        }
        let (mut elections, mut refusals) = (BTreeMap::new(), Vec::new());
        for (name, partition) in &survey.partitions {
            match self.choose(&survey, partition) {
                Ok(Some(election)) => drop(elections.insert(name.clone(), election)),
                Ok(None) => {}
                Err(refusal) => refusals.push(refusal.context(name.clone())),
            }
        }
        Ok(Plan {
            survey,
            elections,
            refusals,
        })
    }

    /// `None` for a partition that `--all` passes over.
    fn choose(
        &self,
        survey: &Survey,
        partition: &Partition,
    ) -> anyhow::Result<Option<(NodeId, Need)>> {
        let record = &partition.record;
        let preferred = *record.replicas.first().context("it has no replicas")?;
        let to = match (self.to, record.serving_leader()) {
            (Some(to), _) => NodeId::new(to),
            (None, None) => survey
                .best_replica(partition)
                .context("no replica that could lead is running")?,
            (None, Some(leader)) if self.all => {
                let can_return = leader != preferred && is_ready(survey, partition, preferred);
                match can_return && record.isr.contains(&preferred) && !self.unclean {
                    true => preferred,
                    false => return Ok(None),
                }
            }
            (None, Some(_)) => preferred,
        };
        Ok(Some((to, self.need(survey, partition, to)?)))
    }

    fn need(&self, survey: &Survey, partition: &Partition, to: NodeId) -> anyhow::Result<Need> {
        let (name, record) = (&partition.record.name, &partition.record);
        ensure!(
            record.replicas.contains(&to),
            "node {to} is not a replica of {name}"
        );
        let candidate = survey.replica(partition, to);
        if !candidate.standing.can_be_forced() {
            let why = candidate.problem.map(|problem| format!(": {problem}"));
            let (standing, why) = (candidate.standing.name(), why.unwrap_or_default());
            bail!("node {to} cannot lead while it is {standing}{why}");
        }
        let from_preferred = record.replicas.first() != Some(&to);
        let is_ready = |node: &NodeId| is_ready(survey, partition, *node);
        match record.serving_leader() {
            Some(leader) if leader == to => return Ok(Need::Nothing),
            Some(_) if record.isr.contains(&to) => return Ok(Need::HandOver { from_preferred }),
            Some(leader) => {
                bail!("node {to} is not in sync, and node {leader} leads {name}; let it catch up")
            }
            None if is_ready(&to) => return Ok(Need::HandOver { from_preferred }),
            None => {}
        }
        if let Some(other) = record.replicas.iter().find(|node| is_ready(node)) {
            bail!("node {to} may lack committed records, and node {other} can lead without loss");
        }
        if !self.unclean {
            let force = self.bootstrap.force_command(name, self.to);
            match &record.waiting {
                Some(wait) => bail!(
                    "node {to} may lack committed records, as {}",
                    wait.explain(Some(&force))
                ),
                None => bail!(
                    "node {to} may lack committed records; see what would be lost with `{force}`"
                ),
            }
        }
        Ok(Need::Force {
            stakes: losses::explain(survey, partition, to),
            version: record.version,
        })
    }
}

impl Plan {
    /// What each unclean election would lose, and the version of the state that this rests on.
    fn forced(&self) -> impl Iterator<Item = (&str, u64)> {
        self.elections.values().filter_map(|(_, need)| match need {
            Need::Force { stakes, version } => Some((stakes.as_str(), *version)),
            _ => None,
        })
    }
}

/// Whether `node` can lead without loss. While a leader waits to compare logs, none is known to.
fn is_ready(survey: &Survey, partition: &Partition, node: NodeId) -> bool {
    let record = &partition.record;
    survey.replica(partition, node).standing == Standing::Trusted
        && record.is_electable(node)
        && record.serving_leader() == record.leader
}

fn hold(
    dialler: &Dialler,
    survey: &Survey,
    name: &PartitionName,
    to: NodeId,
    need: &Need,
) -> anyhow::Result<()> {
    let partition = name.clone();
    let order = match *need {
        Need::Nothing => return Ok(()),
        Need::HandOver { .. } => Order::Elect { partition, to },
        Need::Force { version, .. } => Order::Force {
            partition,
            to,
            version,
        },
    };
    // Only the node itself can tell when it has begun to serve.
    let node = survey.nodes.get(&to).context("the node is not running")?;
    let outcome = dialler.dial(&node.address)?.ask::<()>(&order);
    let outcome = outcome.with_context(|| format!("node {to} may or may not come to lead"))?;
    outcome.map_err(|refusal| anyhow!(refusal))
}
