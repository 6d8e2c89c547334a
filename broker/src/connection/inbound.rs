//! Cuts a stream into requests.

use std::io::ErrorKind;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::time::timeout;

use super::budget::{ALLOWANCE_BYTES, Account, Loan};
use super::{Hangup, Limits};
use crate::room::{Room, Share};
use crate::wire::{self, Header, Request, WireError};

type Decoded = Result<(Header, Request), WireError>;

/// A connection is not read while this many bytes of its requests await their replies.
const UNANSWERED_BYTES_MAX: usize = 32 << 20;

pub struct Inbound<'a, R> {
    stream: BufReader<R>,
    limits: &'a Limits,
    account: Account<'a>,
    unanswered: Room,
}

/// What a request counts against the limits, until it has been answered.
pub struct Charge {
    pub frame_bytes: usize,
    _memory: Loan,
    _unanswered: Share,
}

impl<'a, R: AsyncRead + Unpin> Inbound<'a, R> {
    pub fn new(stream: R, limits: &'a Limits) -> Self {
        Self {
            stream: BufReader::new(stream),
            limits,
            account: limits.budget.account(),
            unanswered: Room::new(UNANSWERED_BYTES_MAX),
        }
    }

    pub async fn next(&mut self) -> Result<(Decoded, Charge), Hangup> {
        let Limits { idle, stall, .. } = *self.limits;
        let waiting = timeout(idle, self.stream.fill_buf()).await;
        if waiting.or(Err(Hangup::Idle))??.is_empty() {
            return Err(Hangup::Left);
        }
        let stated = timeout(stall, self.stream.read_i32()).await;
        let stated = stated.or(Err(Hangup::HalfSent))??;
        let limit = self.limits.request_bytes;
        let len = usize::try_from(stated).ok().filter(|&len| len <= limit);
        let len = len.ok_or(Hangup::Oversized { stated, limit })?;

        let _unanswered = self.unanswered.take(len).await;
        let body = timeout(stall, self.request(len)).await;
        let (decoded, _memory) = body.or(Err(Hangup::HalfSent))??;
        let charge = Charge {
            frame_bytes: len,
            _memory,
            _unanswered,
        };
        Ok((decoded, charge))
    }

    /// Resolves if the peer leaves without sending more.
    pub async fn departure(&mut self) -> Hangup {
        match self.stream.fill_buf().await {
            Ok([]) => Hangup::Left,
            Ok(_) => std::future::pending().await,
            Err(error) => error.into(),
        }
    }

    async fn request(&mut self, len: usize) -> Result<(Decoded, Loan), Hangup> {
        let (frame, mut loan) = self.frame(len).await?;
        let decoded = wire::decode(frame.clone());
        let bytes = decoded
            .as_ref()
            .map_or(0, |(header, _)| header.decoded_bytes);
        if bytes <= ALLOWANCE_BYTES || self.account.try_extend(&mut loan, bytes) {
            return Ok((decoded, loan));
        }
        // The frame can be a small part of what it decodes to, and only it has been paid for.
        drop(decoded);
        self.account.extend(&mut loan, bytes).await;
        Ok((wire::decode(frame), loan))
    }

    /// Reads `len` bytes into an allocation of just that size, which grows as they arrive.
    async fn frame(&mut self, len: usize) -> Result<(Bytes, Loan), Hangup> {
        let (mut frame, mut loan) = (Vec::new(), Loan::default());
        while frame.len() < len {
            let missing = len - frame.len();
            if frame.len() == frame.capacity() {
                // Past the allowance, the buffer is never more than four times what has arrived.
                let growth = (3 * frame.len()).max(ALLOWANCE_BYTES).min(missing);
                self.account.extend(&mut loan, growth).await;
                frame.reserve_exact(growth);
            }
            if self
                .stream
                .read_buf(&mut (&mut frame).limit(missing))
                .await?
                == 0
            {
                return Err(Hangup::Io(ErrorKind::UnexpectedEof.into()));
            }
        }
        Ok((frame.into(), loan))
    }
}
