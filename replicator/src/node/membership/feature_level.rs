//! The cluster's feature level: the version of the protocol that every node must follow.
//!
//! A node raises it by compare-and-swap, having seen every member key written before the version
//! that it compares. A starting node writes its member key, and then writes the cluster key back
//! unchanged. So either the raise fails, or the starting node sees the new level and refuses it.

use strandline_engine::tagged::Unknown;

use super::exclusion::Exclusion;
use crate::store::{Swap, Version};
use crate::wire::{ClusterEntry, ClusterId, Key, Versions, seal_keeping, unseal_keeping};

pub struct FeatureLevel {
    cluster: ClusterId,
    supported: Versions,
    level: u32,
    /// Of the cluster key.
    version: Version,
    unknown: Unknown,
}

impl FeatureLevel {
    /// From the value of the cluster key, if a node of `cluster` can follow it.
    pub fn new(
        cluster: ClusterId,
        supported: Versions,
        version: Version,
        value: &[u8],
    ) -> Result<Self, Exclusion> {
        let (entry, unknown) =
            unseal_keeping(value).map_err(|error| Exclusion::unreadable(Key::Cluster, error))?;
        match entry {
            ClusterEntry::Open { id, level } if id == cluster && supported.contains(level) => {
                Ok(Self {
                    cluster,
                    supported,
                    level,
                    version,
                    unknown,
                })
            }
            ClusterEntry::Open { id, level } if id == cluster => {
                let Versions { min, max } = supported;
                Err(Exclusion::FeatureLevel { level, min, max })
            }
            _ => Err(Exclusion::OtherStore),
        }
    }

    pub fn get(&self) -> u32 {
        self.level
    }

    /// The next level, if this node could follow it.
    pub fn next(&self) -> Option<u32> {
        (self.level < self.supported.max).then_some(self.level + 1)
    }

    /// Takes in what the cluster key held at `version`.
    pub fn observe(&mut self, version: Version, value: Option<&[u8]>) -> Result<(), Exclusion> {
        let value = value.ok_or(Exclusion::OtherStore)?;
        let before = self.level;
        *self = Self::new(self.cluster, self.supported, version, value)?;
        if self.level > before {
            tracing::info!(level = self.level, "the cluster's feature level has risen");
        }
        Ok(())
    }

    pub fn swap_to(&self, level: u32) -> Swap {
        let id = self.cluster;
        let value = seal_keeping(&ClusterEntry::Open { id, level }, &self.unknown);
        Swap::put(Key::Cluster.to_string(), Some(self.version), value)
    }
}
