//! The file that lists a backup's nodes. It is written last, so a backup without it is not whole.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use strandline_replicator::NodeId;
use strandline_replicator::store::{MetadataStore, StoreError};

use crate::UsageError;
use crate::access::ACCESS_PREFIX;
use crate::data_dir::{holds_store, store_dir};
use crate::topics::{TOPICS_PREFIX, TopicEntry};

const FILE: &str = "backup.json";
const FORMAT: u32 = 1;
/// The settings of a topic that its logs do not record.
const UNLOGGED: [&str; 3] = [
    "compression.type",
    "min.insync.replicas",
    "unclean.leader.election.enable",
];

pub type Topics = BTreeMap<String, SavedTopic>;

/// What a topic's logs do not record.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SavedTopic {
    pub partitions: usize,
    /// Only its own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
}

/// The stored values of the users, the ACLs and the quotas, by their keys.
pub type Access = BTreeMap<String, String>;

/// What a backup takes from the metadata store.
#[derive(Default, Serialize, Deserialize)]
pub struct Saved {
    pub topics: Topics,
    /// `None` if the store could not be read.
    #[serde(default)]
    pub access: Option<Access>,
}

#[derive(Serialize, Deserialize)]
pub struct Catalog {
    format: u32,
    pub nodes: BTreeSet<NodeId>,
    #[serde(flatten)]
    pub saved: Saved,
}

pub fn is_backup(dir: &Path) -> bool {
    dir.join(FILE).exists() && !holds_store(&store_dir(dir))
}

pub fn read_saved(store: &dyn MetadataStore) -> Result<Saved, StoreError> {
    let mut topics = Topics::new();
    for entry in store.list(TOPICS_PREFIX)?.entries {
        let name = &entry.key[TOPICS_PREFIX.len()..];
        if let Some(topic) = TopicEntry::decode(name, &entry.value)?.topic() {
            let (partitions, mut settings) =
                (topic.partition_count(), topic.settings.own().clone());
            settings.retain(|setting, _| UNLOGGED.contains(&setting.as_str()));
            topics.insert(
                name.to_owned(),
                SavedTopic {
                    partitions,
                    settings,
                },
            );
        }
    }
    let access = store.list(ACCESS_PREFIX)?.entries.into_iter();
    let access = Some(
        access
            .map(|it| (it.key, String::from_utf8_lossy(&it.value).into()))
            .collect(),
    );
    Ok(Saved { topics, access })
}

/// Takes in what another backup knows. A topic only ever gains partitions.
pub fn merge_topics(topics: &mut Topics, more: impl IntoIterator<Item = (String, SavedTopic)>) {
    for (name, other) in more {
        let topic = topics.entry(name).or_default();
        topic.partitions = topic.partitions.max(other.partitions);
        topic.settings.extend(other.settings);
    }
}

impl Catalog {
    pub fn new(nodes: BTreeSet<NodeId>, saved: Saved) -> Self {
        Self {
            format: FORMAT,
            nodes,
            saved,
        }
    }

    pub fn write(&self, backup: &Path) -> anyhow::Result<()> {
        let (draft, path) = (backup.join(format!("{FILE}.tmp")), backup.join(FILE));
        let write = || {
            // It holds the users' keys.
            let mut file = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&draft)?;
            file.write_all(&serde_json::to_vec_pretty(self)?)?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            File::open(backup)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn read(backup: &Path) -> anyhow::Result<Self> {
        let path = backup.join(FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(UsageError::new(format!(
                "{} has no {FILE}, so strandline backup did not make it, or was interrupted",
                backup.display()
            ))),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let catalog: Self = serde_json::from_slice(&bytes)
            .with_context(|| format!("{} is damaged", path.display()))?;
        ensure!(
            catalog.format == FORMAT,
            "{} has format {}; this release reads {FORMAT}",
            path.display(),
            catalog.format
        );
        let mut keys = catalog.saved.access.iter().flat_map(Access::keys);
        ensure!(
            keys.all(|key| key.starts_with(ACCESS_PREFIX)),
            "{} is damaged",
            path.display()
        );
        ensure!(
            !catalog.nodes.is_empty(),
            "{} names no node",
            path.display()
        );
        Ok(catalog)
    }
}
