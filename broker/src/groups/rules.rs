//! What both protocols' groups go by.

use std::time::Duration;

use uuid::Uuid;

/// What one step writes of a group must fit in one batch of the log.
pub const GROUP_BYTES_MAX: usize = 15 << 20;
/// The protocol type of consumers, as against other members such as Connect's workers.
pub const CONSUMER: &str = "consumer";

/// The settings that bear on membership.
#[derive(Clone, Copy, Debug)]
pub struct GroupRules {
    /// How long a new classic group waits for more members.
    pub initial_delay: Duration,
    /// The shortest session that a classic member may ask for.
    pub min_session_timeout: Duration,
    /// The longest.
    pub max_session_timeout: Duration,
    /// The session of a member of the consumer protocol.
    pub consumer_session_timeout: Duration,
    /// How many members a group may have.
    pub max_members: usize,
}

/// Who a request claims to come from.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    /// Empty for a client that is no member.
    pub member_id: &'a str,
    /// That of a static member.
    pub instance_id: Option<&'a str>,
    /// Its generation, or in the consumer protocol its epoch.
    pub generation: i32,
}

/// A topic, as far as assigning its partitions goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicShape {
    /// Its id.
    pub id: Uuid,
    /// How many partitions it has.
    pub partitions: i32,
}

/// The cluster's topics, as a group sees them.
pub trait TopicSource: Send + Sync {
    /// It changes whenever the other answers may.
    fn version(&self) -> u64;
    /// The topic of that name.
    fn shape(&self, name: &str) -> Option<TopicShape>;
    /// The name of every topic that `user` may describe from `client_host`.
    fn names(&self, user: Option<&str>, client_host: &str) -> Vec<String>;
}
