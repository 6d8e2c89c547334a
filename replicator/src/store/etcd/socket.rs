//! A socket to etcd. The HTTP/2 crate is async, but needs no runtime: the calling thread polls it,
//! and sleeps on this socket in between.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

#[cfg(feature = "tls")]
use crate::transport::TlsStream;

const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

/// Only its own [`Reactor`] may poll it, as it registers no waker.
pub(super) struct Socket {
    tls: Option<Box<dyn Stream>>,
    reactor: Arc<Reactor>,
}

pub(super) struct Reactor {
    tcp: Arc<TcpStream>,
    is_woken: AtomicBool,
    is_write_blocked: AtomicBool,
}

impl Socket {
    /// Connects to the first of `addresses` that answers.
    pub fn connect(addresses: &[SocketAddr], deadline: Instant) -> io::Result<Self> {
        let left = deadline.saturating_duration_since(Instant::now());
        let share = left.min(CONNECT_TIMEOUT) / addresses.len().max(1) as u32;
        let mut connected = Err(ErrorKind::TimedOut.into());
        for address in addresses.iter().filter(|_| !share.is_zero()) {
            connected = connected.or_else(|_| TcpStream::connect_timeout(address, share));
        }
        let tcp = connected?;
        tcp.set_nodelay(true)?;
        tcp.set_nonblocking(true)?;

        let reactor = Arc::new(Reactor {
            tcp: Arc::new(tcp),
            is_woken: false.into(),
            is_write_blocked: false.into(),
        });
        Ok(Self { tls: None, reactor })
    }

    /// Shakes hands first, so that no request counts as sent to a server that is not trusted.
    #[cfg(feature = "tls")]
    pub fn secure(self, session: rustls::ClientConnection, deadline: Instant) -> io::Result<Self> {
        let reactor = self.reactor;
        let mut stream = TlsStream::new(session.into(), reactor.tcp.clone());
        let shaken = reactor.run(deadline, |_| {
            let step = pending_if_blocked(stream.shake_hands());
            reactor.is_write_blocked.store(stream.has_unsent(), Relaxed);
            step
        });
        shaken.and_then(|shaken| shaken)?;
        Ok(Self {
            tls: Some(Box::new(stream)),
            reactor,
        })
    }

    pub fn reactor(&self) -> Arc<Reactor> {
        self.reactor.clone()
    }

    fn attempt<T>(
        &mut self,
        io: impl FnOnce(&mut dyn Stream) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        pending_if_blocked(match &mut self.tls {
            Some(tls) => io(tls),
            None => io(&mut &*self.reactor.tcp),
        })
    }

    fn attempt_write<T>(
        &mut self,
        write: impl FnOnce(&mut dyn Stream) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let polled = self.attempt(write);
        (self.reactor.is_write_blocked).store(polled.is_pending(), Relaxed);
        polled
    }
}

impl Reactor {
    /// Polls `work` until it is ready. Fails with [`ErrorKind::TimedOut`] at the deadline.
    pub fn run<T>(
        self: &Arc<Self>,
        deadline: Instant,
        mut work: impl FnMut(&mut Context) -> Poll<T>,
    ) -> io::Result<T> {
        let waker = Waker::from(self.clone());
        loop {
            if let Poll::Ready(done) = work(&mut Context::from_waker(&waker)) {
                return Ok(done);
            }
            let left = deadline.checked_duration_since(Instant::now());
            let left = left.ok_or(ErrorKind::TimedOut)?;
            if !self.is_woken.swap(false, Relaxed) {
                self.wait(left)?;
            }
        }
    }

    fn wait(&self, span: Duration) -> io::Result<()> {
        // HTTP/2 may stop reading while it cannot write, and then input would end every wait.
        let awaited = match self.is_write_blocked.load(Relaxed) {
            true => PollFlags::OUT,
            false => PollFlags::IN,
        };
        let span = Timespec::try_from(span).ok();
        match rustix::event::poll(&mut [PollFd::new(&self.tcp, awaited)], span.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl Wake for Reactor {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Relaxed);
    }
}

fn pending_if_blocked<T>(result: io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        done => Poll::Ready(done),
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let read = self.attempt(|stream| stream.read(buffer.initialize_unfilled()));
        read.map_ok(|count| buffer.advance(count))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.attempt_write(|stream| stream.write(bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.attempt_write(|stream| stream.flush())
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
