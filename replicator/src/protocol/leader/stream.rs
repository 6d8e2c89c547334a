//! The leader's end of one matched session.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::Offset;

use crate::protocol::action::Action;
use crate::protocol::handshake::Offer;
use crate::protocol::ids::{NodeId, Token};
use crate::protocol::message::{Body, Channel, Push};
use crate::protocol::step_context::StepContext;
use crate::protocol::throttle::Booking;
use crate::protocol::views::{Extent, LogView};

/// Small enough that partitions sharing a connection take turns.
const PUSH_BYTES_MAX: usize = 1 << 20;

pub(super) struct Stream {
    pub channel: Channel,
    pub token: Token,
    /// Set by acknowledgements alone: the end that was offered may not be durable.
    pub acked: Option<Offset>,
    /// The follower's durable log start.
    pub start: Offset,
    sent: Offset,
    /// How much has been read ahead, from `sent` on.
    pub warm_bytes: usize,
    /// The end and size of each unacknowledged push.
    in_flight: VecDeque<(Offset, usize)>,
    pub in_flight_bytes: usize,
    /// The log start and high watermark that the follower has been able to take.
    told: (Offset, Offset),
    booking: Booking,
}

/// The session cannot go on.
pub(super) struct Broken;

/// Where the batches of a push may come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// For a thread that must never wait for the disk.
    Cache,
    CacheOrSegment,
}

impl Stream {
    pub fn new(channel: Channel, offer: &Offer) -> Self {
        Self {
            channel,
            token: offer.token,
            acked: None,
            start: Offset::ZERO,
            sent: offer.end,
            warm_bytes: 0,
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
            told: (Offset::ZERO, Offset::ZERO),
            booking: Booking::default(),
        }
    }

    pub fn handle_ack(&mut self, end: Offset) -> Result<(), Broken> {
        if end > self.sent {
            return Err(Broken);
        }
        self.acked = self.acked.max(Some(end));
        while let Some((_, bytes)) = self.in_flight.pop_front_if(|(pushed, _)| *pushed <= end) {
            self.in_flight_bytes -= bytes;
        }
        Ok(())
    }

    /// Sends what the windows allow, durable here or not, so that the two syncs overlap. Returns false if
    /// some of that is not to be had from `source`.
    pub fn pump(
        &mut self,
        to: NodeId,
        is_throttled: bool,
        extent: Extent,
        (log, source): (&dyn LogView, Source),
        context: &mut StepContext,
    ) -> Result<bool, Broken> {
        let window = context.settings.partition_window_bytes;
        let mut room = None;
        while self.sent < extent.end && self.in_flight_bytes < window {
            let (due, allowed) = match is_throttled {
                true => context.cluster.throttle().allowance(self.booking),
                false => (Duration::ZERO, usize::MAX),
            };
            if !context.is_due(due) {
                break;
            }
            let room = room.get_or_insert_with(|| context.cluster.room(to));
            if *room == 0 {
                context.actions.push(Action::AwaitRoom(to));
                break;
            }
            let from = self.sent.max(extent.start);
            let max_bytes = PUSH_BYTES_MAX
                .min(window - self.in_flight_bytes)
                .min(*room)
                .min(allowed);
            let chunk = match (log.read_cached(from, max_bytes), self.warm_bytes) {
                (Some(chunk), _) => chunk,
                (None, _) if source == Source::Cache => return Ok(false),
                (None, 0) if log.is_warm(from) => log.read(from, max_bytes).ok_or(Broken)?,
                (None, 0) => {
                    context
                        .actions
                        .push(Action::ReadAhead { follower: to, from });
                    break;
                }
                (None, warm_bytes) => log.read(from, max_bytes.min(warm_bytes)).ok_or(Broken)?,
            };
            self.warm_bytes = self.warm_bytes.saturating_sub(chunk.batches.len());
            let deleted_meanwhile = self.sent < extent.start && chunk.base > self.sent;
            if deleted_meanwhile {
                return Err(Broken);
            }
            *room = room.saturating_sub(chunk.batches.len());
            if is_throttled {
                self.booking = context
                    .cluster
                    .throttle()
                    .book(chunk.batches.len(), context.now);
            }
            self.in_flight.push_back((chunk.end, chunk.batches.len()));
            self.in_flight_bytes += chunk.batches.len();
            self.push(to, chunk.batches, chunk.end, extent, context);
        }
        // News that the follower could not use is not sent, so a frozen one is sent nothing.
        if self.told != self.news(extent) {
            self.push(to, Bytes::new(), self.sent, extent, context);
        }
        Ok(true)
    }

    fn news(&self, extent: Extent) -> (Offset, Offset) {
        (
            extent.start.min(self.sent),
            extent.high_watermark.min(self.sent),
        )
    }

    fn push(
        &mut self,
        to: NodeId,
        batches: Bytes,
        end: Offset,
        extent: Extent,
        context: &mut StepContext,
    ) {
        let Extent {
            start: log_start,
            high_watermark,
            ..
        } = extent;
        let push = Push {
            follows: self.sent,
            log_start,
            high_watermark,
            batches,
        };
        context.send(to, self.channel, Body::Push(push));
        self.sent = end;
        self.told = self.news(extent);
    }
}
