//! `strandline restore-topic`: makes a topic again whose key the store has lost.

use std::io::Write;

use strandline_engine::PartitionName;

use super::connection::Bootstrap;
use crate::UsageError;
use crate::commands::output::{count, write_result};
use crate::wire::operator::Order;

/// Bring back a topic whose key in the metadata store was lost
///
/// The topic gets the replicas and settings that its partitions have, and no log is changed. It
/// cannot bring back a topic that was deleted.
#[derive(clap::Args)]
pub struct RestoreTopic {
    /// The topic's name
    topic: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
}

impl RestoreTopic {
    /// Returns once the node that was asked serves the topic.
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let (topic, dialler) = (self.topic, self.bootstrap.dialler()?);
        PartitionName::new(&topic, 0).map_err(UsageError::new)?;
        let order = Order::RestoreTopic {
            topic: topic.clone(),
        };
        let partitions = dialler.order(&order)?;
        let partitions = count(partitions, "partition", "partitions");
        write_result(out, format!("restored topic {topic}, with {partitions}"))
    }
}
