//! The head of a frame as it is sent. Only a request's allocates, for the name of its service.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use strandline_engine::{Epoch, LogId, Offset};

use super::cluster::ClusterId;
use super::frame::{Frame, Hello, Place};
use super::partition::StoredReach;
use super::request::Outcome;
use super::seal::WireError;
use super::versions::Versions;
use crate::protocol::{
    Answer, Body, Heartbeat, Incarnation, Message, NodeId, Offer, Push, SessionId, Token,
};
use crate::store::Version;

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(super) struct Head {
    /// Decodes as `None` if the kind is from a later release.
    #[n(1)] kind: Option<Kind>,
    /// Of batches, it covers only what their own checksums leave out.
    #[n(2)] pub payload_checksum: u32,
    #[n(3)] session: Option<Session>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
struct Session {
    #[n(1)] log_id: LogId,
    #[n(2)] epoch: Epoch,
    #[n(3)] id: SessionId,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
enum Kind {
    #[n(0)] Hello {
        #[n(1)] cluster: ClusterId,
        #[n(2)] from: NodeId,
        #[n(3)] incarnation: Incarnation,
        #[n(4)] to: NodeId,
        #[n(5)] versions: Versions,
        #[n(6)] place: Place,
    },
    #[n(1)] Heartbeat {
        #[n(1)] sent_at: Duration,
        #[n(2)] echo: Option<Duration>,
        #[n(3)] time_of_day: Duration,
        #[n(4)] store_version: u64,
        #[n(5)] sees_registration: bool,
    },
    #[n(2)] Stopping,
    #[n(3)] Offer {
        #[n(1)] token: Token,
        #[n(2)] last_epoch: Option<Epoch>,
        #[n(3)] end: Offset,
        #[n(4)] lacks_producers: bool,
        #[n(5)] reach: StoredReach,
        #[n(6)] is_ill: bool,
        #[n(7)] last_deleted_epoch: Option<Epoch>,
    },
    #[n(4)] Matched(#[n(1)] Offset),
    #[n(5)] Diverged {
        #[n(1)] epoch: Epoch,
        #[n(2)] end: Offset,
        #[n(3)] log_start: Offset,
        #[n(4)] first_base: Offset,
        #[n(5)] last_deleted_epoch: Option<Epoch>,
    },
    #[n(6)] Restart(#[n(1)] Offset, #[n(2)] Option<Epoch>),
    #[n(7)] Undefined,
    #[n(8)] Push {
        #[n(1)] follows: Offset,
        #[n(2)] log_start: Offset,
        #[n(3)] high_watermark: Offset,
    },
    #[n(9)] Ack(#[n(1)] Offset),
    #[n(10)] Close(#[n(1)] Option<Epoch>),
    #[n(11)] Trimmed(#[n(1)] Offset),
    #[n(12)] Producers,
    #[n(13)] RepairRequest {
        #[n(1)] start: Offset,
        #[n(2)] end: Offset,
    },
    #[n(14)] RepairResponse,
    #[n(15)] Request(#[n(1)] u64, #[n(2)] String),
    #[n(16)] Reply(#[n(1)] u64, #[n(2)] Outcome),
}

impl Head {
    pub fn of(frame: &Frame, payload_checksum: u32) -> Self {
        let (kind, session) = match frame {
            Frame::Hello(hello) => (Some(Kind::of_hello(hello)), None),
            Frame::Heartbeat(heartbeat) => (Some(Kind::of_heartbeat(heartbeat)), None),
            Frame::Stopping => (Some(Kind::Stopping), None),
            Frame::Request { id, service, .. } => (Some(Kind::Request(*id, service.clone())), None),
            Frame::Reply { id, outcome, .. } => (Some(Kind::Reply(*id, *outcome)), None),
            Frame::Unknown => (None, None),
            Frame::Message(message) => {
                let session = Session {
                    log_id: message.log_id,
                    epoch: message.epoch,
                    id: message.session,
                };
                (Some(Kind::of_body(&message.body)), Some(session))
            }
        };
        Self {
            kind,
            payload_checksum,
            session,
        }
    }

    /// The frame, with an empty payload.
    #[rustfmt::skip]
    pub fn into_frame(self) -> Result<Frame, WireError> {
        let Some(kind) = self.kind else {
            return Ok(Frame::Unknown);
        };
        let body = match kind {
            Kind::Hello { cluster, from, incarnation, to, versions, place } => {
                return Ok(Frame::Hello(Hello { cluster, from, incarnation, to, versions, place }));
            }
            Kind::Heartbeat { sent_at, echo, time_of_day, store_version, sees_registration } => {
                let store_version = Version::new(store_version);
                let beat = Heartbeat { sent_at, echo, time_of_day, store_version, sees_registration };
                return Ok(Frame::Heartbeat(beat));
            }
            Kind::Stopping => return Ok(Frame::Stopping),
            Kind::Request(id, service) => {
                return Ok(Frame::Request { id, service, body: Bytes::new() });
            }
            Kind::Reply(id, outcome) => return Ok(Frame::Reply { id, outcome, body: Bytes::new() }),
            Kind::Offer {
                token, last_epoch, end, lacks_producers, reach, is_ill, last_deleted_epoch,
            } => {
                let reach = reach.into();
                Body::Offer(Offer {
                    token, last_epoch, end, lacks_producers, reach, is_ill, last_deleted_epoch,
                })
            }
            Kind::Matched(offset) => Body::Answer(Answer::Matched(offset)),
            Kind::Diverged { epoch, end, log_start, first_base, last_deleted_epoch } => {
                Body::Answer(Answer::Diverged {
                    epoch, end, log_start, first_base, last_deleted_epoch,
                })
            }
            Kind::Restart(offset, epoch) => Body::Answer(Answer::Restart(offset, epoch)),
            Kind::Undefined => Body::Answer(Answer::Undefined),
            Kind::Push { follows, log_start, high_watermark } => {
                Body::Push(Push { follows, log_start, high_watermark, batches: Bytes::new() })
            }
            Kind::Ack(offset) => Body::Ack(offset),
            Kind::Close(latest) => Body::Close(latest),
            Kind::Trimmed(offset) => Body::Trimmed(offset),
            Kind::Producers => Body::Producers(Bytes::new()),
            Kind::RepairRequest { start, end } => Body::RepairRequest(start..end),
            Kind::RepairResponse => Body::RepairResponse(Bytes::new()),
        };
        let Session { log_id, epoch, id } =
            self.session.ok_or(WireError::Malformed("a message names no session"))?;
        Ok(Frame::Message(Message { log_id, epoch, session: id, body }))
    }
}

