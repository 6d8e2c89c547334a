//! Cuts a stream into requests.

use std::io::{self, ErrorKind};
use std::pin::pin;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::sleep;

use super::request_memory::{ALLOWANCE_BYTES, ConnectionMemory, RequestPermit};
use super::{Disconnect, LINGER, Limits, within};
use crate::handlers::{Fault, NextFrame};
use crate::memory::{MemoryPool, Permit};
use crate::metrics::Traffic;
use crate::wire::{self, Header, Request, WireError};

type Decoded = Result<(Header, Request), WireError>;

/// A connection is not read while this many bytes of its requests await their replies.
const UNANSWERED_BYTES_MAX: usize = 32 << 20;
/// For all but Produce. The largest honest one is a whole group's assignments.
const CONTROL_BYTES_MAX: usize = 16 << 20;
/// For a client that is logging in. It is within a connection's allowance, so it takes nothing from others.
const LOGIN_BYTES_MAX: usize = 8 << 10;
const AHEAD_BYTES_MAX: usize = 8 << 10;

pub struct Inbound<'a, R> {
    stream: R,
    /// Read, and not yet part of a request.
    ahead: BytesMut,
    limits: &'a Limits,
    traffic: &'a Traffic,
    memory: ConnectionMemory<'a>,
    unanswered: MemoryPool,
}

/// A request that has been read.
pub struct Received {
    pub decoded: Decoded,
    /// Its part of the node's memory.
    pub charge: RequestPermit,
    /// Its part of what its connection may have unanswered.
    pub unanswered: Permit,
}

impl<'a, R: AsyncRead + Unpin> Inbound<'a, R> {
    pub fn new(stream: R, limits: &'a Limits, traffic: &'a Traffic) -> Self {
        Self {
            stream,
            ahead: BytesMut::new(),
            limits,
            traffic,
            memory: limits.shared.for_connection(),
            unanswered: MemoryPool::new(UNANSWERED_BYTES_MAX),
        }
    }

    pub async fn next(&mut self, expected: NextFrame) -> Result<Received, Disconnect> {
        let Limits { idle, stall, .. } = *self.limits;
        if self.ahead.is_empty() {
            let arrived = within(idle, pin!(self.read_ahead())).await;
            if arrived.or(Err(Disconnect::Idle))?? == 0 {
                return Err(Disconnect::Left);
            }
        }
        let len = within(stall, pin!(self.length(expected))).await;
        let len = len.or(Err(Disconnect::HalfSent))??;

        let unanswered = self.unanswered.acquire(len).await;
        let body = within(stall, pin!(self.request(len, expected))).await;
        let (decoded, charge) = body.or(Err(Disconnect::HalfSent))??;
        self.traffic
            .received_bytes
            .inc_by((size_of::<i32>() + len) as u64);
        Ok(Received {
            decoded,
            charge,
            unanswered,
        })
    }

    /// Resolves if the peer leaves, unless it has sent more than is read ahead.
    pub async fn departure(&mut self) -> Disconnect {
        while self.ahead.len() < AHEAD_BYTES_MAX {
            match self.read_ahead().await {
                Ok(0) if self.ahead.is_empty() => return Disconnect::Left,
                Ok(0) => {
                    // Its last requests may be writes with acks=0, which deserve their turn.
                    sleep(LINGER).await;
                    return Disconnect::Left;
                }
                Ok(_) => {}
                Err(error) => return error.into(),
            }
        }
        std::future::pending().await
    }

    async fn length(&mut self, expected: NextFrame) -> Result<usize, Disconnect> {
        self.await_bytes(4).await?;
        let stated = self.ahead.get_i32();
        let at_most = |limit| {
            let len = usize::try_from(stated).ok().filter(|&len| len <= limit);
            len.ok_or(Disconnect::Oversized { stated, limit })
        };
        let len = at_most(match expected {
            NextFrame::Any => self.limits.request_bytes,
            NextFrame::Login | NextFrame::Token => LOGIN_BYTES_MAX,
        })?;
        if len > CONTROL_BYTES_MAX {
            self.await_bytes(2).await?;
            if (&self.ahead[..]).get_i16() != ApiKey::Produce as i16 {
                return at_most(CONTROL_BYTES_MAX);
            }
        }
        Ok(len)
    }

    async fn await_bytes(&mut self, count: usize) -> io::Result<()> {
        while self.ahead.len() < count {
            if self.read_ahead().await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    async fn read_ahead(&mut self) -> io::Result<usize> {
        let room = AHEAD_BYTES_MAX - self.ahead.len();
        self.ahead.reserve(room);
        match (self.stream.read_buf(&mut (&mut self.ahead).limit(room))).await {
            // A client left without TLS's farewell. Requests carry their lengths, so none is needed.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(0),
            read => read,
        }
    }

    async fn request(
        &mut self,
        len: usize,
        expected: NextFrame,
    ) -> Result<(Decoded, RequestPermit), Disconnect> {
        let (frame, mut charge) = self.frame(len).await?;
        let decoded = match expected {
            NextFrame::Token => wire::decode_token(frame.clone()),
            NextFrame::Login if !wire::is_for_login(&frame) => {
                return Err(Fault::NotLoggedIn.into());
            }
            NextFrame::Login | NextFrame::Any => wire::decode(frame.clone()),
        };
        let bytes = decoded
            .as_ref()
            .map_or(0, |(header, _)| header.decoded_bytes);
        if bytes > ALLOWANCE_BYTES && expected != NextFrame::Any {
            return Err(Fault::NotLoggedIn.into());
        } else if bytes <= ALLOWANCE_BYTES || self.memory.try_extend(&mut charge, bytes) {
            return Ok((decoded, charge));
        }
        // The frame can be a small part of what it decodes to, and only it has been paid for.
        drop(decoded);
        self.memory.extend(&mut charge, bytes).await;
        Ok((wire::decode(frame), charge))
    }

    /// Reads `len` bytes into an allocation of just that size, which grows as they arrive.
    async fn frame(&mut self, len: usize) -> Result<(Bytes, RequestPermit), Disconnect> {
        let (mut frame, mut charge) = (Vec::new(), RequestPermit::default());
        while frame.len() < len {
            let missing = len - frame.len();
            if frame.len() == frame.capacity() {
                // Past the allowance, the buffer is never more than four times what has arrived.
                let growth = (3 * frame.len()).max(ALLOWANCE_BYTES).min(missing);
                self.memory.extend(&mut charge, growth).await;
                frame.reserve_exact(growth);
            }
            let room = missing.min(frame.capacity() - frame.len());
            if !self.ahead.is_empty() || missing < AHEAD_BYTES_MAX {
                self.await_bytes(1).await?;
                frame.put(Buf::take(&mut self.ahead, room));
            } else if self.stream.read_buf(&mut (&mut frame).limit(room)).await? == 0 {
                return Err(Disconnect::Io(ErrorKind::UnexpectedEof.into()));
            }
        }
        Ok((frame.into(), charge))
    }
}
