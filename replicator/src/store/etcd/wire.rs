//! The gateway's JSON: bytes are base64, 64-bit numbers are strings, and a field that holds its
//! default is left out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::store::contract::Version;

pub(super) fn encode(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

/// Required in every reply, so that JSON from something else is not read as "no such key".
#[derive(Deserialize)]
pub(super) struct Header {
    #[serde(deserialize_with = "version")]
    pub revision: Version,
}

#[derive(Deserialize)]
pub(super) struct KeyValue {
    #[serde(deserialize_with = "bytes")]
    pub key: Bytes,
    #[serde(default, deserialize_with = "bytes")]
    pub value: Bytes,
    #[serde(deserialize_with = "version")]
    pub mod_revision: Version,
}

/// A reply that only says "done".
#[derive(Deserialize)]
pub(super) struct Done {
    #[serde(rename = "header")]
    _header: Header,
}

/// A gRPC status, which is the body of an error.
#[derive(Clone, Deserialize)]
pub(super) struct Status {
    #[serde(alias = "grpc_code")]
    pub code: u32,
    pub message: String,
}

impl Status {
    pub(super) const UNKNOWN: u32 = 2;
    pub(super) const INVALID_ARGUMENT: u32 = 3;
    pub(super) const NOT_FOUND: u32 = 5;
    pub(super) const PERMISSION_DENIED: u32 = 7;
    pub(super) const OUT_OF_RANGE: u32 = 11;
    pub(super) const UNAUTHENTICATED: u32 = 16;

    // These have no code of their own, or not the same in every release.
    pub(super) const NO_USER: &str = "user name is empty";
    pub(super) const NO_SPACE: &str = "database space exceeded";
    pub(super) const AUTHENTICATION_OFF: &str = "authentication is not enabled";
    const TOKEN_FAULTS: [&str; 4] = [
        Self::NO_USER,
        "invalid auth token",
        "revision of auth store is old",
        "revision in header is old",
    ];

    pub(super) fn new(code: u32, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code, message }
    }

    /// Whether the token is missing, has expired, or predates a change of users or roles.
    pub(super) fn wants_login(&self) -> bool {
        let is_named = |fault| self.message.contains(fault);
        self.code == Self::UNAUTHENTICATED || Self::TOKEN_FAULTS.into_iter().any(is_named)
    }
}

/// One message of a streamed reply.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Streamed<T> {
    Result(T),
    Error(Status),
}

pub(super) fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    String::deserialize(deserializer)?
        .parse()
        .map_err(Error::custom)
}

fn version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Version, D::Error> {
    let revision = u64::try_from(number(deserializer)?);
    revision.map(Version::new).map_err(Error::custom)
}

fn bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    let decoded = STANDARD.decode(String::deserialize(deserializer)?);
    decoded.map(Bytes::from).map_err(Error::custom)
}
