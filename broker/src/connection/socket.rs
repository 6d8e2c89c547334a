//! A client's socket, which the listener can close while the task that serves it is stuck.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use parking_lot::Mutex;
use rustix::net::{Shutdown, shutdown};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

pub struct Socket {
    /// The lock is held only for one system call. A second descriptor would halve the connections
    /// that fit.
    stream: Arc<Mutex<TcpStream>>,
    bytes_read: u64,
}

pub struct Closer(Weak<Mutex<TcpStream>>);

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        // A failure here shows again at the first read.
        let _ = stream.set_nodelay(true);
        Self {
            stream: Arc::new(Mutex::new(stream)),
            bytes_read: 0,
        }
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    pub fn closer(&self) -> Closer {
        Closer(Arc::downgrade(&self.stream))
    }

    /// The next byte, which is left to be read, unless the client has closed its end.
    pub async fn peek(&self) -> io::Result<Option<u8>> {
        let mut byte = [0];
        let peek = |context: &mut Context| {
            (self.stream.lock()).poll_peek(context, &mut ReadBuf::new(&mut byte))
        };
        Ok((poll_fn(peek).await? > 0).then_some(byte[0]))
    }
}

impl Closer {
    /// Returns false, without waiting, if the socket is in use just now.
    pub fn try_close(&self) -> bool {
        self.0.upgrade().is_none_or(|stream| {
            // It fails only if the connection has ended already.
            let close = |stream: &TcpStream| _ = shutdown(stream, Shutdown::Both);
            stream.try_lock().as_deref().map(close).is_some()
        })
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let filled = buffer.filled().len();
        let polled = Pin::new(&mut *self.stream.lock()).poll_read(context, buffer);
        self.bytes_read += (buffer.filled().len() - filled) as u64;
        polled
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream.lock()).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        pieces: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream.lock()).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.lock()).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.lock()).poll_shutdown(context)
    }
}
