//! Makes the partitions match the topics.
//!
//! Every change to a topic is one compare-and-swap of its entry, so none is ever half made. The
//! running broker with the lowest id then carries it out, and its successor finishes what it left.
//! Two that both take themselves for the controller do no harm, as the store alone says what to do.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use strandline_engine::PartitionName;
use strandline_replicator::store::{StoreError, Swap};
use strandline_replicator::{Cause, Error, NodeId, Partition, Replicator, Ticket};

use super::catalog::Catalog;
use super::editor::{Edit, Editor};
use super::is_internal;
use super::layout::DEFAULT_REPLICAS;
use super::steps::{Step, find, steps};
use super::topic::{TopicEntry, is_of_a_topic, key};
use super::work_queue::{TopicCounts, Work, note};
use crate::cluster::{Duty, Store, enrol, forget, read_defaults, running_nodes};
use crate::settings::{ClusterDefaults, Settings};

/// How long it waits for a step.
const STEP_TIMEOUT: Duration = Duration::from_millis(500);
/// How soon it looks again at a topic for which it has taken a step.
const FOLLOW_UP: Duration = Duration::from_millis(50);
/// How often a topic is tried again that could not be brought in line.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// How many names of deleted topics the store keeps.
const TOMBSTONES_MAX: usize = 10_000;

/// Runs on every node, and acts on one.
pub struct Controller {
    replicator: Replicator,
    store: Store,
    settings: Arc<Settings>,
    catalog: Arc<Catalog>,
    editor: Editor,
}

/// What the controller remembers from one round to the next.
#[derive(Default)]
struct Progress {
    unfinished: TopicCounts,
    failed: TopicCounts,
    /// When to try again whatever has failed.
    retry_at: Option<Instant>,
    /// Whether this node was the controller. One that becomes it compares everything once.
    is_controller: bool,
    running_count: usize,
    /// This node's, as last seen.
    duty: Duty,
    disagreements: Vec<String>,
}

enum Begun {
    Creation(Ticket<Partition>),
    Edit(Ticket<()>),
}

impl Progress {
    fn retry_later(&mut self) {
        self.retry_at.get_or_insert(Instant::now() + RETRY_INTERVAL);
    }
}

impl Controller {
    pub fn new(
        replicator: Replicator,
        store: Store,
        settings: Arc<Settings>,
        catalog: Arc<Catalog>,
    ) -> Self {
        Self {
            editor: Editor::new(replicator.clone(), settings.clone(), catalog.clone()),
            replicator,
            store,
            settings,
            catalog,
        }
    }

    /// Runs until its work queue is closed. It sleeps while nothing changes and nothing has failed.
    pub fn run(&self) {
        let mut progress = Progress::default();
        loop {
            let follow_up = (!progress.unfinished.is_empty()).then(|| Instant::now() + FOLLOW_UP);
            match self.catalog.work().take(follow_up.or(progress.retry_at)) {
                work if work.is_closed => return,
                work => self.round(work, &mut progress),
            }
        }
    }

    fn round(&self, work: Work, progress: &mut Progress) {
        let (unfinished, me) = (mem::take(&mut progress.unfinished), self.replicator.id());
        let is_retry = progress
            .retry_at
            .take_if(|at| *at <= Instant::now())
            .is_some();
        let duties = self.catalog.duties();
        match duties.get(&me) {
            Some(&duty) => progress.duty = duty,
            // A decommissioned node can be forgotten before it has quite stopped. It keeps its
            // duty, so that it is forgotten again.
            None if !self.enrol_again(progress.duty) => progress.retry_later(),
            None => {}
        }
        if work.needs_sweep {
            self.warn_of_disagreements(&mut progress.disagreements);
            if let Ok(dynamic) = self.catalog.dynamic() {
                self.replicator.throttle_reassignments(dynamic.throttle(me));
            }
        }
        let mut running =
            Vec::from_iter(running_nodes(&self.replicator, None).iter().map(|it| it.id));
        let is_controller = running.first() == Some(&me);
        let is_new = !mem::replace(&mut progress.is_controller, is_controller);
        if !is_controller {
            return progress.failed.clear();
        }
        if !self.forget_drained(&duties, &running) {
            progress.retry_later();
        }
        running.retain(|id| duties.get(id).is_none_or(|&duty| duty == Duty::Active));
        let has_grown = running.len() > mem::replace(&mut progress.running_count, running.len());

        let mut due_topics = work.topics;
        (work.partitions.iter()).for_each(|name| self.note_change(&mut due_topics, name));
        let has_old_tombstones = !self.catalog.old_tombstones(TOMBSTONES_MAX).is_empty();
        if is_retry {
            for (name, count) in mem::take(&mut progress.failed) {
                note(&mut due_topics, &name, count);
            }
        }
        let is_sweep = work.needs_sweep || has_grown || is_new || (is_retry && has_old_tombstones);
        if is_sweep {
            self.note_everything(&mut due_topics);
            self.forget_old_deletions(&due_topics);
        }
        for (name, &count) in &due_topics {
            if !self.add_replicas(name, running.len()) {
                note(&mut progress.failed, name, count);
            }
        }
        for (name, count) in &unfinished {
            note(&mut due_topics, name, *count);
        }
        match self.catalog.defaults() {
            Ok(defaults) => {
                progress.unfinished = self.carry_out(due_topics, &defaults, &mut progress.failed);
            }
            // The change that mends them asks for a sweep.
            Err(error) if is_sweep || is_retry => tracing::error!(
                "no topic changes while the defaults are unknown: {error}; put that value \
                 back, restart the node that it is of, or remove the key"
            ),
            Err(_) => {}
        }
        if has_old_tombstones || !progress.failed.is_empty() {
            progress.retry_later();
        }
    }

