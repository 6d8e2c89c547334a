//! Kafka's requests: which we serve, and decoding them in bounded memory.

mod apis;
mod bounded;
pub(crate) mod operator;
#[cfg(test)]
mod tests;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::{Decodable, Message, StrBytes};

pub use apis::{Api, ApiId, Request, SUPPORTED};
use bounded::Bounded;
pub use bounded::Flaw;

/// What comes before a request's body.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// Its API.
    pub api: ApiId,
    /// The version of the request, and so of its reply.
    pub version: i16,
    /// What the reply must begin with.
    pub correlation_id: i32,
    /// What the client calls itself; empty if nothing.
    pub client_id: StrBytes,
    /// At most how much memory the decoded request holds beside its frame. Never over 72 MB.
    pub decoded_bytes: usize,
}

/// Why a frame is no request of ours.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum WireError {
    #[error("a request of {0} bytes is too short for a header")]
    NoHeader(usize),
    #[error("{} is not supported", api_name(*.0))]
    UnsupportedApi(i16),
    /// ApiVersions must be answered even so.
    #[error("version {version} of {api_key:?} is not supported")]
    UnsupportedVersion {
        api_key: ApiKey,
        version: i16,
        correlation_id: i32,
    },
    #[error("a malformed {api_key:?} request of version {version}: {flaw}")]
    Malformed {
        api_key: ApiKey,
        version: i16,
        flaw: Flaw,
    },
    #[error("a malformed request of an operator's command: {0}")]
    BadOrder(String),
}

fn api_name(key: i16) -> String {
    ApiKey::try_from(key).map_or_else(|()| format!("API key {key}"), |key| format!("{key:?}"))
}

/// Decodes one frame, given without its length.
///
/// Bytes may be left over: librdkafka sends some after a Metadata request for all topics.
pub fn decode(frame: Bytes) -> Result<(Header, Request), WireError> {
    let split = frame.split_at_checked(8);
    let (mut start, _) = split.ok_or(WireError::NoHeader(frame.len()))?;
    let (key, version, correlation_id) = (start.get_i16(), start.get_i16(), start.get_i32());
    if key == operator::KEY {
        return operator::decode(frame);
    }
    let id = ApiId::of(key).ok_or(WireError::UnsupportedApi(key))?;
    let api = &SUPPORTED[id.index()];
    let api_key = api.key;
    if !api.versions.contains(&version) {
        return Err(WireError::UnsupportedVersion {
            api_key,
            version,
            correlation_id,
        });
    }

    let header_version = api_key.request_header_version(version);
    let mut frame = Bounded::new(frame, header_version >= 2);
    let decoded = RequestHeader::decode(&mut frame, header_version)
        .and_then(|header| Ok((header, api.decode(&mut frame, version)?)));
    let (header, request) = decoded.map_err(|error| WireError::Malformed {
        api_key,
        version,
        flaw: frame.flaw(&error),
    })?;
    let header = Header {
        api: id,
        version,
        correlation_id,
        client_id: header.client_id.unwrap_or_default(),
        decoded_bytes: frame.decoded_bytes(),
    };
    Ok((header, request))
}

/// Takes a frame that is only a message of a login.
pub(crate) fn decode_token(frame: Bytes) -> Result<(Header, Request), WireError> {
    let key = ApiKey::SaslAuthenticate as i16;
    let header = Header {
        api: ApiId::of(key).ok_or(WireError::UnsupportedApi(key))?,
        version: 0,
        correlation_id: 0,
        client_id: StrBytes::default(),
        decoded_bytes: 0,
    };
    Ok((header, Request::SaslToken(frame)))
}

/// Whether a frame is of an API that a client may use before it has logged in.
pub(crate) fn is_for_login(frame: &[u8]) -> bool {
    let keys = [
        ApiKey::ApiVersions,
        ApiKey::SaslHandshake,
        ApiKey::SaslAuthenticate,
    ];
    keys.iter()
        .any(|&key| frame.starts_with(&(key as i16).to_be_bytes()))
}

/// Decodes a message that begins with its version, as those inside a group's requests do. Later
/// versions only add fields at the end.
pub(crate) fn decode_embedded<T: Decodable + Message>(bytes: &Bytes) -> Option<T> {
    let mut bytes = Bounded::new(bytes.clone(), false);
    let version = bytes.try_get_i16().ok()?.min(T::VERSIONS.max);
    T::decode(&mut bytes, version).ok()
}
