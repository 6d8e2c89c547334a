//! gRPC's calls on an HTTP/2 connection. It carries one at a time, so none waits behind another.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::client::SendRequest;
use h2::{RecvStream, SendStream};
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode;
use prost::Message;

use super::failure::{Failure, REPLY_BYTES_MAX, Status};
use super::socket::{Reactor, Socket};
use super::wire::Request;

const MEDIA_TYPE: &str = "application/grpc";
/// A flag for compression, and the message's length.
const PREFIX_BYTES: usize = 5;
/// How much etcd may send ahead of the reader.
const WINDOW_BYTES: u32 = 4 << 20;
/// `h2` hangs up once small frames that wait have cost this much, at up to 256 bytes each. A whole
/// window of the smallest watch events must fit.
const SMALL_FRAMES_BUDGET: usize = 8 * WINDOW_BYTES as usize;
const HEADERS_BYTES_MAX: u32 = 64 << 10;

pub(super) struct Connection {
    url: String,
    http: h2::client::Connection<Socket>,
    requests: SendRequest<Bytes>,
    reactor: Arc<Reactor>,
}

/// Whether the request is all that this side will send.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sending {
    Ends,
    StaysOpen,
}

/// A call that etcd has begun to answer.
pub(super) struct Call {
    connection: Connection,
    _sending: SendStream<Bytes>,
    body: RecvStream,
    /// Keeps part of a message across a silence.
    received: BytesMut,
    heard: Instant,
}

pub(super) enum Next<T> {
    Message(T),
    /// The call has succeeded.
    End,
    /// Nothing whole has come by the deadline. The call goes on.
    Silence,
}

impl Connection {
    pub fn open(url: String, socket: Socket, deadline: Instant) -> io::Result<Self> {
        let reactor = socket.reactor();
        let mut greeting = Box::pin(
            h2::client::Builder::new()
                .enable_push(false)
                .initial_window_size(WINDOW_BYTES)
                .initial_connection_window_size(WINDOW_BYTES)
                .data_frame_budget(SMALL_FRAMES_BUDGET)
                .max_header_list_size(HEADERS_BYTES_MAX)
                .handshake(socket),
        );
        let greeted = reactor.run(deadline, |context| greeting.as_mut().poll(context))?;
        let (requests, http) = greeted.map_err(io::Error::other)?;
        Ok(Self {
            url,
            http,
            requests,
            reactor,
        })
    }

    /// Takes in what has come while it was idle. A swap must not be sent after etcd has hung up,
    /// as its fate would then count as unknown.
    pub fn is_open(&mut self) -> bool {
        let context = &mut Context::from_waker(Waker::noop());
        Pin::new(&mut self.http).poll(context).is_pending()
            && matches!(self.requests.poll_ready(context), Poll::Ready(Ok(())))
    }

    pub fn start<R: Request>(
        mut self,
        request: &R,
        token: Option<&HeaderValue>,
        sending: Sending,
        deadline: Instant,
    ) -> Result<Call, Failure> {
        let mut head = http::Request::post(format!("{}{}", self.url, R::PATH))
            .header(CONTENT_TYPE, MEDIA_TYPE)
            .header(TE, "trailers")
            // A member that has lost its leader then says so and ends its streams, instead of waiting.
            .header("hasleader", "true");
        if let Some(token) = token {
            head = head.header("token", token);
        }
        let head = head.body(()).map_err(Failure::unsent)?;
        let (mut reply, mut body) =
            (self.requests.send_request(head, false)).map_err(Failure::unsent)?;
        (body.send_data(frame(request), sending == Sending::Ends)).map_err(Failure::unknown)?;

        let reply = self.run(deadline, |context| Pin::new(&mut reply).poll(context));
        let (head, reply) = reply.map_err(Failure::unanswered)?.into_parts();
        let media_type = head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        if !media_type.is_some_and(|it| it.starts_with(MEDIA_TYPE.as_bytes())) {
            let answer = format!("it answers HTTP {}", head.status);
            return Err(Failure::unanswered(io::Error::other(answer)));
        }
        // A call that fails at once has its status in the head.
        status_in(&head.headers).transpose()?;
        Ok(Call {
            connection: self,
            _sending: body,
            body: reply,
            received: BytesMut::new(),
            heard: Instant::now(),
        })
    }