    /// Without its key, this node's defaults would stop counting on the other nodes.
    fn enrol_again(&self, duty: Duty) -> bool {
        let enrolled = enrol(
            &self.replicator,
            &self.settings,
            self.store.blocking(),
            duty,
        );
        (enrolled
            .inspect_err(|error| tracing::debug!(%error, "cannot publish this node's defaults")))
        .is_ok()
    }

    /// Forgets the decommissioned nodes that have stopped. Returns false if that must be tried again.
    fn forget_drained(&self, duties: &BTreeMap<NodeId, Duty>, running: &[NodeId]) -> bool {
        let gone = duties
            .iter()
            .filter(|&(id, &duty)| duty == Duty::Drained && !running.contains(id));
        let outcomes = gone.map(|(&node, _)| forget(&self.replicator, self.store.blocking(), node));
        outcomes
            .filter_map(Result::err)
            .inspect(|error| tracing::warn!("{error}"))
            .count()
            == 0
    }

    fn warn_of_disagreements(&self, known: &mut Vec<String>) {
        let current = (self.catalog.defaults()).map_or(Vec::new(), |it| it.disagreements());
        for new in current.iter().filter(|it| !known.contains(it)) {
            tracing::warn!(
                node = %self.replicator.id(),
                "the nodes' defaults differ: {new}; a node that is down counts until its key \
                 kafka/nodes/ID is removed"
            );
        }
        *known = current;
    }

    /// Widens a topic whose replication factor nobody chose, and that was made on too few nodes.
    /// Returns false if that must be tried again.
    fn add_replicas(&self, name: &str, running: usize) -> bool {
        let Some(topic) = self.catalog.get(name) else {
            return true;
        };
        let default = match is_internal(name) {
            _ if !topic.gains_replicas => return true,
            true => self.settings.offsets_replication_factor,
            false => self.settings.default_replication_factor,
        };
        let replicas = running.min(default.unwrap_or(DEFAULT_REPLICAS));
        if topic.assignment.iter().any(|nodes| nodes.len() < replicas) {
            let edit = Edit::Widen(topic.id(), replicas);
            if let Err(error) = self.editor.apply(self.store.blocking(), name, &edit, false) {
                tracing::warn!(topic = name, %error, "cannot add replicas");
                return false;
            }
        }
        true
    }

    /// Any change to what a topic decides may be a late step of a former controller.
    fn note_change(&self, due_topics: &mut TopicCounts, name: &PartitionName) {
        match (
            self.replicator.partition(name),
            self.catalog.get(name.topic()),
        ) {
            (Ok(partition), _) => note_partition(due_topics, &partition),
            (Err(_), Some(topic)) => note(due_topics, name.topic(), topic.partition_count()),
            (Err(_), None) => {}
        }
    }

    fn note_everything(&self, due_topics: &mut TopicCounts) {
        for (name, topic) in self.catalog.all() {
            note(due_topics, &name, topic.partition_count());
        }
        for partition in self.replicator.partitions() {
            note_partition(due_topics, &partition);
        }
    }

