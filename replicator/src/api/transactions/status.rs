//! What the coordinator knows of transactional ids, for an operator's tools.

use std::sync::Arc;
use std::time::Duration;

use strandline_engine::PartitionName;

use super::rules;
use crate::api::client::Client;
use crate::api::internal::{self, Internal};
use crate::api::leader;
use crate::error::{Cause, Result};
use crate::wire::{
    ProducerEpoch, TransactionCommand, TransactionReply, TransactionState, TransactionStep,
};

/// One transactional id.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionStatus {
    /// The id.
    pub id: String,
    /// The producer that has it.
    pub producer: ProducerEpoch,
    /// How far its latest transaction has come.
    pub phase: TransactionPhase,
    /// How long a transaction may stay open.
    pub timeout: Duration,
    /// When its latest transaction began, in milliseconds since the Unix epoch.
    pub started_at: Option<i64>,
    /// The partitions of a transaction that is not complete.
    pub partitions: Vec<PartitionName>,
}

/// The states of a transaction, by Kafka's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionPhase {
    /// The producer has begun none.
    Empty,
    /// It is open.
    Ongoing,
    /// It is committed, and its markers are being written.
    PrepareCommit,
    /// It is aborted, and its markers are being written.
    PrepareAbort,
    /// It is committed on every partition.
    CompleteCommit,
    /// It is aborted on every partition.
    CompleteAbort,
}

impl TransactionStatus {
    fn new((id, state): (String, TransactionState)) -> Self {
        let commits = state.ended.map(|(_, commits)| commits);
        let phase = match (commits, state.is_writing_markers) {
            _ if rules::is_open(&state) => TransactionPhase::Ongoing,
            (None, _) => TransactionPhase::Empty,
            (Some(true), true) => TransactionPhase::PrepareCommit,
            (Some(false), true) => TransactionPhase::PrepareAbort,
            (Some(true), false) => TransactionPhase::CompleteCommit,
            (Some(false), false) => TransactionPhase::CompleteAbort,
        };
        Self {
            id,
            producer: state.producer,
            phase,
            timeout: state.timeout,
            started_at: state.started_at,
            partitions: state
                .participants
                .into_iter()
                .map(|(name, _)| name)
                .collect(),
        }
    }
}

/// Every id, in order. Its pages are not of one moment.
pub async fn list(client: Arc<Client>) -> Result<Vec<TransactionStatus>> {
    let mut all = Vec::<TransactionStatus>::new();
    loop {
        let after = all.last().map(|last| last.id.clone()).unwrap_or_default();
        match ask(&client, after, TransactionStep::List).await? {
            page if page.is_empty() => return Ok(all),
            page => all.extend(page),
        }
    }
}

/// A question does not create the coordinator's partition.
pub(super) async fn ask(
    client: &Arc<Client>,
    id: String,
    step: TransactionStep,
) -> Result<Vec<TransactionStatus>> {
    let coordinator = match client.partition(&Internal::TRANSACTIONS.name()) {
        Err(error) if matches!(error.cause(), Cause::UnknownPartition(_)) => return Ok(Vec::new()),
        found => found?,
    };
    let (command, deadline) = (
        TransactionCommand { id, step },
        leader::deadline(client.node()),
    );
    match internal::call(&coordinator, &command, deadline).await? {
        TransactionReply::States(states) => {
            Ok(states.into_iter().map(TransactionStatus::new).collect())
        }
        _ => Err(internal::not_understood()),
    }
}
