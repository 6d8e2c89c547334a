//! A failure as a Kafka client is told of it.

use std::fmt::Display;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use strandline_engine::{BatchError, ErrorKind, InvalidName};
use strandline_replicator::Error;
use strandline_replicator::store::StoreError;

use crate::settings::SettingsError;

/// One of Kafka's error codes, and the cause in words.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: i16,
    message: String,
    records: Box<[i32]>,
}

impl ApiError {
    pub fn new(error: ResponseError, message: impl Display) -> Self {
        Self::with_code(error.code(), message)
    }

    pub fn invalid_request(message: impl Display) -> Self {
        Self::new(ResponseError::InvalidRequest, message)
    }

    fn with_code(code: i16, message: impl Display) -> Self {
        // A message may quote the request, and must fit a string of the protocol.
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(1024));
        Self {
            code,
            message,
            records: Box::default(),
        }
    }

    /// Names the records of a batch that are at fault, so that a client can send the rest (KIP-467).
    pub fn blaming(self, records: Box<[i32]>) -> Self {
        Self { records, ..self }
    }

    pub fn records(&self) -> &[i32] {
        &self.records
    }

    pub fn is(&self, error: ResponseError) -> bool {
        self.code == error.code()
    }

    /// The error code and message that a reply gives for `outcome`.
    pub fn fields<T>(outcome: Result<T, Self>) -> (i16, Option<StrBytes>) {
        match outcome {
            Ok(_) => (0, None),
            Err(error) => (error.code, Some(error.message.into())),
        }
    }
}

impl From<ResponseError> for ApiError {
    fn from(error: ResponseError) -> Self {
        Self::new(error, error)
    }
}

impl From<strandline_engine::Error> for ApiError {
    fn from(error: strandline_engine::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self::with_code(code_of(&error), error)
    }
}

/// A log's id is not its topic's, which a request's topic has been found by already.
pub fn code_of(error: &Error) -> i16 {
    match error.kind() {
        ErrorKind::UnknownLogId => ErrorKind::UnknownPartition.kafka_code(),
        kind => kind.kafka_code(),
    }
}

impl From<BatchError> for ApiError {
    fn from(error: BatchError) -> Self {
        Self::with_code(error.kafka_code(), error)
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Refused(_) => Self::new(ResponseError::PolicyViolation, error),
            _ => Self::new(ResponseError::RequestTimedOut, error),
        }
    }
}

impl From<SettingsError> for ApiError {
    fn from(error: SettingsError) -> Self {
        Self::new(ResponseError::InvalidConfig, error)
    }
}

impl From<InvalidName> for ApiError {
    fn from(error: InvalidName) -> Self {
        Self::new(ResponseError::InvalidTopicException, error)
    }
}

#[cfg(test)]
mod tests {
    use strandline_engine::PartitionName;
    use strandline_replicator::Cause;

    use super::*;

    #[test]
    fn a_replaced_partition_is_unknown_by_name() {
        let replaced = Cause::Replaced(PartitionName::new("a", 0).unwrap());
        assert_eq!(code_of(&replaced.into()), 3);
    }
}
