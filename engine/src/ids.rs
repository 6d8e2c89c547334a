//! Distinct types for the distinct numbers and names of a log.

use std::fmt;
use std::num::TryFromIntError;
use std::ops::{Add, AddAssign, Sub, SubAssign};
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
    ///
    /// An offset plus or minus a count is an offset, and the difference of two offsets is a count.
    /// The operators never wrap: in every build they panic below 0 and above `u64::MAX`. For a
    /// number that a client sent, use the `checked_` and `saturating_` methods.
    ///
    /// ```
    /// use strandline_engine::Offset;
    ///
    /// let end = Offset::new(40) + 2;
    /// assert_eq!(end - Offset::new(30), 12);
    /// assert_eq!(end.saturating_sub(100), Offset::ZERO);
    /// assert!(Offset::try_from(-1_i64).is_err());
    /// ```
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

    /// The offset `count` later, or `None` above `u64::MAX`.
    #[inline]
    #[must_use]
    pub fn checked_add(self, count: u64) -> Option<Self> {
        self.0.checked_add(count).map(Self)
    }

    /// The offset `count` earlier, or `None` below 0.
    #[inline]
    #[must_use]
    pub fn checked_sub(self, count: u64) -> Option<Self> {
        self.0.checked_sub(count).map(Self)
    }

    /// The offset `count` later, or `u64::MAX` if that is less.
    #[inline]
    #[must_use]
    pub const fn saturating_add(self, count: u64) -> Self {
        Self(self.0.saturating_add(count))
    }

    /// The offset `count` earlier, or 0 if there are not that many.
    #[inline]
    #[must_use]
    pub const fn saturating_sub(self, count: u64) -> Self {
        Self(self.0.saturating_sub(count))
    }

    /// How many offsets lie in `earlier..self`, or `None` if `earlier` is the later one.
    #[inline]
    #[must_use]
    pub const fn checked_since(self, earlier: Self) -> Option<u64> {
        self.0.checked_sub(earlier.0)
    }

    /// How many offsets lie in `earlier..self`, which is 0 if `earlier` is the later one.
    #[inline]
    #[must_use]
    pub const fn saturating_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<u64> for Offset {
    type Output = Self;

    #[inline]
    #[track_caller]
    fn add(self, count: u64) -> Self {
        match self.checked_add(count) {
            Some(sum) => sum,
            None => panic!("offset {self} + {count} overflows"),
        }
    }
}

impl Sub<u64> for Offset {
    type Output = Self;

    #[inline]
    #[track_caller]
    fn sub(self, count: u64) -> Self {
        match self.checked_sub(count) {
            Some(difference) => difference,
            None => panic!("offset {self} - {count} is below 0"),
        }
    }
}

impl Sub for Offset {
    type Output = u64;

    #[inline]
    #[track_caller]
    fn sub(self, earlier: Self) -> u64 {
        (self - earlier.0).0
    }
}

impl AddAssign<u64> for Offset {
    #[inline]
    #[track_caller]
    fn add_assign(&mut self, count: u64) {
        *self = *self + count;
    }
}

impl SubAssign<u64> for Offset {
    #[inline]
    #[track_caller]
    fn sub_assign(&mut self, count: u64) {
        *self = *self - count;
    }
}

impl From<u64> for Offset {
    #[inline]
    fn from(value: u64) -> Self {
        Self(value)
    }
}

impl From<Offset> for u64 {
    #[inline]
    fn from(offset: Offset) -> Self {
        offset.0
    }
}

/// Takes one of Kafka's signed offsets. Fails if it is negative.
impl TryFrom<i64> for Offset {
    type Error = TryFromIntError;

    #[inline]
    fn try_from(value: i64) -> Result<Self, TryFromIntError> {
        u64::try_from(value).map(Self)
    }
}

/// Gives one of Kafka's signed offsets. Fails above [`Offset::MAX`], where no log reaches.
impl TryFrom<Offset> for i64 {
    type Error = TryFromIntError;

    #[inline]
    fn try_from(offset: Offset) -> Result<Self, TryFromIntError> {
        Self::try_from(offset.0)
    }
}

impl FromStr for Offset {
    type Err = std::num::ParseIntError;

    fn from_str(digits: &str) -> Result<Self, Self::Err> {
        digits.parse().map(Self)
    }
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
        let digits = index.max(1).ilog10() as usize + 1;
        let reason = if !topic.bytes().all(legal) {
            "a topic may hold only A-Z, a-z, 0-9, '.', '_' and '-'"
        } else if topic.is_empty() || topic.len() > TOPIC_LEN_MAX {
            "a topic must be 1 to 249 characters long"
        } else if topic == "." || topic == ".." {
            "a topic may not be '.' or '..'"
        } else if i32::try_from(index).is_err() {
            "a partition index must be below 2^31"
        } else if topic.len() + 1 + digits > FILE_NAME_LEN_MAX {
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
    fn offsets_and_counts_add_and_subtract() {
        let mut offset = Offset::from(10) + 5;
        offset += 3;
        offset -= 1;
        assert_eq!(u64::from(offset - 7), 10);
        assert_eq!(offset - Offset::new(2), 15);
        assert_eq!("17".parse(), Ok(offset));
    }

    #[test]
    fn no_offset_wraps() {
        let (low, top) = (Offset::new(1), Offset::new(u64::MAX));
        assert_eq!((low.checked_sub(2), top.checked_add(1)), (None, None));
        assert_eq!(low.checked_sub(1), Some(Offset::ZERO));
        assert_eq!(low.saturating_sub(2), Offset::ZERO);
        assert_eq!(top.saturating_add(1), top);
        assert_eq!(low.checked_since(top), None);
        assert_eq!(low.saturating_since(top), 0);
        assert!(std::panic::catch_unwind(|| top + 1).is_err());
        assert!(std::panic::catch_unwind(|| low - 2).is_err());
        assert!(std::panic::catch_unwind(|| low - top).is_err());
        assert!(Offset::try_from(-1_i64).is_err());
        assert_eq!(i64::try_from(Offset::MAX), Ok(i64::MAX));
        assert!(i64::try_from(Offset::MAX + 1).is_err());
    }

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
