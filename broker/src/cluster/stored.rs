//! The encoding of the broker's values in the store: JSON objects that can gain fields.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use strandline_replicator::store::StoreError;

/// The fields of a later release. A stored type flattens them in, so that a rewrite keeps them.
pub type Unknown = serde_json::Map<String, serde_json::Value>;

/// The field `format` of every value. It rises only for a change that an older node must not read.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub struct Format;

impl Format {
    pub const VERSION: u32 = 2;
}

impl From<Format> for u32 {
    fn from(_: Format) -> Self {
        Format::VERSION
    }
}

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        match version {
            Self::VERSION => Ok(Self),
            _ => Err(format!(
                "it has format version {version}, and this release reads {}",
                Self::VERSION
            )),
        }
    }
}

pub fn encode(value: &impl Serialize) -> Result<Bytes, StoreError> {
    let json = serde_json::to_vec(value).map_err(|error| StoreError::Refused(error.to_string()));
    json.map(Bytes::from)
}

/// `key` is for the error.
pub fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T, StoreError> {
    serde_json::from_slice(value)
        .map_err(|error| StoreError::Refused(format!("{key} is unreadable: {error}")))
}
