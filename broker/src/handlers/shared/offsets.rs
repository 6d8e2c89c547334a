//! Checking the offsets of a commit, in a transaction or not.

use std::collections::BTreeMap;
use std::time::SystemTime;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use strandline_engine::PartitionName;

use super::groups::code;
use crate::groups::{Committed, Outcome};
use crate::handlers::context::{GrantedTopic, RequestContext};

/// Gathers those that can be committed.
pub struct Commit {
    metadata_bytes_max: usize,
    unix_millis: i64,
    offsets: BTreeMap<PartitionName, Committed>,
}

impl Commit {
    pub fn new(context: &RequestContext) -> Self {
        Self {
            metadata_bytes_max: context.settings().offset_metadata_max_bytes,
            unix_millis: SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_millis() as i64,
            offsets: BTreeMap::new(),
        }
    }

    /// Returns the partition's error code.
    pub fn add(
        &mut self,
        (topic, index): (&Outcome<GrantedTopic>, i32),
        offset: i64,
        leader_epoch: i32,
        metadata: &Option<StrBytes>,
    ) -> i16 {
        let mut add = || {
            let log = topic.as_ref().map_err(|&error| error)?.log(index);
            let (name, log_id) = log.ok_or(ResponseError::UnknownTopicOrPartition)?;
            let metadata = metadata.as_deref().unwrap_or_default();
            if metadata.len() > self.metadata_bytes_max {
                return Err(ResponseError::OffsetMetadataTooLarge);
            }
            let (metadata, unix_millis) = (metadata.to_owned(), self.unix_millis);
            self.offsets.insert(
                name,
                Committed {
                    offset,
                    leader_epoch,
                    metadata,
                    unix_millis,
                    log_id,
                },
            );
            Ok(())
        };
        code(&add())
    }

    pub fn into_offsets(self) -> BTreeMap<PartitionName, Committed> {
        self.offsets
    }
}

/// Gives a partition the error of its whole commit, unless the ACLs have refused it alone.
pub fn fail(code: &mut i16, error: ResponseError) {
    if *code != ResponseError::TopicAuthorizationFailed.code() {
        *code = error.code();
    }
}
