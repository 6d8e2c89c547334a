//! One frame between peers: its length, a sealed head, and record batches as they are on disk.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use strandline_engine::{Epoch, Offset};

use super::seal::{WireError, seal_into, unseal};
use crate::protocol::{Answer, Body, Incarnation, Message, NodeId, Push};

/// The frame's length as four bytes, which does not count them.
pub const LENGTH_BYTES: usize = 4;
/// The bytes at the start of a batch that its own checksum leaves out.
const UNCHECKED_BYTES: usize = 17;

/// Chosen at random by the first node to use a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterId(pub u128);

/// What peers send each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Frame {
    /// The first frame each way.
    Hello(Hello),
    /// The sender is alive.
    Heartbeat,
    /// The sender is shutting down, and wants no part in any partition.
    Stopping,
    /// About one partition.
    Message(Message),
}

/// Who is at each end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// The sender's cluster.
    pub cluster: ClusterId,
    /// The sender.
    pub from: NodeId,
    /// Its run.
    pub incarnation: Incarnation,
    /// Whom it means to reach.
    pub to: NodeId,
}

impl Frame {
    /// Appends the frame to `out`, except for its payload, which it returns to be sent next.
    pub fn encode(&self, out: &mut Vec<u8>) -> &[u8] {
        let payload = match self {
            Self::Message(message) => message.body.payload(),
            _ => None,
        };
        let batches = payload.map_or(&[][..], |bytes| bytes);
        let start = out.len();
        let head = start + LENGTH_BYTES + 1;
        out.resize(head, 0);
        seal_into(&(self, stamps_checksum(batches)), out);

        // No head reaches 256 bytes, and no push 4 GiB.
        out[head - 1] = (out.len() - head) as u8;
        let length = out.len() - start - LENGTH_BYTES + batches.len();
        out[start..start + LENGTH_BYTES].copy_from_slice(&(length as u32).to_le_bytes());
        batches
    }

    /// Decodes what follows a frame's length. `own` is asked for the batches, by where they start.
    pub(crate) fn decode(
        bytes: &[u8],
        own: impl FnOnce(usize) -> Bytes,
    ) -> Result<Self, WireError> {
        let (head, batches) = (bytes.split_first())
            .and_then(|(&head_bytes, rest)| rest.split_at_checked(head_bytes.into()))
            .ok_or(WireError::Malformed("a frame is shorter than its head"))?;
        let (mut frame, stamps): (Self, u32) = unseal(head)?;
        if stamps != stamps_checksum(batches) {
            return Err(WireError::Checksum);
        }
        match &mut frame {
            Self::Message(message) if !is_in_range(message) => {
                return Err(WireError::Malformed("an offset or epoch is out of range"));
            }
            _ if batches.is_empty() => {}
            Self::Message(Message {
                body:
                    Body::Push(Push {
                        batches: payload, ..
                    })
                    | Body::Producers(payload),
                ..
            }) => *payload = own(bytes.len() - batches.len()),
            _ => return Err(WireError::Malformed("this frame carries no payload")),
        }
        Ok(frame)
    }
}

/// Covers each batch's offset, length, epoch and magic. The rest has a checksum of its own.
fn stamps_checksum(mut batches: &[u8]) -> u32 {
    let mut checksum = 0;
    while let Some(stamp) = batches.first_chunk::<UNCHECKED_BYTES>() {
        checksum = crc32c::crc32c_append(checksum, stamp);
        let length = u32::from_be_bytes([stamp[8], stamp[9], stamp[10], stamp[11]]);
        batches = batches.get(12 + length as usize..).unwrap_or_default();
    }
    checksum
}

fn is_in_range(message: &Message) -> bool {
    let (epoch, offset) = match &message.body {
        Body::Offer(offer) => (offer.last_epoch, offer.end),
        Body::Answer(Answer::Matched | Answer::Undefined) | Body::Producers(_) => {
            (None, Offset::ZERO)
        }
        Body::Answer(Answer::Restart(offset)) | Body::Ack(offset) | Body::Trimmed(offset) => {
            (None, *offset)
        }
        Body::Answer(Answer::Diverged {
            epoch,
            end,
            log_start,
            first_base,
        }) => (Some(*epoch), *end.max(log_start).max(first_base)),
        Body::Push(push) => (
            None,
            push.follows.max(push.log_start).max(push.high_watermark),
        ),
        Body::Close(latest) => (*latest, Offset::ZERO),
    };
    offset <= Offset::MAX && epoch.max(Some(message.epoch)) <= Some(Epoch::MAX)
}
