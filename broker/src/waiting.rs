//! Says why a partition waits and what ends the wait, in a node's log and in `describe` alike.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use strandline_replicator::{NodeId, Waiting};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    pub reason: String,
    /// The nodes whose start ends the wait with nothing lost.
    pub awaited: Vec<NodeId>,
}

impl From<&Waiting> for Wait {
    fn from(waiting: &Waiting) -> Self {
        let awaited = match waiting {
            Waiting::Down(nodes) | Waiting::Unconfirmed(nodes) | Waiting::Unreported(nodes) => {
                nodes.clone()
            }
            _ => Vec::new(),
        };
        let reason = waiting.to_string();
        Self { reason, awaited }
    }
}

impl Wait {
    /// The reason and the remedies. `force` is the command that forces an election, if any
    /// running replica could win one.
    pub fn explain(&self, force: Option<&str>) -> String {
        let ids = Vec::from_iter(self.awaited.iter().map(NodeId::to_string));
        let lossless = match &ids[..] {
            [] => "start a node with a disk that has the records".to_owned(),
            _ => format!("start node {}", ids.join(" or ")),
        };
        let lossy = force.map(|it| format!(", or see what going on would lose with `{it}`"));
        format!("{}; {lossless}{}", self.reason, lossy.unwrap_or_default())
    }
}

/// A command line of ours, with its one `operand` where the parser cannot take it for a flag.
pub fn command_line(verb: &str, operand: impl Display, flags: &str) -> String {
    match operand.to_string() {
        operand if operand.starts_with('-') => format!("strandline {verb} {flags} -- {operand}"),
        operand => format!("strandline {verb} {operand} {flags}"),
    }
}
