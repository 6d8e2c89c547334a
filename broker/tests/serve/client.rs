//! A small Kafka client that hides nothing.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use rustls::{ClientConfig, ClientConnection};

use crate::harness::WAIT_LIMIT;

pub struct Client {
    pub stream: TcpStream,
    tls: Option<ClientConnection>,
    next_id: i32,
}

pub trait Wire: Read + Write {}

impl<T: Read + Write> Wire for T {}

/// A request whose reply has not been read.
pub struct Sent<R> {
    id: i32,
    version: i16,
    _request: std::marker::PhantomData<R>,
}

/// A request as it goes on the wire, with its length.
pub fn frame<R: Request>(id: i32, version: i16, request: &R) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(id)
        .with_client_id(Some("test".into()));
    let mut frame = vec![0; 4];
    (header.encode(&mut frame, R::header_version(version))).unwrap();
    request.encode(&mut frame, version).unwrap();
    let len = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&len.to_be_bytes());
    frame
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        stream.set_write_timeout(Some(WAIT_LIMIT)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self {
            stream,
            tls: None,
            next_id: 0,
        }
    }

    /// The handshake comes with the first request.
    pub fn connect_tls(address: SocketAddr, config: &Arc<ClientConfig>) -> Self {
        let tls = ClientConnection::new(config.clone(), address.ip().into());
        Self {
            tls: Some(tls.unwrap()),
            ..Self::connect(address)
        }
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let sent = self.send(version, request);
        self.receive(sent)
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Sent<R> {
        self.next_id += 1;
        let (id, _request) = (self.next_id, std::marker::PhantomData);
        self.send_bytes(&frame(id, version, request));
        Sent {
            id,
            version,
            _request,
        }
    }

    /// The next reply, which must be the one to `sent`.
    pub fn receive<R: Request>(&mut self, sent: Sent<R>) -> R::Response {
        let mut frame = self.receive_frame();
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(sent.version));
        assert_eq!(header.unwrap().correlation_id, sent.id);
        let response = R::Response::decode(&mut frame, sent.version).unwrap();
        assert!(frame.is_empty(), "{} bytes follow the reply", frame.len());
        response
    }

    /// The same, unless the node hangs up instead, as one does that is not healthy. Not for TLS.
    pub fn receive_unless_closed<R: Request>(&mut self, sent: Sent<R>) -> Option<R::Response> {
        match self.stream.peek(&mut [0]) {
            Ok(0) => None,
            Err(error) if error.kind() == ErrorKind::ConnectionReset => None,
            _ => Some(self.receive(sent)),
        }
    }

    pub fn call_unless_closed<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Option<R::Response> {
        let sent = self.send(version, request);
        self.receive_unless_closed(sent)
    }

    /// The bytes, inside TLS if there is any.
    pub fn wire(&mut self) -> Box<dyn Wire + '_> {
        match &mut self.tls {
            Some(tls) => Box::new(rustls::Stream::new(tls, &mut self.stream)),
            None => Box::new(&self.stream),
        }
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.wire().write_all(bytes).unwrap();
    }

    pub fn receive_frame(&mut self) -> Bytes {
        let mut len = [0; 4];
        self.wire().read_exact(&mut len).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(len) as usize];
        self.wire().read_exact(&mut frame).unwrap();
        frame.into()
    }

    /// Waits for the broker to close the connection, with nothing more said.
    #[track_caller]
    pub fn expect_hangup(&mut self) {
        match self.stream.read(&mut [0]) {
            Ok(0) => {}
            Err(error) if error.kind() == ErrorKind::ConnectionReset => {}
            other => panic!("the connection is still open: {other:?}"),
        }
    }
}
