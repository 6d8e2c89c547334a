//! `strandline decommission`: moves every replica off a node, and has the cluster forget it.

use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use strandline_replicator::NodeId;

use super::connection::{Bootstrap, Dialler};
use super::moves::{Moves, Reporting, layout_of};
use super::plan::Planner;
use super::survey::Survey;
use crate::cluster::{Duty, KnownNode};
use crate::commands::output::write_result;
use crate::wire::operator::{Order, Selection};

const FORGETTING_TIMEOUT: Duration = Duration::from_secs(30);

/// Move every replica off a node, running or dead, and forget the node
///
/// Shows its plan first, and waits until it is done. A partition gains its new replica before it
/// loses the old. If this is interrupted, the moves that have begun go on, and it can be run again.
#[derive(clap::Args)]
pub struct Decommission {
    /// The node's id
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(i32::MAX)))]
    id: u32,
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Let the node be given replicas again, after a run that was interrupted. Nothing is moved back
    #[arg(long, conflicts_with_all = ["yes", "json"])]
    cancel: bool,
    #[command(flatten)]
    reporting: Reporting,
}

impl Decommission {
    /// Returns once the node has no replica. One that still runs is forgotten when it stops.
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let (node, dialler) = (NodeId::new(self.id), self.bootstrap.dialler()?);
        let set_duty = |duty| dialler.order::<()>(&Order::SetDuty { node, duty });
        let nodes: Vec<KnownNode> = dialler.order(&Order::Nodes)?;
        let known = nodes.iter().find(|it| it.id == node);
        let is_running = known
            .with_context(|| format!("there is no node {node}"))?
            .is_running;
        if self.cancel {
            set_duty(Duty::Active)?;
            return write_result(out, format!("node {node} can be given replicas again"));
        }
        let moves = plan(&dialler, &nodes, node)?;
        self.reporting.run(out, &moves, &format!("node {node} then leaves the cluster\n"), |progress| {
            set_duty(Duty::Draining)?;
            moves.carry_out(&dialler, progress)?;
            // A topic may have been created on it since the plan was made.
            plan(&dialler, &dialler.order::<Vec<_>>(&Order::Nodes)?, node)?.carry_out(&dialler, progress)?;
            set_duty(Duty::Drained)?;
            if is_running {
                return Ok(format!("node {node} has no replicas and gets none; stop it, and the cluster forgets it"));
            }
            wait_until_forgotten(&dialler, node).map(|()| format!("node {node} is forgotten"))
        })
    }
}

fn wait_until_forgotten(dialler: &Dialler, node: NodeId) -> anyhow::Result<()> {
    let deadline = Instant::now() + FORGETTING_TIMEOUT;
    while (dialler.order::<Vec<KnownNode>>(&Order::Nodes)?.iter()).any(|it| it.id == node) {
        ensure!(
            Instant::now() < deadline,
            "node {node} has no replicas, but is not forgotten yet; stop it if it runs, or else see \
             the log of the node with the lowest id"
        );
        sleep(Duration::from_millis(100));
    }
    Ok(())
}

fn plan(dialler: &Dialler, nodes: &[KnownNode], leaving: NodeId) -> anyhow::Result<Moves> {
    let survey = Survey::take(dialler, &Selection::All)?;
    let mut planner = Planner::new(nodes, layout_of(&survey));
    let is_affected = |name: &_| survey.partitions[name].record.replicas.contains(&leaving);
    for (name, partition) in survey
        .partitions
        .iter()
        .filter(|(name, _)| is_affected(name))
    {
        planner.resize(name, partition.record.target().len(), |node| {
            node == leaving
        })?;
    }
    let mut planned = planner.into_layout();
    planned.retain(|name, _| is_affected(name));
    Moves::to(planned, &survey)
}
