//! Follows one replica, reading only what has changed, and checks what concerns it alone.

use std::collections::BTreeMap;

use strandline_engine::{Bounds, DiskId, Epoch, Log, Offset, StoredBatch};
use strandline_replicator::sim::Inspection;
use strandline_replicator::sim::protocol::Incarnation;
use strandline_replicator::store::Version;
use strandline_replicator::{NodeId, Standing};

use super::catalogue::Catalogue;
use super::stretch::Stretch;
use super::writes::{WriteId, Writes};
use crate::campaign::require;
use crate::cluster::Checked;
use crate::cluster::stage::Stage;

/// One look into a running node.
pub struct Sight {
    pub log: Log,
    pub replica: Option<Inspection>,
    pub incarnation: Incarnation,
    pub disk: DiskId,
    /// Its disk may have lost records without the engine knowing yet.
    pub is_decaying: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub bounds: Bounds,
    pub standing: Standing,
    pub leads: Option<Epoch>,
    /// It leads, and takes its log for the partition's history.
    pub is_confirmed: bool,
    /// The epoch whose leader it has matched.
    pub follows: Option<Epoch>,
    pub knows_start: bool,
    /// Whom it waits for, if it leads and may commit.
    pub waits_for: Option<Vec<NodeId>>,
    /// How many replicas there are in the record that it has.
    pub replicas: usize,
    pub version: Version,
    pub is_online: bool,
    pub is_damaged: bool,
    pub has_loss_note: bool,
    pub is_trusted: bool,
    pub is_decaying: bool,
}

impl State {
    pub fn of(sight: &Sight) -> Self {
        let (log, health) = (&sight.log, sight.log.health());
        let own = sight.replica.as_ref().and_then(|replica| {
            let record = replica.record.as_ref()?;
            (record.log_id == log.id()).then_some((replica, record))
        });
        let standing = own.map_or(Standing::NotReplica, |(replica, _)| replica.standing);
        let leading = own.filter(|(replica, _)| replica.leads.is_some());
        let is_online = health.offline.is_none();
        Self {
            bounds: log.bounds(),
            standing,
            leads: leading.and_then(|(replica, _)| Some(replica.leads?.0)),
            is_confirmed: leading.is_some_and(|(_, record)| record.is_confirmed()),
            follows: own.and_then(|(replica, record)| record.epoch.filter(|_| replica.is_matched)),
            knows_start: own.is_some_and(|(replica, _)| replica.knows_start),
            waits_for: (leading.filter(|(_, record)| record.can_commit()))
                .map(|(replica, _)| replica.maximal_isr.clone()),
            replicas: own.map_or(0, |(_, record)| record.replicas.len()),
            version: own.map(|(replica, _)| replica.version).unwrap_or_default(),
            is_online,
            is_damaged: health.damage.is_some(),
            has_loss_note: health.loss.is_some(),
            is_trusted: standing == Standing::Trusted && is_online && health.loss.is_none(),
            is_decaying: sight.is_decaying,
        }
    }

    pub fn describe(&self) -> String {
        let Bounds {
            start,
            last_stable,
            high_watermark,
            durable_end,
            end,
            ..
        } = self.bounds;
        let role = match (self.leads, self.follows) {
            (Some(epoch), _) if self.is_confirmed => format!(", leads {epoch}"),
            (Some(epoch), _) => format!(", leads {epoch} unconfirmed"),
            (_, Some(epoch)) => format!(", follows {epoch}"),
            _ if !self.is_online => ", offline".to_owned(),
            _ => String::new(),
        };
        let standing = self.standing;
        let marks = format!("durable {durable_end}, HW {high_watermark}, LSO {last_stable}");
        format!("{standing:?}{role}, {start}..{end}, {marks}")
    }
}

#[derive(Default)]
pub struct Copy {
    /// `None` while its node is down.
    pub state: Option<State>,
    /// What it holds. Where its log cannot be read, this ends early.
    pub held: Stretch,
    /// The latest epoch in which it has been confirmed as leader, or matched the leader.
    pub era: Option<Epoch>,
    /// The durable batches that it has truncated since it last matched a leader, by offset.
    pub dropped: BTreeMap<u64, WriteId>,
    credited_end: u64,
}

impl Copy {
    pub fn leads(&self) -> Option<Epoch> {
        self.state.as_ref()?.leads
    }

