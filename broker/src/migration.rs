//! Brings the broker's keys from format version 1 to 2. Nothing else reads version 1.
//!
//! Each key is rewritten by one compare-and-swap, and the marker is written last. So a node may be
//! killed at any step, and several may do this at once.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use strandline_replicator::store::{Entry, MetadataStore, StoreError, Swap};
use strandline_replicator::{NodeId, Replicator};

use crate::cluster::stored::{self, Format};
use crate::cluster::{Enrolment, NODES_PREFIX, read_defaults};
use crate::settings::{ClusterDefaults, Settings, TopicSettings};
use crate::topics::{TOPICS_PREFIX, Topic, TopicEntry, is_internal};

/// Holds the format version, in decimal, once no key of an earlier one is left.
const MARKER_KEY: &str = "kafka/format";
const PRODUCER_ID_COUNTER_KEY: &str = "kafka/next-producer-id";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopicV1 {
    tag: u64,
    assignment: Vec<Vec<NodeId>>,
    settings: SettingsV1,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SettingsV1 {
    own: BTreeMap<String, String>,
    /// The defaults of the node that made the topic, which stayed in force.
    inherited: BTreeMap<String, String>,
}

/// This node must be enrolled, so that the defaults which topics come to rely on are stored. Blocks.
pub fn upgrade(
    replicator: &Replicator,
    settings: &Settings,
    store: &dyn MetadataStore,
) -> Result<(), StoreError> {
    if store.get(MARKER_KEY)?.is_some() {
        return Ok(());
    }
    rewrite(store, NODES_PREFIX, |entry| {
        // Version 1 held the bare name of a rack, which cannot have a quote as JSON does.
        let rack = str::from_utf8(&entry.value)
            .ok()
            .filter(|it| !it.contains('"'))?;
        let rack = (!rack.is_empty()).then(|| rack.to_owned());
        Some(stored::encode(&Enrolment::in_rack(rack)))
    })?;

    let defaults = read_defaults(replicator.id(), settings, store)?;
    let mut logs = BTreeMap::<_, Vec<_>>::new();
    for partition in replicator.partitions() {
        let of_topic = logs.entry(partition.name().topic().to_owned());
        of_topic.or_default().push(partition.log_id());
    }
    rewrite(store, TOPICS_PREFIX, |entry| {
        let topic: TopicV1 = serde_json::from_slice(&entry.value).ok()?;
        let (name, mut topic) = (
            entry.key.strip_prefix(TOPICS_PREFIX)?,
            topic.upgrade(&defaults),
        );
        topic.gains_replicas = is_internal(name);
        let mut upgraded = TopicEntry::of(topic);
        // A later topic of their name shows that these logs' topic was deleted. Logs whose name has
        // no key at all stay, as nothing tells a deletion that was cut short from a lost key.
        let logs = logs.get(name);
        upgraded.delete_others(logs.map_or(&[], Vec::as_slice));
        Some(upgraded.encode())
    })?;

    if let Some(counter) = store.get(PRODUCER_ID_COUNTER_KEY)? {
        swap_all(store, &[Swap::delete(counter.key, counter.version)])?;
    }
    let version = Format::VERSION.to_string();
    swap_all(store, &[Swap::put(MARKER_KEY, None, version.into())])
}

impl TopicV1 {
    /// The topic follows the cluster's defaults from now on, except where they would keep less.
    fn upgrade(self, defaults: &ClusterDefaults) -> Topic {
        let settings = TopicSettings::new(self.settings.own);
        let mut topic = Topic::new(self.tag, self.assignment, settings);
        let replicas = topic.replica_count();
        for (name, value) in &self.settings.inherited {
            (topic.settings).keep_at_least((name, value), defaults, replicas);
        }
        topic
    }
}

/// `upgrade` gives `None` for a value that is not of version 1.
fn rewrite(
    store: &dyn MetadataStore,
    prefix: &str,
    upgrade: impl Fn(&Entry) -> Option<Result<Bytes, StoreError>>,
) -> Result<(), StoreError> {
    let mut swaps = Vec::new();
    for entry in store.list(prefix)?.entries {
        if let Some(value) = upgrade(&entry) {
            swaps.push(Swap::put(entry.key, Some(entry.version), value?));
        }
    }
    swap_all(store, &swaps)
}

/// Nobody writes version 1, so a conflict means that another node has taken the step.
fn swap_all(store: &dyn MetadataStore, swaps: &[Swap]) -> Result<(), StoreError> {
    let mut outcomes = store.compare_and_swap(swaps).into_iter();
    outcomes.try_for_each(|outcome| outcome.map(drop))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use strandline_engine::Engine;
    use strandline_replicator::store::MemoryStore;

    use super::*;
    use crate::cluster::hooked_store::{Access, HookedStore};

    const V1: [(&str, &str); 5] = [
        ("kafka/next-producer-id", "2000"),
        ("kafka/nodes/1", ""),
        ("kafka/nodes/2", "west"),
        (
            "kafka/topics/long",
            r#"{"tag":1,"assignment":[[1]],"settings":{"own":{"segment.ms":"5"},"inherited":
            {"cleanup.policy":"compact","retention.ms":"-1","segment.ms":"9999999999"}}}"#,
        ),
        (
            "kafka/topics/short",
            r#"{"tag":2,"assignment":[[1]],"settings":{"own":{},"inherited":
            {"cleanup.policy":"delete","min.insync.replicas":"","retention.ms":"1"}}}"#,
        ),
    ];
    const V2: [(&str, &str); 5] = [
        ("kafka/format", "2"),
        (
            "kafka/nodes/1",
            r#"{"format":2,"rack":null,"defaults":null}"#,
        ),
        (
            "kafka/nodes/2",
            r#"{"format":2,"rack":"west","defaults":null}"#,
        ),
        (
            "kafka/topics/long",
            r#"{"format":2,"topic":{"tag":1,"assignment":[[1]],"settings":{"cleanup.policy":"compact",
            "retention.ms":"-1","segment.ms":"5"},"gains_replicas":false},"deleted":[]}"#,
        ),
        (
            "kafka/topics/short",
            r#"{"format":2,"topic":{"tag":2,"assignment":[[1]],"settings":{},"gains_replicas":false},
            "deleted":[]}"#,
        ),
    ];

    /// Takes so many `writes`, as from a node that is then killed.
    fn interrupted(store: &MemoryStore, writes: usize) -> impl MetadataStore {
        let made = AtomicUsize::new(0);
        HookedStore::new(store, move |access| {
            match access == Access::Write && made.fetch_add(1, Ordering::Relaxed) >= writes {
                true => Err(StoreError::Unavailable("killed".into())),
                false => Ok(()),
            }
        })
    }

    #[test]
    fn an_upgrade_that_is_killed_at_any_step_ends_the_same_and_shortens_no_retention() {
        let dir = tempfile::tempdir().unwrap();
        let engine = Engine::builder(dir.path()).journal_bytes(1 << 20);
        let replicator = Replicator::builder(NodeId::new(1), &engine.open().unwrap().0);
        let replicator = replicator.store(MemoryStore::new()).start().unwrap();
        let (settings, all_writes) = (Settings::default(), V1.len() + 1);
        for writes in 0..=all_writes {
            let store = MemoryStore::new();
            swap_all(
                &store,
                &V1.map(|(key, value)| Swap::put(key, None, value.into())),
            )
            .unwrap();
            let first = upgrade(&replicator, &settings, &interrupted(&store, writes));
            assert_eq!(first.is_ok(), writes == all_writes);
            upgrade(&replicator, &settings, &store).unwrap();

            let entries = store.list("").unwrap().entries;
            let found = entries
                .iter()
                .map(|it| (&*it.key, str::from_utf8(&it.value).unwrap().to_owned()));
            let expected = V2.map(|(key, value)| (key, value.split_whitespace().collect()));
            assert_eq!(Vec::from_iter(found), expected);
        }
    }
}
