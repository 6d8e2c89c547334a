//! What a leader and a follower say to each other.

use std::ops::Range;

use bytes::Bytes;
use strandline_engine::{Epoch, LogId, Offset};

use super::handshake::{Answer, Offer};
use super::ids::{LinkId, SessionId};

/// One message of one session. It counts only in the log, epoch and session that it names. A request
/// for a repair, which any replica may send to any other, is a session of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The partition.
    pub log_id: LogId,
    /// The leader's epoch.
    pub epoch: Epoch,
    /// The session.
    pub session: SessionId,
    /// What is said.
    pub body: Body,
}

/// What a [`Message`] says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// The follower opens the session.
    Offer(Offer),
    /// The leader says how the logs compare.
    Answer(Answer),
    /// The leader sends records, or only news of its bounds.
    Push(Push),
    /// The follower holds the log durably below this offset.
    Ack(Offset),
    /// Either side ends the session, and says which epoch it knows to be the latest.
    Close(Option<Epoch>),
    /// The follower's log durably starts at this offset.
    Trimmed(Offset),
    /// In place of an answer: what the batches before the follower's empty log said of their
    /// producers. The follower takes it over, and offers again.
    Producers(Bytes),
    /// The sender's batches with these offsets are damaged.
    RepairRequest(Range<Offset>),
    /// The first few of those batches, or none if the sender has no sound copy of the first.
    RepairResponse(Bytes),
}

impl Body {
    /// The bytes that travel beside the encoded message, if it can have any.
    pub(crate) fn payload(&self) -> Option<&Bytes> {
        match self {
            Self::Push(Push { batches: bytes, .. })
            | Self::Producers(bytes)
            | Self::RepairResponse(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// The next part of the leader's log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Push {
    /// Where the follower's log must end for this to be appended.
    pub follows: Offset,
    /// The leader's log start.
    pub log_start: Offset,
    /// The leader's high watermark.
    pub high_watermark: Offset,
    /// Whole batches, or nothing. They travel beside the encoded message, uncopied.
    pub batches: Bytes,
}

/// One session: a handshake in one epoch, on one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Channel {
    pub link: LinkId,
    pub log_id: LogId,
    pub epoch: Epoch,
    pub session: SessionId,
}

impl Channel {
    pub fn of(link: LinkId, message: &Message) -> Self {
        Self {
            link,
            log_id: message.log_id,
            epoch: message.epoch,
            session: message.session,
        }
    }

    pub fn message(self, body: Body) -> Message {
        Message {
            log_id: self.log_id,
            epoch: self.epoch,
            session: self.session,
            body,
        }
    }
}
