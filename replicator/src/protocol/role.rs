//! A node's role in a partition, as callers see it.

/// What a node does for a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It takes the writes.
    Leader,
    /// It is copying from the leader, inside the ISR or not.
    Follower,
    /// Neither, for now or because it is no replica.
    #[default]
    None,
}
