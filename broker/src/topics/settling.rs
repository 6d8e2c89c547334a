//! Waiting for the controller to carry out an edit.

use std::time::Duration;

use kafka_protocol::ResponseError;
use strandline_replicator::store::Version;
use tokio::time::{Instant, sleep, timeout_at};

use super::Topics;
use super::controller::{Step, steps};
use crate::refusal::Refusal;

/// How many partitions are looked at before other tasks get a turn.
const STRIDE: usize = 64;

/// An edit that the store has taken. See [`Topics::settle`].
pub struct Edited {
    pub(super) name: String,
    pub(super) version: Version,
    /// The most partitions that it touches.
    pub(super) partition_count: usize,
}

impl Topics {
    /// Waits until this node sees the edit carried out. A failure does not undo it.
    pub async fn settle(&self, edited: Edited, deadline: Instant) -> Result<(), Refusal> {
        let settled = async {
            let (mut next, mut pause) = (0, Duration::from_millis(1));
            while next < edited.partition_count {
                if self.is_settled(&edited, next)? {
                    next += STRIDE;
                    tokio::task::coop::consume_budget().await;
                } else {
                    sleep(pause).await;
                    pause = (pause * 3 / 2).min(Duration::from_millis(100));
                }
            }
            Ok(())
        };
        timeout_at(deadline, settled).await.unwrap_or_else(|_| {
            let message = "the change is recorded, but has not reached every partition yet; \
                if that lasts, the log of the running node with the lowest id says why";
            Err(Refusal::new(ResponseError::RequestTimedOut, message))
        })
    }

    /// Judges one stride of partitions.
    fn is_settled(&self, edited: &Edited, first: usize) -> Result<bool, Refusal> {
        if self.catalog.version() < edited.version {
            return Ok(false);
        }
        let found = self.found(
            &edited.name,
            first..edited.partition_count.min(first + STRIDE),
        );
        let mut statuses = (found.iter()).filter_map(|(_, found)| found.as_ref()?.status().ok());
        let topic = self.get(&edited.name);
        match steps(&found, topic.as_deref()).find(|step| !matches!(step, Step::AwaitMove)) {
            Some(Step::Obstructed(partition, why)) => Err(Refusal::new(
                ResponseError::PolicyViolation,
                format!("the change is recorded, but cannot reach {partition}: {why}"),
            )),
            Some(_) => Ok(false),
            None => Ok(statuses.all(|status| status.epoch.is_some())),
        }
    }
}