#[rustfmt::skip]
impl Kind {
    fn of_hello(&Hello { cluster, from, incarnation, to, versions, place }: &Hello) -> Self {
        Self::Hello { cluster, from, incarnation, to, versions, place }
    }

    fn of_heartbeat(heartbeat: &Heartbeat) -> Self {
        let &Heartbeat { sent_at, echo, time_of_day, store_version, sees_registration } = heartbeat;
        let store_version = store_version.get();
        Self::Heartbeat { sent_at, echo, time_of_day, store_version, sees_registration }
    }

    fn of_body(body: &Body) -> Self {
        match *body {
            Body::Offer(Offer {
                token, last_epoch, end, lacks_producers, reach, is_ill, last_deleted_epoch,
            }) => {
                let reach = reach.into();
                Self::Offer {
                    token, last_epoch, end, lacks_producers, reach, is_ill, last_deleted_epoch,
                }
            }
            Body::Answer(Answer::Matched(offset)) => Self::Matched(offset),
            Body::Answer(Answer::Diverged {
                epoch, end, log_start, first_base, last_deleted_epoch,
            }) => Self::Diverged { epoch, end, log_start, first_base, last_deleted_epoch },
            Body::Answer(Answer::Restart(offset, epoch)) => Self::Restart(offset, epoch),
            Body::Answer(Answer::Undefined) => Self::Undefined,
            Body::Push(Push { follows, log_start, high_watermark, batches: _ }) => {
                Self::Push { follows, log_start, high_watermark }
            }
            Body::Ack(offset) => Self::Ack(offset),
            Body::Close(latest) => Self::Close(latest),
            Body::Trimmed(offset) => Self::Trimmed(offset),
            Body::Producers(_) => Self::Producers,
            Body::RepairRequest(Range { start, end }) => Self::RepairRequest { start, end },
            Body::RepairResponse(_) => Self::RepairResponse,
        }
    }
}

#[cfg(test)]
mod tests {
    use strandline_engine::tagged::{decode, encode};

    use super::*;

    fn frame(head: &[u8]) -> Frame {
        decode::<Head>(head).unwrap().into_frame().unwrap()
    }

    fn message(body: Body) -> Frame {
        Frame::Message(Message {
            log_id: LogId::new(20),
            epoch: Epoch::new(21),
            session: SessionId::new(22),
            body,
        })
    }

    /// Never change these bytes: peers of this release send them.
    #[test]
    fn an_ack_keeps_its_bytes() {
        let bytes = [
            0xa3, 1, 0x82, 9, 0xa1, 1, 23, 2, 0, 3, 0xa3, 1, 20, 2, 21, 3, 22,
        ];
        let ack = message(Body::Ack(Offset::new(23)));
        assert_eq!(encode(&Head::of(&ack, 0)), bytes);
        assert_eq!(frame(&bytes), ack);
    }

    #[test]
    fn later_kinds_and_fields_are_skipped() {
        let later_kind = [0xa2, 1, 0x82, 24, 200, 0xa1, 1, 0x81, 7, 2, 0];
        assert_eq!(frame(&later_kind), Frame::Unknown);
        let stopping_with_fields = [0xa3, 1, 0x82, 2, 0xa1, 1, 7, 2, 0, 20, 0x81, 7];
        assert_eq!(frame(&stopping_with_fields), Frame::Stopping);
    }

    #[test]
    fn every_answer_and_report_survives() {
        let [end, log_start, first_base] = [1, 2, 3].map(Offset::new);
        let epoch = Epoch::new(4);
        for body in [
            Body::Answer(Answer::Matched(end)),
            Body::Answer(Answer::Diverged {
                last_deleted_epoch: Some(epoch),
                epoch,
                end,
                log_start,
                first_base,
            }),
            Body::Answer(Answer::Restart(end, Some(epoch))),
            Body::Answer(Answer::Undefined),
            Body::Close(None),
            Body::Close(Some(epoch)),
            Body::Trimmed(end),
            Body::RepairRequest(end..first_base),
            Body::RepairResponse(Bytes::new()),
        ] {
            let sent = message(body);
            assert_eq!(frame(&encode(&Head::of(&sent, 0))), sent);
        }
    }
}
