//! One socket to a broker: requests out and replies in, without blocking.

use std::io::{self, ErrorKind};
use std::mem;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::WAIT_LIMIT;
use super::outbox::Outbox;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a request's own timeout, so that the broker's reason is heard first.
const SILENCE_MAX: Duration = WAIT_LIMIT.saturating_add(Duration::from_secs(10));
const REPLY_BYTES_MAX: usize = 128 << 20;
const READ_BYTES_MIN: usize = 8 << 10;

pub struct Connection {
    address: String,
    stream: TcpStream,
    unsent: Outbox,
    /// Whole replies, which came before `received`.
    replies: Bytes,
    received: Vec<u8>,
    next_request: i32,
    next_reply: i32,
    last_progress: Instant,
}

impl Connection {
    pub fn open(address: &str) -> Result<Self> {
        let stream = connect(address).with_context(|| format!("cannot connect to {address}"))?;
        Ok(Self {
            address: address.to_owned(),
            stream,
            unsent: Outbox::default(),
            replies: Bytes::new(),
            received: Vec::new(),
            next_request: 0,
            next_reply: 0,
            last_progress: Instant::now(),
        })
    }

    /// Sends a request and waits for its reply.
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        self.send(version, request)?;
        loop {
            exchange(&mut [self], None)?;
            if let Some(reply) = self.receive::<R>(version)? {
                return Ok(reply);
            }
        }
    }

    /// Queues a request, for [`exchange`] to write.
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<()> {
        let mut body = BytesMut::new();
        request.encode(&mut body, version)?;
        self.begin::<R>(version, body.len())?.push(body.freeze());
        Ok(())
    }

    /// Queues the header of a request. The caller must add its body, of `body_bytes`.
    pub fn begin<R: Request>(&mut self, version: i16, body_bytes: usize) -> Result<&mut Outbox> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.next_request)
            .with_client_id(Some("strandline-bench".into()));
        let header_version = R::header_version(version);
        let header_bytes = header.compute_size(header_version)?;
        if !self.is_busy() {
            self.last_progress = Instant::now();
        }
        let out = self.unsent.end();
        out.put_i32((header_bytes + body_bytes).try_into()?);
        header.encode(out, header_version)?;
        self.next_request = self.next_request.wrapping_add(1);
        Ok(&mut self.unsent)
    }

    /// Notes that the broker will not answer the oldest request.
    pub fn expect_no_reply(&mut self) {
        self.next_reply = self.next_reply.wrapping_add(1);
    }

    /// The reply to the oldest request, if all of it has come.
    pub fn receive<R: Request>(&mut self, version: i16) -> Result<Option<R::Response>> {
        if self.replies.is_empty() {
            self.take_replies()?;
        }
        let Some(end) = self.reply_end(&self.replies)? else {
            return Ok(None);
        };
        let mut frame = self.replies.split_to(end).split_off(4);
        let mut decode = || {
            let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
            ensure!(
                header.correlation_id == self.next_reply,
                "it is out of turn"
            );
            R::Response::decode(&mut frame, version)
        };
        let reply = decode().with_context(|| format!("cannot read a reply of {}", self.address))?;
        self.next_reply = self.next_reply.wrapping_add(1);
        Ok(Some(reply))
    }

    pub fn is_flushed(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Whether a request is unsent or unanswered.
    pub fn is_busy(&self) -> bool {
        self.next_reply != self.next_request || !self.is_flushed()
    }

    /// Writes as much as the socket takes.
    pub fn flush(&mut self) -> Result<()> {
        while !self.unsent.is_empty() {
            match self.unsent.write_to(&self.stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                result => result.with_context(|| format!("cannot write to {}", self.address))?,
            }
            self.last_progress = Instant::now();
        }
        Ok(())
    }

    /// Takes all that are whole at once, so that the rest is copied only once.
    fn take_replies(&mut self) -> Result<()> {
        let mut whole = 0;
        while let Some(end) = self.reply_end(&self.received[whole..])?
            && whole + end <= self.received.len()
        {
            whole += end;
        }
        if whole > 0 {
            let rest = self.received.split_off(whole);
            self.replies = mem::replace(&mut self.received, rest).into();
        }
        Ok(())
    }

    fn fill(&mut self) -> Result<()> {
        let end = self.reply_end(&self.received)?.unwrap_or(0);
        let missing = end.saturating_sub(self.received.len());
        self.received.reserve_exact(missing.max(READ_BYTES_MIN));
        match rustix::io::read(&self.stream, spare_capacity(&mut self.received)) {
            Ok(0) => bail!("{} closed the connection", self.address),
            Ok(_) => self.last_progress = Instant::now(),
            Err(Errno::AGAIN) => {}
            Err(error) => bail!("cannot read from {}: {error}", self.address),
        }
        Ok(())
    }

    /// Where the reply that `bytes` begin with ends, if its length has come.
    fn reply_end(&self, bytes: &[u8]) -> Result<Option<usize>> {
        let Some(&len) = bytes.first_chunk() else {
            return Ok(None);
        };
        let (len, address) = (u32::from_be_bytes(len) as usize, &self.address);
        ensure!(
            len <= REPLY_BYTES_MAX,
            "{address} announces a reply of {len} bytes; does it speak Kafka's protocol, without TLS?"
        );
        Ok(Some(4 + len))
    }
}

/// Waits until a socket is ready or `deadline` comes, and then writes and reads what it can.
/// Without a deadline, it returns at once if no connection is busy.
pub fn exchange(connections: &mut [&mut Connection], deadline: Option<Instant>) -> Result<()> {
    let mut busy: Vec<_> = connections.iter_mut().filter(|it| it.is_busy()).collect();
    let give_up = busy.iter().map(|it| it.last_progress + SILENCE_MAX).min();
    let Some(wake) = deadline.into_iter().chain(give_up).min() else {
        return Ok(());
    };
    let interest = |connection: &Connection| match connection.is_flushed() {
        true => PollFlags::IN,
        false => PollFlags::IN | PollFlags::OUT,
    };
    let mut sockets: Vec<_> = (busy.iter())
        .map(|connection| PollFd::new(&connection.stream, interest(connection)))
        .collect();
    // Not epoll, whose timeouts of whole milliseconds would show in a paced load's latency.
    let timeout = Timespec::try_from(wake.saturating_duration_since(Instant::now()))?;
    match poll(&mut sockets, Some(&timeout)) {
        Err(Errno::INTR) => return Ok(()),
        result => result?,
    };
    let events: Vec<_> = sockets.iter().map(PollFd::revents).collect();
    let now = Instant::now();
    for (connection, events) in busy.iter_mut().zip(events) {
        if events.intersects(!PollFlags::OUT) {
            connection.fill()?;
        }
        if events.contains(PollFlags::OUT) {
            connection.flush()?;
        }
        let (address, silence) = (&connection.address, now - connection.last_progress);
        ensure!(
            silence < SILENCE_MAX,
            "{address} has been silent for {silence:.0?}"
        );
    }
    Ok(())
}

fn connect(address: &str) -> io::Result<TcpStream> {
    let mut stream = Err(ErrorKind::AddrNotAvailable.into());
    for address in address.to_socket_addrs()? {
        stream = stream.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let stream: TcpStream = stream?;
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    Ok(stream)
}