    pub fn is_online(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.is_online)
    }

    /// Checks the move to `state`. One that is `exempt` may hold an abandoned history.
    pub fn check_move(
        &self,
        node: usize,
        state: &State,
        exempt: bool,
        stage: &mut Stage,
    ) -> Checked {
        let now = state.bounds;
        require!(
            !state.is_online
                || now.start <= now.last_stable.min(now.durable_end)
                    && now.last_stable <= now.high_watermark
                    && now.high_watermark.max(now.durable_end) <= now.end,
            "bounds_disordered",
            "node {node} has {now:?}"
        );
        if let Some(before) = self.state.as_ref().filter(|_| !state.has_loss_note) {
            // Retention and truncation also get rid of damage.
            let is_whole = now.start == before.bounds.start && now.end >= before.bounds.end;
            let is_mended = before.is_damaged && !state.is_damaged && is_whole;
            stage.trace.case("damage_mended", is_mended.into());
            let is_reopened = !before.is_online && state.is_online;
            stage.trace.case("log_reopened", is_reopened.into());
        }
        let Some(before) = (self.state.as_ref()).filter(|was| was.is_trusted && state.is_trusted)
        else {
            return Ok(());
        };
        let was = before.bounds;
        // A log without a committed record may start over at the base of a half-deleted batch.
        let holds_committed = was.high_watermark > was.start;
        require!(
            exempt || !holds_committed || now.high_watermark >= was.high_watermark,
            "high_watermark_fell",
            "node {node} went from {was:?} to {now:?}"
        );
        require!(
            now.end >= was.end || before.leads.is_none(),
            "leader_truncated",
            "node {node} went from {was:?} to {now:?}"
        );
        if now.start < was.start || now.start > was.end {
            stage.case("log_reset");
            let is_fresh = was.end == Offset::ZERO;
            stage.trace.case("headless_log_copied", is_fresh.into());
        } else if now.end < was.end {
            stage.case("log_truncated");
        }
        Ok(())
    }

    /// Notes the durable batches from `start` on that the move to `state` drops.
    pub fn note_dropped(&mut self, state: &State, start: u64, catalogue: &mut Catalogue) {
        let Some(before) = (self.state.as_ref()).filter(|was| was.is_trusted && state.is_trusted)
        else {
            return self.dropped.clear();
        };
        let mut offset = state.bounds.end.get().max(start);
        while offset < before.bounds.durable_end.get()
            && let Some(epoch) = self.held.at(offset)
            && let Some(placed) = catalogue.holding(epoch, offset)
        {
            self.dropped.insert(offset, placed.write);
            offset = placed.end;
        }
    }

    /// Takes the log's word for what it holds. Reading would find its rot, which is for the node
    /// and its clients to do.
    fn infer(&mut self, log: &Log, catalogue: &mut Catalogue) {
        let (epochs, end) = (log.epochs(), log.bounds().end.get());
        while let next = self.held.end()
            && next < end
            && let Some(epoch) = epochs.at(Offset::new(next))
            && let Some(placed) = catalogue.holding(epoch, next)
        {
            self.held.extend_to(placed.end, epoch);
        }
    }

    /// Reads what is new in the log, or all of it if it has just been opened or salvaged.
    /// Returns the batches that lack records.
    pub fn catch_up(
        &mut self,
        node: usize,
        sight: &Sight,
        catalogue: &mut Catalogue,
        writes: &mut Writes,
    ) -> Checked<Vec<StoredBatch>> {
        let mut thinned = Vec::new();
        let (log, bounds) = (&sight.log, sight.log.bounds());
        let (start, end) = (bounds.start.get(), bounds.end.get());
        if !self.is_online() {
            (self.held, self.credited_end) = (Stretch::empty(start), start);
            if sight.is_decaying {
                self.infer(log, catalogue);
            }
        }
        self.held.keep(start, end);

        while self.held.end() < end
            && let Ok(records) = log.read_to_end(Offset::new(self.held.end()), 1 << 20)
        {
            let (from, epochs) = (self.held.end(), log.epochs());
            for batch in records.batches().flatten() {
                let (header, next) = (batch.header(), self.held.end());
                let base = header.base_offset().get();
                require!(
                    base.max(start) == next || header.is_filler() && base < next,
                    "log_has_gap",
                    "node {node} has {header:?} where offset {next} belongs"
                );
                let epoch = catalogue.see(node, &batch, self.held.last(), writes)?;
                require!(
                    epochs.at(Offset::new(next)) == Some(epoch),
                    "epoch_cache_wrong",
                    "node {node} has epoch {epoch} at offset {next}, but caches {epochs:?}"
                );
                self.held.extend_to(header.end_offset().get(), epoch);
                if header.record_count() < header.offset_count() {
                    thinned.push(batch);
                }
            }
            require!(
                self.held.end() > from,
                "log_has_gap",
                "node {node} has nothing at offset {from}, below its end"
            );
        }
        require!(
            self.held.end() < end || log.last_epoch() == self.held.last(),
            "epoch_cache_wrong",
            "node {node} ends in epoch {:?}, but says {:?}",
            self.held.last(),
            log.last_epoch()
        );
        Ok(thinned)
    }

    /// Notes which batches the node has had durably.
    pub fn credit(&mut self, node: usize, durable_end: Offset, catalogue: &mut Catalogue) {
        self.credited_end = self.credited_end.clamp(self.held.start(), self.held.end());
        while self.credited_end < durable_end.get()
            && let Some(epoch) = self.held.at(self.credited_end)
            && let Some(placed) = catalogue.holding(epoch, self.credited_end)
        {
            placed.durable_on |= 1 << node;
            self.credited_end = placed.end;
        }
    }
}
