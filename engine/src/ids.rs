//! Distinct types for the distinct numbers and names of a log.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty), $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, Encode, Decode)]
        #[cbor(transparent)]
        pub struct $name($inner);

        impl $name {
            /// Wraps a bare number.
            #[inline]
            pub const fn new(value: $inner) -> Self {
                Self(value)
            }

            /// The bare number.
            #[inline]
            pub const fn get(self) -> $inner {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

number! {
    /// A record's place in its partition. Every end is exclusive.
    Offset(u64), "{}"
}

number! {
    /// One leader's term of office. Every election raises it.
    Epoch(u32), "{}"
}

number! {
    /// Tells a log from an earlier one of the same name. All replicas of a log share it.
    LogId(u128), "{:032x}"
}

number! {
    /// Chosen at random when a data directory is first opened, so a wiped one gets another.
    DiskId(u128), "{:032x}"
}

impl Offset {
    /// Where a new log starts.
    pub const ZERO: Self = Self(0);
    /// The greatest log end: Kafka's offsets are signed.
    pub const MAX: Self = Self(i64::MAX as u64);
}

impl Epoch {
    /// The greatest epoch: Kafka's epochs are signed.
    pub const MAX: Self = Self(i32::MAX as u32);
}

const TOPIC_LEN_MAX: usize = 249;
const FILE_NAME_LEN_MAX: usize = 255;

/// A topic and a partition index. Displayed as `topic-index`, the name of its directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PartitionName {
    topic: Arc<str>,
    index: u32,
}

/// A topic or partition name that Kafka's rule forbids.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid name {name:?}: {reason}")]
pub struct InvalidName {
    name: String,
    reason: &'static str,
}

impl InvalidName {
    fn new(name: &str, reason: &'static str) -> Self {
        let name = name.chars().take(FILE_NAME_LEN_MAX).collect();
        Self { name, reason }
    }
}

impl PartitionName {
    /// Checks Kafka's rule for topics: 1 to 249 of `A-Za-z0-9._-`, and neither `.` nor `..`.
    pub fn new(topic: &str, index: u32) -> Result<Self, InvalidName> {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let reason = if !topic.bytes().all(legal) {
            "a topic may hold only A-Z, a-z, 0-9, '.', '_' and '-'"
        } else if topic.is_empty() || topic.len() > TOPIC_LEN_MAX {
            "a topic must be 1 to 249 characters long"
        } else if topic == "." || topic == ".." {
            "a topic may not be '.' or '..'"
        } else if i32::try_from(index).is_err() {
            "a partition index must be below 2^31"
        } else if topic.len() + 1 + index.to_string().len() > FILE_NAME_LEN_MAX {
            "topic and partition index together are too long for a directory name"
        } else {
            let topic = topic.into();
            return Ok(Self { topic, index });
        };
        Err(InvalidName::new(topic, reason))
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's index within its topic.
    pub fn index(&self) -> u32 {
        self.index
    }
}

impl fmt::Display for PartitionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

impl FromStr for PartitionName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        let malformed = || InvalidName::new(name, "a partition is named TOPIC-INDEX");
        let (topic, digits) = name.rsplit_once('-').ok_or_else(malformed)?;
        // Only the canonical spelling, so that two directories never name one partition.
        match digits.parse::<u32>() {
            Ok(index) if index.to_string() == digits => Self::new(topic, index),
            _ => Err(malformed()),
        }
    }
}

impl TryFrom<String> for PartitionName {
    type Error = InvalidName;

    fn try_from(name: String) -> Result<Self, InvalidName> {
        name.parse()
    }
}

impl From<PartitionName> for String {
    fn from(name: PartitionName) -> Self {
        name.to_string()
    }
}

impl<C> Encode<C> for PartitionName {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.str(&self.to_string())?.ok()
    }
}

impl<C> Decode<'_, C> for PartitionName {
    fn decode(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Self, decode::Error> {
        decoder.str()?.parse().map_err(decode::Error::message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_splits_at_its_last_dash() {
        let name: PartitionName = "a-1-b-20".parse().unwrap();
        assert_eq!((name.topic(), name.index()), ("a-1-b", 20));
        assert_eq!(name.to_string(), "a-1-b-20");
    }

    #[test]
    fn names_that_could_escape_or_collide_are_refused() {
        for topic in ["", ".", "..", "a/b", "a b", "é", &"x".repeat(250)] {
            assert!(PartitionName::new(topic, 0).is_err(), "{topic:?}");
        }
        for name in ["lost+found", "a-01", "a-+1", "a-", "-1", "a-2147483648"] {
            assert!(name.parse::<PartitionName>().is_err(), "{name:?}");
        }
        assert!(PartitionName::new(&"x".repeat(249), 99_999).is_ok());
        assert!(PartitionName::new(&"x".repeat(249), 100_000).is_err());
    }
}
