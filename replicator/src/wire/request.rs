//! How a request between nodes has fared.

use bytes::Bytes;
use minicbor::{Decode, Encode};

use crate::error::{Cause, Error, Result};
use crate::protocol::NodeId;

/// The limit on a request or a reply, which leaves room for the largest batch.
pub const REQUEST_BYTES_MAX: usize = 80 << 20;

/// What a reply says of its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
#[rustfmt::skip]
pub enum Outcome {
    /// The service has answered.
    #[n(0)] Answered,
    /// The node has no service of that name.
    #[n(1)] NotServed,
    /// Too many requests wait for the service.
    #[n(2)] Busy,
    /// The service may have acted on it, but no answer follows.
    #[n(3)] Dropped,
}

impl Outcome {
    pub(crate) fn into_result(self, node: NodeId, body: Bytes) -> Result<Bytes> {
        match self {
            Self::Answered => Ok(body),
            Self::NotServed => Err(Cause::NotServed(node).into()),
            Self::Busy => Err(Cause::Busy.into()),
            Self::Dropped => Err(Error::Unconfirmed(Cause::NoReply(node))),
        }
    }
}