    /// `everything` has each name that still has partitions. What fails is tried again later.
    fn forget_old_deletions(&self, everything: &TopicCounts) {
        let old = self.catalog.old_tombstones(TOMBSTONES_MAX).into_iter();
        let finished = old.filter(|(_, name)| !everything.contains_key(name));
        let swaps =
            Vec::from_iter(finished.map(|(version, name)| Swap::delete(key(&name), version)));
        if !swaps.is_empty() {
            self.store.blocking().compare_and_swap(&swaps);
        }
    }

    /// Takes one step for each partition that needs it, and returns the topics to look at again
    /// soon. Those that cannot be helped now are added to `failed`.
    fn carry_out(
        &self,
        mut due_topics: TopicCounts,
        defaults: &ClusterDefaults,
        failed: &mut TopicCounts,
    ) -> TopicCounts {
        let (store, mut begun, mut fresh_defaults) = (self.store.blocking(), Vec::new(), None);
        due_topics.retain(|name, &mut count| {
            let found = find(&self.replicator, name, 0..count);
            // No event says that such a state has been put right.
            let is_unreadable = |name| {
                let error = self.replicator.partition(name).err();
                error.is_some_and(|it| matches!(it.cause(), Cause::Halted(_)))
            };
            if (found.iter()).any(|(name, partition)| partition.is_none() && is_unreadable(name)) {
                note(failed, name, count);
            }
            let Ok(known) = self.catalog.entry(name) else {
                note(failed, name, count);
                return false;
            };
            if steps(&found, &known, defaults).next().is_none() {
                return false;
            }
            // The catalog may lag, and a step from an old entry could bring back a short retention.
            let read = || read_defaults(self.replicator.id(), &self.settings, store);
            let fresh = (fresh_defaults.get_or_insert_with(read).clone())
                .and_then(|defaults| Ok((TopicEntry::read(store, name)?.0, defaults)));
            let (entry, defaults) = match fresh {
                Ok(fresh) => fresh,
                Err(error @ StoreError::Refused(_)) => {
                    tracing::warn!(topic = name, %error, "leaving a topic's partitions as they are");
                    note(failed, name, count);
                    return false;
                }
                Err(error) => {
                    tracing::debug!(topic = name, %error, "cannot read a topic");
                    return true;
                }
            };
            let (before, mut obstacle) = (begun.len(), None);
            for step in steps(&found, &entry, &defaults) {
                match self.begin(step) {
                    Ok(step) => begun.push((name.clone(), step)),
                    Err(why) => obstacle = obstacle.or(Some(why)),
                }
            }
            if let Some((partition, why)) = obstacle {
                tracing::error!(%partition, "cannot bring a partition in line: {why}");
                note(failed, name, count);
            }
            begun.len() > before
        });
        for (name, step) in begun {
            let outcome = match step {
                Begun::Creation(ticket) => ticket.timeout(STEP_TIMEOUT).blocking().map(drop),
                Begun::Edit(ticket) => ticket.timeout(STEP_TIMEOUT).blocking(),
            };
            if let Err(error) = outcome
                && !is_passing(&error)
                && let Some(count) = due_topics.remove(&name)
            {
                note(failed, &name, count);
                tracing::warn!(topic = name, %error, "cannot bring a partition in line");
            }
        }
        due_topics
    }

    fn begin(&self, step: Step) -> Result<Begun, (PartitionName, String)> {
        Ok(match step {
            Step::Create(spec) => Begun::Creation(self.replicator.create_partition(spec)),
            Step::Delete(partition) => {
                let (name, log) = (partition.name(), partition.log_id());
                tracing::info!(partition = %name, %log, "deleting, as its topic was deleted");
                Begun::Edit(partition.delete())
            }
            Step::Reconfigure(partition, to) => {
                tracing::info!(partition = %partition.name(), ?to, "reconfiguring");
                Begun::Edit(partition.reconfigure(to))
            }
            Step::SetMinIsr(partition, to) => {
                tracing::info!(partition = %partition.name(), to, "setting min ISR");
                Begun::Edit(partition.set_min_isr(to))
            }
            Step::SetUncleanElections(partition, allowed) => {
                tracing::info!(partition = %partition.name(), allowed, "setting unclean elections");
                Begun::Edit(partition.set_unclean_elections(allowed))
            }
            Step::Reassign(partition, to) => {
                tracing::info!(partition = %partition.name(), ?to, "adding replicas");
                Begun::Edit(partition.begin_reassignment(to))
            }
            Step::Obstructed(partition, why) => return Err((partition, why)),
        })
    }
}

