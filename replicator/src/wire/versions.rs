//! The versions of the protocol that a release can follow.

use std::fmt;

use minicbor::{Decode, Encode};

/// A range of versions, with both ends included. Two peers speak the greatest version that they
/// share, and the cluster's feature level is the version that every node must follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct Versions {
    /// The oldest.
    #[n(1)] pub min: u32,
    /// The newest.
    #[n(2)] pub max: u32,
}

impl Versions {
    /// Those of this release.
    pub const SUPPORTED: Self = Self { min: 2, max: 2 };

    /// Whether `version` is one of them.
    pub fn contains(self, version: u32) -> bool {
        (self.min..=self.max).contains(&version)
    }

    /// The greatest version in both ranges.
    pub fn negotiate(self, other: Self) -> Option<u32> {
        let version = self.max.min(other.max);
        (self.contains(version) && other.contains(version)).then_some(version)
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.min, self.max)
    }
}
