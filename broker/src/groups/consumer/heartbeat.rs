//! What a member of the consumer protocol says, and what it is told.

use std::collections::BTreeSet;
use std::time::Duration;

use super::assignor::Assignor;
use super::member::{MemberProfile, Partitions};

pub const JOINING: i32 = 0;
pub const LEAVING: i32 = -1;

/// A member's heartbeat. What is `None` has not changed since its last.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "each field is that of Kafka's request")]
pub struct Heartbeat {
    pub member_id: String,
    pub epoch: i32,
    pub client_id: String,
    pub client_host: String,
    pub instance_id: Option<String>,
    pub rack: Option<String>,
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<BTreeSet<String>>,
    pub regex: Option<String>,
    pub assignor: Option<Assignor>,
    pub owned: Option<Partitions>,
    /// Ours: who sent it, if there is an authorizer.
    pub user: Option<String>,
}

/// What a member is told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// Its epoch.
    pub epoch: i32,
    /// What it may read, unless it is known to have heard that.
    pub partitions: Option<Partitions>,
}

impl Heartbeat {
    pub fn is_join(&self) -> bool {
        self.epoch == JOINING
    }

    pub(super) fn has_news(&self) -> bool {
        self.rack.is_some()
            || self.rebalance_timeout.is_some()
            || self.topics.is_some()
            || self.regex.is_some()
            || self.assignor.is_some()
    }

    pub(super) fn profile_over(&self, known: MemberProfile) -> MemberProfile {
        MemberProfile {
            instance_id: self.instance_id.clone().or(known.instance_id),
            rack: self.rack.clone().or(known.rack),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            rebalance_timeout: self.rebalance_timeout.unwrap_or(known.rebalance_timeout),
            topics: self.topics.clone().unwrap_or(known.topics),
            // An empty one takes the last away.
            regex: (self.regex.clone().or(known.regex)).filter(|it| !it.is_empty()),
            assignor: (self.assignor.map(|it| it.name().to_owned())).or(known.assignor),
            classic_session: None,
            user: self.user.clone(),
        }
    }
}