fn note_partition(due_topics: &mut TopicCounts, partition: &Partition) {
    if is_of_a_topic(partition.log_id()) {
        let name = partition.name();
        note(due_topics, name.topic(), name.index() as usize + 1);
    }
}

fn is_passing(error: &Error) -> bool {
    match error.cause() {
        Cause::PartitionExists(_) => true,
        // A client would try another replica. We would meet the same log again.
        Cause::Halted(_) => false,
        _ => error.is_retriable(),
    }
}

#[cfg(test)]
mod tests {
    use strandline_engine::Engine;
    use strandline_replicator::store::{MemoryStore, MetadataStore};
    use tempfile::TempDir;

    use super::*;
    use crate::settings::TopicSettings;
    use crate::topics::Topic;

    const HERE: NodeId = NodeId::new(1);

    fn controller(
        entries: impl IntoIterator<Item = (String, TopicEntry)>,
    ) -> (Controller, TempDir) {
        let (dir, store) = (tempfile::tempdir().unwrap(), MemoryStore::new());
        let engine = Engine::builder(dir.path()).journal_bytes(1 << 20);
        let replicator = Replicator::builder(HERE, &engine.open().unwrap().0).store(store.clone());
        let replicator = replicator
            .front_end("PLAINTEXT://127.0.0.1:9092")
            .start()
            .unwrap();
        for (name, entry) in entries {
            store.compare_and_swap(&[Swap::put(key(&name), None, entry.encode().unwrap())]);
        }
        let catalog = Arc::new(Catalog::new(HERE, Default::default()));
        catalog.load(&store).unwrap();
        let store = Store::new(Arc::new(store));
        (
            Controller::new(replicator, store, Arc::default(), catalog),
            dir,
        )
    }

    fn entry() -> TopicEntry {
        TopicEntry::of(Topic::new(7, vec![vec![HERE]], TopicSettings::default()))
    }

    #[test]
    fn the_late_steps_of_a_former_controller_are_undone_without_a_sweep() {
        let (controller, _dir) = controller([("t".into(), entry())]);
        let (name, mut progress) = (PartitionName::new("t", 0).unwrap(), Progress::default());
        let mut settle = || {
            let changed = || Work {
                partitions: [name.clone()].into(),
                ..Work::default()
            };
            controller.round(changed(), &mut progress);
            while !progress.unfinished.is_empty() {
                controller.round(Work::default(), &mut progress);
            }
            controller.replicator.partition(&name).unwrap()
        };
        settle().set_unclean_elections(true).blocking().unwrap();
        let partition = settle();
        assert!(!partition.status().unwrap().unclean_elections);

        partition.delete().blocking().unwrap();
        assert_ne!(settle().log_id(), partition.log_id());
    }

    #[test]
    fn a_drained_node_that_is_forgotten_does_not_come_back_as_active() {
        let (controller, _dir) = controller([]);
        let (store, mut progress) = (controller.store.blocking(), Progress::default());
        let mut round = || {
            controller.catalog.load(store).unwrap();
            controller.round(Work::default(), &mut progress);
        };
        round();
        crate::cluster::set_duty(store, HERE, Duty::Drained).unwrap();
        round();
        let enrolment = store.get("kafka/nodes/1").unwrap().unwrap();
        store.compare_and_swap(&[Swap::delete(enrolment.key, enrolment.version)]);
        round();
        round();
        assert_eq!(controller.catalog.duties(), [(HERE, Duty::Drained)].into());
    }

    #[test]
    fn only_the_oldest_finished_deletions_are_forgotten() {
        let mut tombstone = entry();
        tombstone.delete(&[]);
        let deleted = (0..TOMBSTONES_MAX + 2).map(|n| (n.to_string(), tombstone.clone()));
        let (controller, _dir) = controller([("t".into(), entry())].into_iter().chain(deleted));
        controller.forget_old_deletions(&TopicCounts::from([("0".to_owned(), 1)]));
        let is_kept = |name| {
            controller
                .store
                .blocking()
                .get(&key(name))
                .unwrap()
                .is_some()
        };
        assert_eq!(["t", "0", "1", "2"].map(is_kept), [true, true, false, true]);
    }
}
