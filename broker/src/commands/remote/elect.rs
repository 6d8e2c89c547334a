//! `strandline elect`: gives a partition another leader.

use std::io::Write;

use anyhow::{Context, anyhow, bail, ensure};
use strandline_engine::PartitionName;
use strandline_replicator::NodeId;

use super::connection::{Bootstrap, Dialler};
use super::losses;
use super::survey::{Partition, Survey};
use crate::commands::consent::Consent;
use crate::commands::output::write_result;
use crate::stderr::say;
use crate::wire::operator::{Order, Selection, Standing};

/// Give a partition another leader
///
/// Nothing is lost, unless --unclean is given. That first says what may be, and asks.
#[derive(clap::Args)]
#[command(mut_arg("yes", |yes| yes.requires("unclean")))]
pub struct Elect {
    /// The partition, as TOPIC-INDEX
    partition: PartitionName,
    /// The node that is to lead [default: the preferred replica, which is the first]
    #[arg(long, value_name = "ID")]
    to: Option<u32>,
    /// If there is no leader, elect that node even if it lacks committed records
    #[arg(long, requires = "to")]
    unclean: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    bootstrap: Bootstrap,
}

/// What an election takes, as things stand.
#[derive(PartialEq)]
enum Need {
    Nothing,
    HandOver { from_preferred: bool },
    Force { stakes: String, version: u64 },
}

impl Elect {
    /// Returns once the node leads.
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let (dialler, partition) = (self.bootstrap.dialler()?, self.partition.clone());
        let (survey, to, need) = self.assess(&dialler)?;
        let order = match &need {
            Need::Nothing => {
                return write_result(out, format!("{partition}: node {to} leads already"));
            }
            Need::HandOver { .. } => Order::Elect { partition, to },
            &Need::Force {
                ref stakes,
                version,
            } => {
                (self.consent).obtain(out, stakes, (&survey.cluster_id, version))?;
                // A node that has come back changes the stakes before it changes the record.
                let changed = "nothing was done, as the partition has changed meanwhile";
                let (.., now) = self.assess(&dialler).context(changed)?;
                ensure!(now == need, "{changed}; run this again");
                Order::Force {
                    partition,
                    to,
                    version,
                }
            }
        };
        // Only the node itself can tell when it has begun to serve.
        let node = survey.nodes.get(&to).context("the node is not running")?;
        let outcome = dialler.dial(&node.address)?.ask::<()>(&order);
        let outcome = outcome.with_context(|| format!("node {to} may or may not come to lead"))?;
        outcome.map_err(|refusal| anyhow!(refusal))?;
        if let Need::HandOver {
            from_preferred: true,
        } = need
        {
            say(format_args!(
                "note: leadership returns to the first replica once that is in sync, unless \
                 auto.leader.rebalance.enable is false"
            ));
        }
        write_result(out, format!("{}: node {to} leads", self.partition))
    }

    fn assess(&self, dialler: &Dialler) -> anyhow::Result<(Survey, NodeId, Need)> {
        let name = &self.partition;
        let survey = Survey::take(dialler, &Selection::Partition(name.clone()))?;
        let partition = survey.partitions.get(name);
        let partition = partition.with_context(|| format!("there is no partition {name}"))?;
        let preferred = partition.record.replicas.first().copied();
        let to = self.to.map(NodeId::new).or(preferred);
        let to = to.with_context(|| format!("{name} has no replicas"))?;
        let need = self.need(&survey, partition, to)?;
        Ok((survey, to, need))
    }

    fn need(&self, survey: &Survey, partition: &Partition, to: NodeId) -> anyhow::Result<Need> {
        let (name, record) = (&self.partition, &partition.record);
        ensure!(
            record.replicas.contains(&to),
            "node {to} is not a replica of {name}"
        );
        let candidate = survey.replica(partition, to);
        match candidate.standing {
            Standing::Trusted | Standing::Withheld => {}
            standing => {
                let why = candidate.problem.map(|problem| format!(": {problem}"));
                bail!(
                    "node {to} cannot lead while it is {}{}",
                    standing.name(),
                    why.unwrap_or_default()
                )
            }
        }
        let from_preferred = record.replicas.first() != Some(&to);
        let is_ready = |node: &NodeId| {
            let standing = survey.replica(partition, *node).standing;
            standing == Standing::Trusted && record.is_electable(*node)
        };
        match record.leader {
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
        ensure!(
            self.unclean,
            "node {to} may lack committed records; start a replica that is in the ISR or eligible, \
             or see what would be lost with --to {to} --unclean"
        );
        Ok(Need::Force {
            stakes: losses::explain(survey, partition, to),
            version: record.version,
        })
    }
}
