//! Makes the partitions match the topics.
//!
//! Every change to a topic is one compare-and-swap of its entry, so none is ever half made. The
//! running broker with the lowest id then carries it out, and its successor finishes what it left.
//! Two that both take themselves for the controller do no harm, as the store alone says what to do.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use strandline_engine::PartitionName;
use strandline_replicator::store::{StoreError, Swap};
use strandline_replicator::{Cause, Error, Event, Events, Partition, Replicator, Ticket};

use super::catalog::{Agenda, Catalog, note};
use super::editor::{Edit, Editor};
use super::is_internal;
use super::layout::DEFAULT_REPLICAS;
use super::steps::{Step, find, steps};
use super::topic::{TopicEntry, is_of_a_topic, key};
use crate::cluster::{Store, enrol, read_defaults, running_nodes};
use crate::settings::{ClusterDefaults, Settings};

/// How soon a new controller starts, and how long it waits for a step.
const TICK: Duration = Duration::from_millis(500);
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
    unfinished: Agenda,
    failed: Agenda,
    retried_at: Option<Instant>,
    /// While this node is the controller. It compares everything once, when it subscribes.
    events: Option<Events>,
    running_count: usize,
    disagreements: Vec<String>,
}

enum Begun {
    Creation(Ticket<Partition>),
    Edit(Ticket<()>),
    Reassignment(Ticket<()>),
    Wait,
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

    /// Runs until the controller is dropped.
    pub fn run(this: &Weak<Self>) {
        let mut progress = Progress::default();
        while let Some(controller) = this.upgrade() {
            controller.round(&mut progress);
        }
    }

    fn round(&self, progress: &mut Progress) {
        let unfinished = std::mem::take(&mut progress.unfinished);
        let timeout = if unfinished.is_empty() {
            TICK
        } else {
            TICK / 10
        };
        let changes = self.catalog.take_changes(timeout);
        self.stay_enrolled();
        if changes.needs_sweep {
            self.warn_of_disagreements(&mut progress.disagreements);
        }
        let running = running_nodes(&self.replicator);
        let has_grown =
            running.len() > std::mem::replace(&mut progress.running_count, running.len());
        if running.first().map(|node| node.id) != Some(self.replicator.id()) {
            (progress.events, progress.failed) = Default::default();
            return;
        }

        let mut agenda = changes.topics;
        let mut is_sweep = changes.needs_sweep || has_grown || progress.events.is_none();
        let events = (progress.events).get_or_insert_with(|| self.replicator.events());
        while let Some(event) = events.try_recv() {
            is_sweep |= event == Event::Missed;
            self.note_event(&mut agenda, &event);
        }
        let is_retry = (progress.retried_at).is_none_or(|at| at.elapsed() >= RETRY_INTERVAL);
        if is_retry {
            progress.retried_at = Some(Instant::now());
            for (name, count) in std::mem::take(&mut progress.failed) {
                note(&mut agenda, &name, count);
            }
            is_sweep |= !self.catalog.old_tombstones(TOMBSTONES_MAX).is_empty();
        }
        if is_sweep {
            self.note_everything(&mut agenda);
            self.forget_old_deletions(&agenda);
        }
        for (name, &count) in &agenda {
            if !self.add_replicas(name, running.len()) {
                note(&mut progress.failed, name, count);
            }
        }
        for (name, count) in &unfinished {
            note(&mut agenda, name, *count);
        }
        match self.catalog.defaults() {
            Ok(defaults) => {
                progress.unfinished = self.carry_out(agenda, &defaults, &mut progress.failed);
            }
            // The change that mends them asks for a sweep.
            Err(error) if is_sweep || is_retry => tracing::error!(
                "no topic changes while a node's defaults are unknown: {error}; restart that \
                 node, or remove its key"
            ),
            Err(_) => {}
        }
    }

