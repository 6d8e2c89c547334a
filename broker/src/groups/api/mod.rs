//! Kafka's requests about groups, each as a method of the coordinator.

mod admin;
mod find;
mod membership;
mod offsets;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use tokio::time::{Instant, timeout_at};

use super::Coordinator;
use super::group::Caller;
use super::waiter::{Outcome, Pending};

impl Coordinator {
    fn commit_deadline(&self) -> Instant {
        Instant::now() + self.node.settings.offsets_commit_timeout
    }
}

/// Waits for a write. One that takes too long may still be committed.
async fn committed(write: Outcome<Pending<()>>, deadline: Instant) -> Outcome<()> {
    let outcome = timeout_at(deadline, write?.wait()).await;
    outcome.unwrap_or(Err(ResponseError::CoordinatorNotAvailable))
}

fn code<T>(outcome: &Outcome<T>) -> i16 {
    outcome.as_ref().map_or_else(|error| error.code(), |_| 0)
}

fn caller<'a>(member: &'a str, instance: &'a Option<StrBytes>, generation: i32) -> Caller<'a> {
    Caller {
        member_id: member,
        instance_id: instance.as_deref(),
        generation,
    }
}
