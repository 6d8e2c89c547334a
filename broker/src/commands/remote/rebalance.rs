//! `strandline rebalance`: spreads replicas and leaders, or sets a replication factor.

use std::io::Write;

use anyhow::ensure;
use strandline_engine::PartitionName;

use super::connection::Bootstrap;
use super::moves::{Moves, Reporting, layout_of};
use super::plan::Planner;
use super::survey::Survey;
use crate::UsageError;
use crate::cluster::{Duty, KnownNode};
use crate::wire::operator::{Order, Selection};

/// Spread replicas and leaders evenly over the running nodes and their racks
///
/// Shows its plan first, and waits until it is done. A partition gains its new replicas before it
/// loses any. If this is interrupted, the moves that have begun go on, and it can be run again.
#[derive(clap::Args)]
pub struct Rebalance {
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Move only this topic's partitions
    #[arg(long)]
    topic: Option<String>,
    /// Give each partition this many replicas. Without --topic, the cluster's own topics only gain
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=100))]
    replication_factor: Option<u16>,
    #[command(flatten)]
    reporting: Reporting,
}

impl Rebalance {
    /// Returns once every move is over.
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        if let Some(topic) = &self.topic {
            PartitionName::new(topic, 0).map_err(UsageError::new)?;
        }
        let dialler = self.bootstrap.dialler()?;
        let survey = Survey::take(&dialler, &Selection::All)?;
        let (nodes, layout): (Vec<KnownNode>, _) =
            (dialler.order(&Order::Nodes)?, layout_of(&survey));
        let is_chosen =
            |name: &&PartitionName| self.topic.as_ref().is_none_or(|it| it == name.topic());
        let chosen = Vec::from_iter(layout.keys().filter(is_chosen).cloned());
        if let Some(topic) = &self.topic {
            ensure!(!chosen.is_empty(), "there is no topic {topic}");
        }

        let is_leaving = |id| {
            nodes
                .iter()
                .any(|it| it.id == id && it.duty != Duty::Active)
        };
        let mut planner = Planner::new(&nodes, layout.clone());
        for name in &chosen {
            let (present, wanted) = (layout[name].len(), self.replication_factor.map(usize::from));
            let is_spared = self.topic.is_none() && name.topic().starts_with("__");
            let count = wanted.map_or(present, |it| if is_spared { it.max(present) } else { it });
            planner.resize(name, count, is_leaving)?;
        }
        planner.spread(&chosen);
        let mut planned = planner.into_layout();
        planned.retain(|name, _| is_chosen(&name));
        let moves = Moves::to(planned, &survey)?;
        self.reporting.run(out, &moves, "", |progress| {
            moves.carry_out(&dialler, progress)?;
            Ok(if moves.is_empty() {
                "nothing needs to move"
            } else {
                "rebalanced"
            }
            .to_owned())
        })
    }
}
