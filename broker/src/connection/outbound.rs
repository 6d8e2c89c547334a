//! Writes replies, several to a system call, straight from the buffers that hold them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::pin;
use std::task::Poll;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::budget::ALLOWANCE_BYTES;
use super::{Hangup, Limits};
use crate::api::Reply;

/// The most buffers that Linux takes in one call.
const PIECES_AT_ONCE: usize = 1024;

pub struct Outbound<'a, W> {
    stream: W,
    limits: &'a Limits,
    pieces: VecDeque<Bytes>,
    unwritten_bytes: usize,
}

impl<'a, W: AsyncWrite + Unpin> Outbound<'a, W> {
    pub fn new(stream: W, limits: &'a Limits) -> Self {
        Self {
            stream,
            limits,
            pieces: VecDeque::new(),
            unwritten_bytes: 0,
        }
    }

    /// A small reply is held back, in case the next is ready too.
    pub async fn send(&mut self, reply: Reply) -> Result<(), Hangup> {
        let _memory = match reply.encoded_bytes {
            ..=ALLOWANCE_BYTES => None,
            bytes => Some((self.limits.budget.replies.try_take(bytes)).ok_or(Hangup::NoRoom)?),
        };
        self.unwritten_bytes += reply.pieces.iter().map(Bytes::len).sum::<usize>();
        self.pieces.extend(reply.pieces);
        if self.unwritten_bytes > ALLOWANCE_BYTES || reply.records.is_some() {
            self.flush().await?;
        }
        Ok(())
    }

    /// Awaits `future`, first writing what is held back if that takes any time.
    pub async fn wait_for<T>(&mut self, future: impl Future<Output = T>) -> Result<T, Hangup> {
        let mut future = pin!(future);
        let polled = poll_fn(|context| Poll::Ready(future.as_mut().poll(context)));
        if let Poll::Ready(output) = polled.await {
            return Ok(output);
        }
        self.flush().await?;
        Ok(future.await)
    }

    pub async fn flush(&mut self) -> Result<(), Hangup> {
        let written = timeout(self.limits.stall, self.write_all()).await;
        Ok(written.or(Err(Hangup::NotReading))??)
    }

    async fn write_all(&mut self) -> io::Result<()> {
        while self.unwritten_bytes > 0 {
            let pieces = self.pieces.iter().take(PIECES_AT_ONCE);
            let slices: Vec<_> = pieces.map(|piece| IoSlice::new(piece)).collect();
            let mut written = self.stream.write_vectored(&slices).await?;
            if written == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            self.unwritten_bytes -= written;
            self.limits.traffic.sent_bytes.add(written);
            while let Some(whole) = self.pieces.pop_front_if(|piece| piece.len() <= written) {
                written -= whole.len();
            }
            if let Some(partial) = self.pieces.front_mut() {
                partial.advance(written);
            }
        }
        self.stream.flush().await
    }
}
