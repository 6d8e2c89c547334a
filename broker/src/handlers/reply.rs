//! A reply's bytes.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use serde::Serialize;

use super::Fault;
use super::error_codes::ErrorCodes;
use crate::connection::Reservation;
use crate::wire::Header;

/// One whole frame, in pieces.
pub struct Reply {
    pub pieces: Vec<Bytes>,
    /// How much of it is not records.
    pub encoded_bytes: usize,
    /// The memory that its records take.
    pub records: Reservation,
    /// How long after it the connection's next request must wait.
    pub pause: Option<Duration>,
    /// The error codes in it, each once.
    pub errors: Vec<i16>,
    /// Why the connection closes after it.
    pub fault: Option<Fault>,
}

/// Encodes the reply to one request. Unlike that request's header, this keeps no frame alive.
#[derive(Clone, Copy)]
pub struct Responder {
    correlation_id: i32,
    version: i16,
}

impl Responder {
    pub fn new(correlation_id: i32, version: i16) -> Self {
        Self {
            correlation_id,
            version,
        }
    }

    pub fn to(header: &Header) -> Self {
        Self::new(header.correlation_id, header.version)
    }

    pub fn correlation_id(self) -> i32 {
        self.correlation_id
    }

    pub fn version(self) -> i16 {
        self.version
    }

    pub fn reply<R: Encodable + HeaderVersion + ErrorCodes>(
        self,
        response: R,
    ) -> Result<Option<Reply>, Fault> {
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        let header_version = R::header_version(self.version);
        let encode = || {
            let len = header.compute_size(header_version)? + response.compute_size(self.version)?;
            let mut frame = Vec::with_capacity(4 + len);
            frame.put_i32(len.try_into()?);
            header.encode(&mut frame, header_version)?;
            response.encode(&mut frame, self.version).map(|()| frame)
        };
        whole(encode(), response.error_codes())
    }

    /// For an operator's command.
    pub fn reply_in_json(self, body: &impl Serialize) -> Result<Option<Reply>, Fault> {
        let encode = || {
            let (id, body) = (self.correlation_id.to_be_bytes(), serde_json::to_vec(body)?);
            let len = i32::try_from(id.len() + body.len())?.to_be_bytes();
            Ok([&len[..], &id, &body].concat())
        };
        whole(encode(), Vec::new())
    }
}

impl Reply {
    /// One that has no records and no errors.
    pub fn of(pieces: Vec<Bytes>, encoded_bytes: usize) -> Self {
        Self {
            pieces,
            encoded_bytes,
            records: Reservation::default(),
            pause: None,
            errors: Vec::new(),
            fault: None,
        }
    }

    pub fn then_closing(self, fault: Option<Fault>) -> Self {
        Self { fault, ..self }
    }
}

fn whole(frame: anyhow::Result<Vec<u8>>, errors: Vec<i16>) -> Result<Option<Reply>, Fault> {
    let frame = frame.map_err(Fault::Unencodable)?;
    let len = frame.len();
    Ok(Some(Reply {
        errors,
        ..Reply::of(vec![frame.into()], len)
    }))
}
