//! Writes replies, several to a system call. Only the smallest are copied on the way.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::mem;
use std::pin::pin;
use std::task::Poll;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;

use super::request_memory::ALLOWANCE_BYTES;
use super::{Disconnect, Limits, ReplyMemory, STALL_MAX, poll_once, within};
use crate::broker::Broker;
use crate::handlers::Reply;
use crate::metrics::Traffic;

/// The most buffers that Linux takes in one call.
const PIECES_AT_ONCE: usize = 1024;
/// A copy of this much costs less than a buffer of its own in the system call.
const GATHERED_BYTES_MAX: usize = 256;

pub struct Outbound<'a, W> {
    stream: W,
    limits: &'a Limits,
    memory: &'a ReplyMemory,
    traffic: &'a Traffic,
    pieces: VecDeque<Bytes>,
    /// Small replies, which follow those.
    gathered: Vec<u8>,
    unwritten_bytes: usize,
}

impl<'a, W: AsyncWrite + Unpin> Outbound<'a, W> {
    pub fn new(stream: W, limits: &'a Limits, broker: &'a Broker) -> Self {
        Self {
            stream,
            limits,
            memory: broker.reply_memory(),
            traffic: broker.metrics().traffic(),
            pieces: VecDeque::new(),
            gathered: Vec::new(),
            unwritten_bytes: 0,
        }
    }

    /// A small reply is held back, in case the next is ready too.
    pub async fn send(&mut self, reply: Reply) -> Result<(), Disconnect> {
        let memory = self.memory.try_for_reply(reply.encoded_bytes);
        let memory = memory.ok_or(Disconnect::NoMemory)?;
        self.push(reply.pieces);
        if memory.is_pooled() || reply.records.is_pooled() {
            let pool = self.memory;
            self.flush_unless(|| pool.is_low()).await?;
        } else if self.unwritten_bytes > ALLOWANCE_BYTES || reply.pause.is_some() {
            self.flush().await?;
        }
        drop((memory, reply.records));
        if let Some(pause) = reply.pause {
            sleep(pause).await;
        }
        Ok(())
    }

    /// Awaits `future`, first writing what is held back if that takes any time.
    pub async fn wait_for<T>(&mut self, future: impl Future<Output = T>) -> Result<T, Disconnect> {
        let mut future = pin!(future);
        if let Poll::Ready(output) = poll_once(future.as_mut()).await {
            return Ok(output);
        }
        self.flush().await?;
        Ok(future.await)
    }

    pub async fn flush(&mut self) -> Result<(), Disconnect> {
        self.flush_unless(|| false).await
    }

    fn push(&mut self, reply: Vec<Bytes>) {
        self.unwritten_bytes += reply.iter().map(Bytes::len).sum::<usize>();
        match &reply[..] {
            [whole] if whole.len() <= GATHERED_BYTES_MAX => self.gathered.extend_from_slice(whole),
            _ => {
                self.seal();
                self.pieces.extend(reply);
            }
        }
    }

    fn seal(&mut self) {
        if !self.gathered.is_empty() {
            self.pieces.push_back(mem::take(&mut self.gathered).into());
        }
    }

    /// Gives up if the client stalls while the memory of its reply `is_needed`.
    async fn flush_unless(&mut self, is_needed: impl Fn() -> bool) -> Result<(), Disconnect> {
        let written = within(self.limits.stall, pin!(self.write_all(is_needed))).await;
        written.unwrap_or(Err(Disconnect::NotReading))
    }

    async fn write_all(&mut self, is_needed: impl Fn() -> bool) -> Result<(), Disconnect> {
        self.seal();
        while self.unwritten_bytes > 0 {
            let pieces = self.pieces.iter().take(PIECES_AT_ONCE);
            let slices: Vec<_> = pieces.map(|piece| IoSlice::new(piece)).collect();
            let mut written =
                unless_stalled(self.stream.write_vectored(&slices), &is_needed).await?;
            if written == 0 {
                return Err(Disconnect::Io(ErrorKind::WriteZero.into()));
            }
            self.unwritten_bytes -= written;
            self.traffic.sent_bytes.inc_by(written as u64);
            while let Some(whole) = self.pieces.pop_front_if(|piece| piece.len() <= written) {
                written -= whole.len();
            }
            if let Some(partial) = self.pieces.front_mut() {
                partial.advance(written);
            }
        }
        unless_stalled(self.stream.flush(), &is_needed).await
    }
}

async fn unless_stalled<T>(
    write: impl Future<Output = io::Result<T>>,
    is_needed: impl Fn() -> bool,
) -> Result<T, Disconnect> {
    let mut write = pin!(write);
    loop {
        match within(STALL_MAX, write.as_mut()).await {
            Ok(written) => return Ok(written?),
            Err(_) if is_needed() => return Err(Disconnect::Stalled),
            Err(_) => {}
        }
    }
}
