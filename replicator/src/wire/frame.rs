//! One frame between peers: its length, a sealed head, and record batches as they are on disk.

use bytes::Bytes;
use minicbor::{Decode, Encode};
use strandline_engine::{Epoch, Offset, tagged};

use super::cluster::ClusterId;
use super::head::Head;
use super::request::Outcome;
use super::seal::{WireError, seal_into, unseal};
use super::versions::Versions;
use crate::protocol::{Answer, Body, Heartbeat, Incarnation, LinkId, Message, NodeId, Push};

/// The frame's length as four bytes, which does not count them.
pub const LENGTH_BYTES: usize = 4;
const HEAD_LENGTH_BYTES: usize = 2;
/// The bytes at the start of a batch that its own checksum leaves out.
const UNCHECKED_BYTES: usize = 17;

/// What peers send each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The first frame each way.
    Hello(Hello),
    /// The sender is alive.
    Heartbeat(Heartbeat),
    /// The sender is shutting down, and wants no part in any partition.
    Stopping,
    /// About one partition.
    Message(Message),
    /// For a service on the other node.
    Request {
        /// Its number, which the reply repeats.
        id: u64,
        /// The service's name.
        service: String,
        /// What it says.
        body: Bytes,
    },
    /// The answer to a request.
    Reply {
        /// The request's number.
        id: u64,
        /// How it has fared.
        outcome: Outcome,
        /// What the service says.
        body: Bytes,
    },
    /// Of a kind that only a later release knows.
    Unknown,
}

/// Who is at each end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The sender's cluster.
    pub cluster: ClusterId,
    /// The sender.
    pub from: NodeId,
    /// Its run.
    pub incarnation: Incarnation,
    /// Whom it means to reach.
    pub to: NodeId,
    /// The versions that it can speak.
    pub versions: Versions,
    /// Which of their connections this is. The answer repeats it.
    pub place: Place,
}

/// A connection's place in its link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Place {
    /// The link, as the node that dials numbers it.
    #[n(1)]
    pub link: LinkId,
    /// How many shards the link has, each with two connections.
    #[n(2)]
    pub shards: u16,
    /// Twice the shard, plus one if it is for the pushes of the node that was dialled.
    #[n(3)]
    pub index: u16,
}

impl Place {
    /// The most shards that a link can have.
    pub const SHARDS_MAX: usize = 64;
    pub(crate) const COUNT_MAX: usize = 2 * Self::SHARDS_MAX;

    /// Those of a link, in order.
    pub fn all(link: LinkId, shards: usize) -> impl Iterator<Item = Self> {
        let shards = shards as u16;
        (0..2 * shards).map(move |index| Self {
            link,
            shards,
            index,
        })
    }

    pub(crate) fn shard(self) -> usize {
        usize::from(self.index / 2)
    }

    /// How many connections the link has.
    pub(crate) fn count(self) -> usize {
        2 * usize::from(self.shards)
    }

    pub(crate) fn is_valid(self) -> bool {
        usize::from(self.index) < self.count() && self.count() <= Self::COUNT_MAX
    }
}

impl Frame {
    /// Appends the frame to `out`, except for its payload, which it returns to be sent next.
    pub fn encode(&self, out: &mut Vec<u8>) -> &[u8] {
        let batches = self.payload().map_or(&[][..], |bytes| bytes);
        let start = out.len();
        let head = start + LENGTH_BYTES + HEAD_LENGTH_BYTES;
        out.resize(head, 0);
        let value = Head::of(self, self.checksum(batches));
        seal_into(out, |out| tagged::encode_into(&value, out));

        // No head reaches 64 KiB, and no push 4 GiB.
        let head_length = (out.len() - head) as u16;
        out[head - HEAD_LENGTH_BYTES..head].copy_from_slice(&head_length.to_le_bytes());
        let length = out.len() - start - LENGTH_BYTES + batches.len();
        out[start..start + LENGTH_BYTES].copy_from_slice(&(length as u32).to_le_bytes());
        batches
    }

    /// Decodes what follows a frame's length. `own` is asked for the batches, by where they start.
    pub(crate) fn decode(
        bytes: &[u8],
        own: impl FnOnce(usize) -> Bytes,
    ) -> Result<Self, WireError> {
        let (head, batches) = (bytes.split_first_chunk::<HEAD_LENGTH_BYTES>())
            .and_then(|(&length, rest)| rest.split_at_checked(u16::from_le_bytes(length).into()))
            .ok_or(WireError::Malformed("a frame is shorter than its head"))?;
        let head: Head = unseal(head)?;
        let stated = head.payload_checksum;
        let mut frame = head.into_frame()?;
        let is_intact = stated == frame.checksum(batches);
        match &mut frame {
            // Only the release that knows the kind knows what its payload is.
            Self::Unknown => {}
            _ if !is_intact => return Err(WireError::Checksum),
            Self::Message(message) if !is_in_range(message) => {
                return Err(WireError::Malformed("an offset or epoch is out of range"));
            }
            _ if batches.is_empty() => {}
            Self::Message(Message {
                body:
                    Body::Push(Push {
                        batches: payload, ..
                    })
                    | Body::Producers(payload)
                    | Body::RepairResponse(payload),
                ..
            }) => *payload = own(bytes.len() - batches.len()),
            // A service may hold it for long, and a slice would hold the connection's buffer too.
            Self::Request { body, .. } | Self::Reply { body, .. } => {
                *body = Bytes::copy_from_slice(batches);
            }
            _ => return Err(WireError::Malformed("this frame carries no payload")),
        }
        Ok(frame)
    }

    /// The bytes that travel after the head, if it can have any.
    pub(crate) fn payload(&self) -> Option<&Bytes> {
        match self {
            Self::Message(message) => message.body.payload(),
            Self::Request { body, .. } | Self::Reply { body, .. } => Some(body),
            _ => None,
        }
    }

    fn checksum(&self, payload: &[u8]) -> u32 {
        match self {
            Self::Request { .. } | Self::Reply { .. } => crc32c::crc32c(payload),
            _ => stamps_checksum(payload),
        }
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
        Body::Offer(offer) => (
            (offer.last_epoch.max(offer.reach.epoch)).max(offer.last_deleted_epoch),
            offer.end.max(offer.reach.end),
        ),
        Body::Answer(Answer::Undefined) | Body::Producers(_) | Body::RepairResponse(_) => {
            (None, Offset::ZERO)
        }
        Body::RepairRequest(offsets) => (None, offsets.start.max(offsets.end)),
        Body::Answer(Answer::Restart(offset, epoch)) => (*epoch, *offset),
        Body::Answer(Answer::Matched(offset)) | Body::Ack(offset) | Body::Trimmed(offset) => {
            (None, *offset)
        }
        Body::Answer(Answer::Diverged {
            epoch,
            end,
            log_start,
            first_base,
            last_deleted_epoch,
        }) => (
            Some(*epoch).max(*last_deleted_epoch),
            *end.max(log_start).max(first_base),
        ),
        Body::Push(push) => (
            None,
            push.follows.max(push.log_start).max(push.high_watermark),
        ),
        Body::Close(latest) => (*latest, Offset::ZERO),
    };
    offset <= Offset::MAX && epoch.max(Some(message.epoch)) <= Some(Epoch::MAX)
}
