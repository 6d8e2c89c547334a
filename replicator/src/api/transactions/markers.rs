//! Writes a decided transaction's marker to each of its partitions, however long that takes.

use std::sync::Weak;

use futures_util::future::try_join_all;
use strandline_engine::{ErrorKind, LogId, PartitionName};

use super::rules;
use crate::api::internal;
use crate::api::leader::{self, Backoff};
use crate::api::partition::Partition;
use crate::error::{Cause, Result};
use crate::wire::{
    Operation, TransactionCommand, TransactionReply, TransactionState, TransactionStep,
};

pub(super) struct Delivery {
    coordinator: Partition,
    /// Gone once the coordinator's state is dropped. Whoever loads it next begins again.
    term: Weak<()>,
    id: String,
    state: TransactionState,
}

impl Delivery {
    pub fn new(
        coordinator: Partition,
        term: Weak<()>,
        id: String,
        state: TransactionState,
    ) -> Self {
        Self {
            coordinator,
            term,
            id,
            state,
        }
    }

    pub fn start(self) {
        let node = self.coordinator.node.clone();
        // It fails only when the term has ended.
        node.context()
            .tasks()
            .spawn(async move { drop(self.run().await) });
    }

    async fn run(&self) -> Result<()> {
        let Some((producer, commits)) = self.state.ended else {
            return Ok(());
        };
        let mark = Operation::Mark {
            producer: rules::marker_epoch(producer, self.state.producer),
            commits,
            coordinator_epoch: self.state.number,
        };
        let marked = self
            .state
            .participants
            .iter()
            .map(|(name, log_id)| self.persist(|| self.mark(name, *log_id, mark.clone())));
        try_join_all(marked).await?;

        let (id, step) = (
            self.id.clone(),
            TransactionStep::Complete(producer, self.state.number),
        );
        let (complete, node) = (TransactionCommand { id, step }, &self.coordinator.node);
        let complete = || internal::call(&self.coordinator, &complete, leader::deadline(node));
        self.persist::<TransactionReply, _>(complete)
            .await
            .map(drop)
    }

    async fn mark(&self, name: &PartitionName, log_id: LogId, mark: Operation) -> Result<()> {
        if internal::is_deleted(&self.coordinator, name, log_id) {
            return Ok(());
        }
        let partition = self.coordinator.client.log(name, log_id)?;
        let marked = leader::ask(&partition, mark, leader::deadline(&partition.node)).await;
        match marked.as_ref().map_err(crate::Error::kind) {
            // The next transaction has begun, which it does only once this marker is committed.
            Err(ErrorKind::FencedProducer | ErrorKind::FencedCoordinator) => Ok(()),
            _ => marked.map(drop),
        }
    }

    async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let mut backoff = Backoff::new();
        while self.term.strong_count() > 0 {
            match attempt().await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => tracing::debug!(id = self.id, %error, "cannot end a transaction yet"),
            }
            backoff.pause(&self.coordinator.node).await?;
        }
        Err(Cause::NotLeader { leader: None }.into())
    }
}
