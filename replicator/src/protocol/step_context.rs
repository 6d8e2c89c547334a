//! One call into a replica.

use std::time::Duration;

use strandline_engine::{DiskId, Durability};

use super::action::Action;
use super::history::Reach;
use super::ids::{Incarnation, NodeId};
use super::message::{Body, Channel};
use super::partition_state::{Leadership, LogEndInfo, Shortfall};
use super::settings::Settings;
use super::views::{ClusterView, LogView};

/// One call into a replica: the world as it stands, and the actions that result.
pub struct StepContext<'a> {
    /// The time, from any fixed origin.
    pub now: Duration,
    /// This node.
    pub me: Identity,
    /// Its settings.
    pub settings: &'a Settings,
    /// Its log of the partition's name, if it has one.
    pub log: Option<&'a dyn LogView>,
    /// It seems to have none, but its engine has stopped, perhaps half-way through creating one.
    pub may_hide_log: bool,
    /// It is to remove a log of this name, and has a disk that is out or a copy that is not served.
    pub may_hide_copy: bool,
    /// The other nodes.
    pub cluster: &'a dyn ClusterView,
    /// What the driver is to do, in order, before the next turn.
    pub actions: Vec<Action>,
    /// When to step again if nothing else happens. An idle partition has none.
    pub deadline: Option<Duration>,
}

impl StepContext<'_> {
    /// Whether `moment` has come. If not, asks for a step when it does.
    pub(super) fn is_due(&mut self, moment: Duration) -> bool {
        if moment > self.now {
            self.deadline = Some(self.deadline.map_or(moment, |other| other.min(moment)));
        }
        moment <= self.now
    }

    pub(super) fn send(&mut self, to: NodeId, channel: Channel, body: Body) {
        let (link, message) = (channel.link, channel.message(body));
        self.actions.push(Action::Send { to, link, message });
    }
}

/// Which node this is, in which run, on which disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The node.
    pub node: NodeId,
    /// The run.
    pub incarnation: Incarnation,
    /// In a turn, which copy its log is. Otherwise, which data its engine has.
    pub disk: DiskId,
    /// When its engine acknowledges.
    pub durability: Durability,
}

impl Identity {
    /// What this node reports of a log that it can use.
    pub(super) fn log_end_info(self, reach: Reach, shortfall: Shortfall) -> LogEndInfo {
        LogEndInfo {
            reach,
            shortfall,
            withheld: false,
            unopened: false,
            page_cache: self.durability == Durability::PageCache,
            former_disk: None,
        }
    }

    pub(super) fn leadership(self) -> Leadership {
        Leadership {
            node: self.node,
            incarnation: self.incarnation,
        }
    }
}