    /// Without its key, this node's defaults would stop counting on the other nodes.
    fn stay_enrolled(&self) {
        if !self.catalog.is_enrolled(self.replicator.id())
            && let Err(error) = enrol(&self.replicator, &self.settings, self.store.blocking())
        {
            tracing::debug!(%error, "cannot publish this node's defaults");
        }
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
            true if self.settings.offsets_replication_factor.is_none() => None,
            false if topic.gains_replicas => self.settings.default_replication_factor,
            _ => return true,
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
    fn note_event(&self, agenda: &mut Agenda, event: &Event) {
        match event {
            Event::Settings { partition } => {
                if let Ok(partition) = self.replicator.partition(partition) {
                    note_partition(agenda, &partition);
                }
            }
            Event::Deleted { partition } => {
                if let Some(topic) = self.catalog.get(partition.topic()) {
                    note(agenda, partition.topic(), topic.partition_count());
                }
            }
            _ => {}
        }
    }

    fn note_everything(&self, agenda: &mut Agenda) {
        for (name, topic) in self.catalog.all() {
            note(agenda, &name, topic.partition_count());
        }
        for partition in self.replicator.partitions() {
            note_partition(agenda, &partition);
        }
    }

    /// `everything` has each name that still has partitions. What fails is tried again later.
    fn forget_old_deletions(&self, everything: &Agenda) {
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
        mut agenda: Agenda,
        defaults: &ClusterDefaults,
        failed: &mut Agenda,
    ) -> Agenda {
        let (store, mut begun, mut fresh_defaults) = (self.store.blocking(), Vec::new(), None);
        agenda.retain(|name, &mut count| {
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
            let mut due = steps(&found, &known, defaults).peekable();
            let is_unfinished = due.peek().is_some();
            if due.all(|step| matches!(step, Step::AwaitReassignment)) {
                return is_unfinished;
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
                Begun::Creation(ticket) => ticket.timeout(TICK).blocking().map(drop),
                Begun::Edit(ticket) => ticket.timeout(TICK).blocking(),
                // Long enough to hear a refusal. The copying goes on without us.
                Begun::Reassignment(ticket) => ticket.timeout(TICK / 50).blocking(),
                Begun::Wait => Ok(()),
            };
            if let Err(error) = outcome
                && !is_passing(&error)
                && let Some(count) = agenda.remove(&name)
            {
                note(failed, &name, count);
                tracing::warn!(topic = name, %error, "cannot bring a partition in line");
            }
        }
        agenda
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
                Begun::Reassignment(partition.reassign(to))
            }
            Step::AwaitReassignment => Begun::Wait,
            Step::Obstructed(partition, why) => return Err((partition, why)),
        })
    }
}

fn note_partition(agenda: &mut Agenda, partition: &Partition) {
    if is_of_a_topic(partition.log_id()) {
        let name = partition.name();
        note(agenda, name.topic(), name.index() as usize + 1);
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
    use strandline_replicator::NodeId;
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
        let replicator = replicator.front_end("127.0.0.1:9092").start().unwrap();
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
    fn a_topic_stays_on_the_agenda_until_its_reassignment_has_ended() {
        let (controller, _dir) = controller([("t".into(), entry())]);
        let defaults = controller.catalog.defaults().unwrap();
        let found = find(&controller.replicator, "t", 0..1);
        let Some(Step::Create(spec)) = steps(&found, &entry(), &defaults).next() else {
            panic!("its partition is yet to be made");
        };
        let partition = controller
            .replicator
            .create_partition(spec)
            .blocking()
            .unwrap();
        let agenda = Agenda::from([("t".to_owned(), 1)]);

        drop(partition.reassign([HERE, NodeId::new(2)]));
        let moving = partition.wait_until(|status| status.moving_to.is_some());
        moving.blocking().unwrap();
        let carry_out = || controller.carry_out(agenda.clone(), &defaults, &mut Agenda::new());
        assert_eq!(carry_out(), agenda);

        partition.reassign([HERE]).blocking().unwrap();
        assert_eq!(carry_out(), Agenda::new());
    }

    #[test]
    fn the_late_steps_of_a_former_controller_are_undone_without_a_sweep() {
        let (controller, _dir) = controller([("t".into(), entry())]);
        let (name, mut progress) = (PartitionName::new("t", 0).unwrap(), Progress::default());
        let mut settle = || {
            controller.round(&mut progress);
            while !progress.unfinished.is_empty() {
                controller.round(&mut progress);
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
    fn only_the_oldest_finished_deletions_are_forgotten() {
        let mut tombstone = entry();
        tombstone.delete(&[]);
        let deleted = (0..TOMBSTONES_MAX + 2).map(|n| (n.to_string(), tombstone.clone()));
        let (controller, _dir) = controller([("t".into(), entry())].into_iter().chain(deleted));
        controller.forget_old_deletions(&Agenda::from([("0".to_owned(), 1)]));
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