    /// Reads and writes until `step` of a call is ready.
    fn run<T>(
        &mut self,
        deadline: Instant,
        mut step: impl FnMut(&mut Context) -> Poll<Result<T, h2::Error>>,
    ) -> io::Result<T> {
        self.reactor.run(deadline, |context| {
            let ended = Pin::new(&mut self.http).poll(context);
            match (step(context), ended) {
                (Poll::Ready(Ok(done)), _) => Poll::Ready(Ok(done)),
                (_, Poll::Ready(Err(error))) | (Poll::Ready(Err(error)), _) => {
                    Poll::Ready(Err(io::Error::other(error)))
                }
                (_, Poll::Ready(Ok(()))) => Poll::Ready(Err(ErrorKind::UnexpectedEof.into())),
                (Poll::Pending, Poll::Pending) => Poll::Pending,
            }
        })?
    }
}

impl Call {
    pub fn next<T: Message + Default>(&mut self, deadline: Instant) -> Result<Next<T>, Failure> {
        loop {
            if let Some(message) = self.take_message()? {
                let decoded = T::decode(message).map_err(Failure::not_etcds);
                return decoded.map(Next::Message);
            }
            let body = &mut self.body;
            let data = (self.connection).run(deadline, |context| {
                body.poll_data(context).map(Option::transpose)
            });
            match data {
                Ok(Some(data)) => {
                    // This fails only once the call has ended, which the next read tells.
                    _ = body.flow_control().release_capacity(data.len());
                    self.received.put(data);
                    self.heard = Instant::now();
                }
                Ok(None) => return self.read_status(deadline).map(|()| Next::End),
                Err(error) if error.kind() == ErrorKind::TimedOut => return Ok(Next::Silence),
                Err(error) => return Err(Failure::unknown(error)),
            }
        }
    }

    /// The one reply of a call that has succeeded, and the connection, which is free again.
    pub fn finish<T: Message + Default>(
        mut self,
        deadline: Instant,
    ) -> Result<(T, Connection), Failure> {
        let mut reply = None;
        loop {
            match self.next(deadline)? {
                Next::Message(message) if reply.is_none() => reply = Some(message),
                Next::Message(_) => return Err(Failure::not_etcds("there are two")),
                Next::Silence => return Err(Failure::unknown("timed out")),
                Next::End => break,
            }
        }
        let reply = reply.ok_or_else(|| Failure::not_etcds("it is empty"))?;
        Ok((reply, self.connection))
    }

    /// When the latest bytes of the answer came.
    pub fn heard(&self) -> Instant {
        self.heard
    }

    fn take_message(&mut self) -> Result<Option<Bytes>, Failure> {
        let Some(&[is_compressed, ref length @ ..]) = self.received.first_chunk::<PREFIX_BYTES>()
        else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(*length) as usize;
        if is_compressed != 0 {
            return Err(Failure::not_etcds("it is compressed"));
        }
        if length > REPLY_BYTES_MAX {
            return Err(Failure::Oversized);
        }
        if self.received.len() < PREFIX_BYTES + length {
            return Ok(None);
        }
        // A watch must not keep the room of its largest message for good.
        let rest = BytesMut::from(&self.received[PREFIX_BYTES + length..]);
        let mut message = std::mem::replace(&mut self.received, rest).freeze();
        message.advance(PREFIX_BYTES);
        Ok(Some(message.slice(..length)))
    }

    fn read_status(&mut self, deadline: Instant) -> Result<(), Failure> {
        let body = &mut self.body;
        let trailers = (self.connection).run(deadline, |context| body.poll_trailers(context));
        let trailers = trailers.map_err(Failure::unknown)?.unwrap_or_default();
        Ok(status_in(&trailers).ok_or_else(|| Failure::not_etcds("it has no status"))??)
    }
}

fn frame(message: &impl Message) -> Bytes {
    let message = message.encode_to_vec();
    let length = (message.len() as u32).to_be_bytes();
    [&[0], &length[..], &message].concat().into()
}

fn status_in(headers: &HeaderMap) -> Option<Result<(), Status>> {
    let code = headers.get("grpc-status")?.to_str().ok()?.parse().ok()?;
    let message = headers.get("grpc-message").map(HeaderValue::as_bytes);
    let message = percent_decode(message.unwrap_or_default()).decode_utf8_lossy();
    Some(match code {
        Status::OK => Ok(()),
        _ => Err(Status::new(code, message)),
    })
}
