//! The type of a setting, as Kafka's clients are told it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use strandline_engine::{Cleanup, Codec, Durability, IoMode, ReadMode, TimestampType};

use tracing::level_filters::LevelFilter;

use super::address::Address;
use super::listeners::Protocol;
use super::principal_rules::PrincipalRules;
use super::ssl::ClientAuth;
use super::value::list;
use crate::stderr::LogFormat;

/// The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
#[allow(missing_docs, reason = "each is Java's type of that name")]
pub enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
}

impl Kind {
    /// A valid value as Kafka would show it.
    pub(super) fn normalise(self, value: &str) -> String {
        match self {
            Self::Boolean => value.to_ascii_lowercase(),
            Self::Int | Self::Long => value
                .parse()
                .map_or_else(|_| value.into(), |n: i64| n.to_string()),
            Self::List => Vec::from_iter(list(value)).join(","),
            Self::String | Self::Double => value.to_owned(),
        }
    }
}

pub trait HasKind {
    const KIND: Kind;
}

macro_rules! kinds {
    ($($kind:ident: $($type:ty),+;)+) => {$($(
        impl HasKind for $type {
            const KIND: Kind = Kind::$kind;
        }
    )+)+};
}

kinds! {
    Boolean: bool;
    Int: u32;
    Long: u64, usize, Duration;
    Double: f64;
    List: Cleanup;
    String: (), String, PathBuf, Address, ClientAuth, Codec, Durability, IoMode, ReadMode, TimestampType;
    String: BTreeSet<String>, LevelFilter, LogFormat, PrincipalRules, Protocol;
}

impl<T: HasKind> HasKind for Option<T> {
    const KIND: Kind = T::KIND;
}

impl<T> HasKind for Vec<T> {
    const KIND: Kind = Kind::List;
}

impl<K> HasKind for BTreeMap<K, usize> {
    const KIND: Kind = Kind::String;
}
