//! Decides what becomes of a name that is on several disks.
//!
//! That happens when a log was created again while its disk was out, and the disk has come back.
//! Either copy may hold records that the other lacks, so neither is removed for being the shorter.

use std::path::Path;
use std::sync::Arc;

use super::shared::Shared;
use super::volumes::lacks_disk;
use crate::error::Error;
use crate::ids::{Offset, PartitionName};
use crate::jobs::{self, Appends, IfMoved};
use crate::report::{Finding, Report};
use crate::volume::Partition;

/// `was_on_disk` says whether a root held a log's directory before it was recovered.
pub(super) fn settle(
    shared: &Shared,
    was_on_disk: impl Fn(&Path, &PartitionName) -> bool,
    report: &mut Report,
) {
    for mut copies in shared.volumes().copies() {
        let count = copies.len();
        copies.retain(|log| !lacks_disk(log));
        match copies.first() {
            None => continue,
            Some(log) if copies.len() < count => shared.volumes().serve(log),
            Some(_) => {}
        }
        // Removing a directory is how the operator chooses.
        let was_removed = |log: &Partition| !was_on_disk(log.volume().root(), log.name());
        remove_all_but_one(shared, &mut copies, was_removed, report);
        // A replica that is empty can still be the right one, as only its replicator knows.
        let is_unused = |log: &Partition| {
            let state = log.state();
            let is_empty = state.bounds().end == Offset::ZERO && state.check_online().is_ok();
            is_empty && !log.is_replicated()
        };
        remove_all_but_one(shared, &mut copies, is_unused, report);
        if copies.len() == 1 {
            continue;
        }

        let reach = |log: &&Arc<Partition>| {
            let state = log.state();
            let offsets = &state.meta().offsets;
            (
                offsets.last_epoch.or(offsets.last_deleted_epoch),
                offsets.end,
            )
        };
        (copies.iter().max_by_key(reach).iter()).for_each(|log| shared.volumes().serve(log));
        let name = copies[0].name().clone();
        let dirs: Vec<_> = copies.iter().map(|it| it.dir().path().to_owned()).collect();
        if copies.iter().all(|log| log.is_replicated()) {
            report.push(Finding::Duplicate { name, dirs });
            continue;
        }
        let reason = Error::Duplicate { dirs };
        for log in &copies {
            log.update(|state| state.go_offline(reason.clone()));
        }
        report.push(Finding::Offline { name, reason });
    }
}

fn remove_all_but_one(
    shared: &Shared,
    copies: &mut Vec<Arc<Partition>>,
    is_spent: impl Fn(&Partition) -> bool,
    report: &mut Report,
) {
    while copies.len() > 1
        && let Some(index) = copies.iter().position(|log| is_spent(log))
    {
        let log = copies.remove(index);
        // In case it stays.
        shared.volumes().serve(&copies[0]);
        let deleted = shared
            .jobs()
            .run(&log, Appends::Wait, IfMoved::Fail, jobs::delete);
        if log.volume().executors().block_on(deleted).is_ok() {
            let path = log.dir().path().to_owned();
            report.push(Finding::DuplicateRemoved { path });
        }
    }
}
