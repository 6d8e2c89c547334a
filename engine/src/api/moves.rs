//! Ends the [moves](crate::jobs::relocate) that a crash or a disk's failure has cut short.
//!
//! | The source | The target's copy |
//! | --- | --- |
//! | Has committed the move | Is the log |
//! | Is out | Stays offline |
//! | Has not committed it, and the log is sound | Is removed |
//! | Is gone for good, or the log is not sound | Is kept as another copy, with a loss note |

use std::sync::Arc;

use super::shared::Shared;
use super::volumes::Volumes;
use crate::ids::{DiskId, Offset};
use crate::jobs;
use crate::log::meta::Loss;
use crate::report::{Finding, Report};
use crate::volume::manifest::{Change, Move};
use crate::volume::{Partition, Volume};

pub(super) fn settle(shared: &Shared, report: &mut Report) {
    let volumes = shared.volumes();
    for target in volumes.all() {
        for step in moves(target).filter(|it| it.target == target.id()) {
            match target.logs().into_iter().find(|log| log.id() == step.log) {
                Some(log) => settle_arrival(shared, &log, step, report),
                None => record(target, vec![Change::RemoveMove(step)]),
            }
        }
    }
    for source in volumes.sound() {
        for step in moves(source).filter(|it| it.source == source.id()) {
            if sound(volumes, step.target).is_some_and(|it| !has(it, step) && !it.has_failed()) {
                record(source, vec![Change::RemoveMove(step)]);
            }
        }
    }
}

fn settle_arrival(shared: &Shared, log: &Arc<Partition>, step: Move, report: &mut Report) {
    let (volumes, target) = (shared.volumes(), log.volume());
    let source = sound(volumes, step.source);
    let is_any_out = volumes.statuses().iter().any(|it| it.failure.is_some());
    if source.is_some_and(|source| has(source, step)) {
        record(target, vec![Change::RemoveMove(step)]);
    } else if source.is_some() && has_sound_original(volumes, log) {
        let deletion = jobs::delete(Arc::clone(log));
        let deleted = shared.jobs().run_named(target, log.name(), deletion);
        if target.executors().block_on(deleted).is_ok() {
            let path = log.dir().path().to_owned();
            report.push(Finding::DuplicateRemoved { path });
        }
        if target.log(log.name()).is_none() {
            return record(target, vec![Change::RemoveMove(step)]);
        }
    } else if source.is_some() || !is_any_out {
        // The original may have been written since, so this must not pass for it.
        let disk_id = shared.new_disk_id();
        log.update(|state| {
            state.edit_meta().disk_id = Some(disk_id);
            state.edit_meta().note_loss(Loss::Worse);
        });
        let update = Change::Update(Arc::clone(log));
        record(target, vec![update, Change::RemoveMove(step)]);
    }
    jobs::suspend_if_arriving(log);
    if has(target, step)
        && let Err(reason) = log.state().check_online()
    {
        let name = log.name().clone();
        report.push(Finding::Offline { name, reason });
    }
}

/// The original may have been moved again since.
fn has_sound_original(volumes: &Volumes, copy: &Partition) -> bool {
    let disk_id = copy.state().meta().disk_id;
    let end = copy.state().meta().end();
    let mut logs = volumes.sound().filter_map(|it| it.log(copy.name()));
    logs.any(|log| {
        let is_arriving = log.volume().manifest().meta().is_arriving(log.id());
        let state = log.state();
        let own = state.meta().disk_id.or(Some(log.volume().id()));
        // A loss note may be old, and in page-cache mode every crash leaves one.
        let offsets = &state.meta().offsets;
        let last = Offset::new(end.offset.get().saturating_sub(1));
        let is_same_epoch =
            end.epoch.is_none() || last < offsets.start || offsets.epochs.at(last) == end.epoch;
        let has_all = offsets.end >= end.offset && is_same_epoch;
        let is_whole = state.is_sound() && (state.meta().loss.is_none() || has_all);
        !is_arriving && (log.id(), own) == (copy.id(), disk_id) && is_whole
    })
}

fn sound(volumes: &Volumes, id: DiskId) -> Option<&Arc<Volume>> {
    volumes.sound().find(|volume| volume.id() == id)
}

fn moves(volume: &Volume) -> impl Iterator<Item = Move> + use<> {
    volume.manifest().meta().moves.clone().into_iter()
}

fn has(volume: &Volume, step: Move) -> bool {
    volume.manifest().meta().moves.contains(&step)
}

/// A failure stops the volume, and the next opening tries again.
fn record(volume: &Arc<Volume>, changes: Vec<Change>) {
    let _ = volume.executors().block_on(volume.record(changes));
}
