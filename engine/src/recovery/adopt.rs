//! Opens a directory that has no manifest to go by: a new one, Kafka's, one that Kafka has used
//! since we did, or one of ours that lost its manifest.

use std::collections::BTreeMap;
use std::path::Path;

use super::aside::{note_aside_files, set_aside};
use super::indexes::store_indexes;
use super::plan::{Basis, RootPlan, is_ours, names, partitions};
use super::replay::Applied;
use super::root::{KEPT_INFIX, keep_copy};
use super::threads::Threads;
use super::trim::needs_trim;
use super::unsynced::Unsynced;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::fs::Disk;
use crate::ids::{DiskId, LogId};
use crate::kafka::{self, Adopter, Adoption};
use crate::log::meta::Quarantine;
use crate::log::segment::{Listing, log_path};
use crate::report::{Finding, Report};
use crate::volume::manifest::VolumeMeta;

/// Takes over every partition directory under `root`.
pub(super) fn adopt_logs(
    disk: &Disk,
    root: &Path,
    settings: &Settings,
    plan: &RootPlan,
    rng: &mut fastrand::Rng,
    report: &mut Report,
) -> Result<(VolumeMeta, Vec<Applied>)> {
    let (threads, basis) = (Threads::new(disk, settings), plan.basis());
    let (mut volume, mut earlier) = match basis {
        Basis::Outdated(image) => {
            let logs = image.logs.values().map(|log| (&log.name, log));
            (image.volume.clone(), logs.collect())
        }
        _ => (VolumeMeta::new(DiskId::new(rng.u128(..))), BTreeMap::new()),
    };
    // The directory of a deleted log may be Kafka's by now.
    volume.pending_deletes.clear();
    let partitions: Vec<_> = partitions(plan.entries())
        .map(|name| (name, LogId::new(rng.u128(..))))
        .collect();
    if partitions.len() > settings.max_logs {
        let limit = settings.max_logs;
        return Err(Error::TooManyLogs { limit });
    }
    let adopter = Adopter::new(disk, root, settings, report)?;
    let mut adoptions = threads.map(partitions, |(name, id)| {
        adopter.plan(&root.join(name.to_string()), id, &name)
    })?;
    for adoption in &mut adoptions {
        report.append(std::mem::take(&mut adoption.report));
        let meta = &mut adoption.meta;
        meta.generation = volume.next_generation();
        if let Some(earlier) = earlier.remove(&meta.name) {
            kafka::inherit(meta, earlier);
        }
        if let Basis::Lost = basis {
            (meta.quarantine, meta.is_truncating) = (Some(Quarantine::ManifestLost), false);
        }
    }
    for name in earlier.into_keys().cloned() {
        report.push(Finding::RemovedByKafka { name });
    }

    // Only now is it certain that nothing here has to be refused.
    plan.copies().secure(disk, root)?;
    if !matches!(basis, Basis::Outdated(_)) {
        // After a crash they would seem to outdate the manifest that is about to be written.
        kafka::erase_traces(disk, root, plan.entries())?;
        let is_unkept = |name: &&str| is_ours(name) && !name.contains(KEPT_INFIX);
        for name in names(plan.entries(), false).filter(is_unkept) {
            keep_copy(disk, root, name, &volume.disk_id.to_string())?;
        }
    }
    let logs = threads.map(adoptions, |adoption| apply(disk, root, adoption))?;
    for log in logs.iter().filter(|log| log.meta.quarantine.is_none()) {
        let name = log.meta.name.clone();
        report.push(Finding::Adopted { name });
    }
    disk.sync_ancestors(root)?;
    Ok((volume, logs))
}

fn apply(disk: &Disk, root: &Path, adoption: Adoption) -> Result<Applied> {
    let dir = &root.join(adoption.meta.name.to_string());
    adoption.apply(disk, dir)?;
    let (mut meta, listing) = (adoption.meta, Listing::of(disk, dir)?);
    // Kafka acknowledges what it has not synced.
    let mut unsynced = Unsynced::default();
    (listing.logs.keys()).for_each(|&base| unsynced.file(log_path(dir, base)));
    unsynced.dir(dir);
    let is_online = meta.quarantine.is_none();
    if is_online {
        note_aside_files(disk, dir, &listing, &mut meta);
        if meta.is_truncating {
            set_aside(disk, dir, &listing, &meta)?;
        }
        store_indexes(disk, dir, &mut meta, &mut unsynced);
    }
    Ok(Applied {
        needs_trim: is_online && needs_trim(&meta, &listing),
        meta,
        unsynced,
    })
}
