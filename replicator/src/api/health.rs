//! Why a node cannot do its job.

/// Why a node should be sent no clients. See [`Replicator::health`](super::Replicator::health).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unhealthy {
    /// It has no lease, and its peers do not confirm that the store is down for them too. It
    /// serves nothing until it has caught up with the store again.
    #[error(
        "this node is cut off from the metadata store, and the cluster may have gone on without it"
    )]
    CutOff,
    /// An append or one of its threads has been stuck for the lag limit. Its registration is left
    /// to lapse.
    #[error("this node is stuck, most likely on its disk")]
    Hung,
    /// Another process is registered under its id.
    #[error("another process has registered with this node's id")]
    Superseded,
    /// It has been shut down or has failed, for good. See [`exclusion`](super::Replicator::exclusion).
    #[error("the replicator has stopped")]
    Stopped,
}
