//! Looks at an engine's several directories, and decides which to open. It changes nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::fs::{DirLock, Disk, if_present};
use crate::ids::{DiskId, PartitionName};
use crate::recovery::plan::is_ours;
use crate::volume::manifest::{Copies, Ownership};

/// The operator's word that an empty directory is a new disk, and not a bare mount point.
pub(super) const NEW_DISK_FILE: &str = "strandline-new-disk";

/// What a directory held before it was opened.
#[derive(Default)]
pub(super) struct Survey {
    /// `None` if there is no such directory.
    pub lock: Option<Arc<dyn DirLock>>,
    /// The names of its logs' directories.
    pub log_dirs: BTreeSet<PartitionName>,
    pub is_marked_new: bool,
    has_our_files: bool,
    manifest: Option<Manifest>,
}

struct Manifest {
    disk_id: DiskId,
    ownership: Ownership,
    has_replicas: bool,
}

impl Survey {
    pub fn of(disk: &Disk, dir: &Path) -> Result<Self> {
        let Some(lock) = if_present(disk.lock(dir))? else {
            return Ok(Self::default());
        };
        let entries = disk.list(dir)?;
        let names = || entries.iter().filter_map(|entry| entry.name.to_str());
        let manifest = Copies::read(disk, dir)?.image().map(|image| Manifest {
            disk_id: image.volume.disk_id,
            ownership: image.volume.ownership.clone(),
            has_replicas: image.logs.values().any(|log| log.replicated),
        });
        Ok(Self {
            lock: Some(lock),
            log_dirs: names().flat_map(str::parse).collect(),
            is_marked_new: names().any(|name| name == NEW_DISK_FILE),
            has_our_files: names().any(is_ours),
            manifest,
        })
    }

    pub fn is_blank(&self) -> bool {
        !self.has_our_files && self.log_dirs.is_empty()
    }
}

/// What the directories say of their engine.
#[derive(Default)]
pub(super) struct Verdict {
    /// `None` if none of them has a manifest.
    pub disk_id: Option<DiskId>,
    /// The latest that any has recorded.
    pub ownership: Ownership,
    /// How many directories the engine is known to have had.
    pub known: usize,
}

impl Verdict {
    /// What one manifest says.
    pub fn of(disk_id: DiskId, ownership: Ownership) -> Self {
        Self {
            disk_id: Some(ownership.set.map_or(disk_id, |set| set.id)),
            known: ownership.set.map_or(1, |set| set.dirs as usize),
            ownership,
        }
    }
}

/// Refuses directories that do not belong together. While one that the engine had is absent, each
/// blank directory may be its mount point, and has its survey replaced by that error.
pub(super) fn judge(dirs: &[PathBuf], surveys: &mut [Result<Survey>]) -> Result<Verdict> {
    let manifests: Vec<_> = (dirs.iter().zip(&*surveys))
        .filter_map(|(dir, survey)| Some((dir, survey.as_ref().ok()?.manifest.as_ref()?)))
        .collect();
    for (index, &(dir, manifest)) in manifests.iter().enumerate() {
        for &(other, earlier) in &manifests[..index] {
            check_pair((dir, manifest), (other, earlier))?;
        }
    }
    // The first of the latest, so that adding a directory keeps the engine's identity.
    let latest = manifests.iter().rev().map(|(_, it)| it).max_by_key(|it| {
        let Ownership { set, owner, .. } = it.ownership;
        (
            owner.is_some(),
            set.map(|set| set.sequence),
            it.has_replicas,
        )
    });
    let sets = manifests.iter().filter_map(|(_, it)| it.ownership.set);
    // One that was left out for a while may remember more of them.
    let had = sets.clone().map(|set| set.dirs as usize).max().unwrap_or(0);
    let set = sets.max_by_key(|set| set.sequence);
    let verdict = latest.map_or_else(Verdict::default, |it| {
        let ownership = it.ownership.clone();
        Verdict::of(it.disk_id, Ownership { set, ..ownership })
    });

    let found = surveys.iter().flatten().filter(|it| !it.is_blank()).count();
    // One that cannot be read may be the only one that knows of the others.
    let is_in_doubt = found < had || (had == 0 && surveys.iter().any(Result::is_err));
    for (dir, survey) in dirs.iter().zip(surveys).filter(|_| is_in_doubt) {
        if (survey.as_ref()).is_ok_and(|it| it.is_blank() && !it.is_marked_new) {
            *survey = Err(Error::DiskMissing { dir: dir.clone() });
        }
    }
    let known = had.max(found);
    Ok(Verdict { known, ..verdict })
}

fn check_pair(
    (dir, one): (&PathBuf, &Manifest),
    (other, two): (&PathBuf, &Manifest),
) -> Result<()> {
    let (dir, other) = (dir.clone(), other.clone());
    if one.disk_id == two.disk_id {
        return Err(Error::SameDirectory { dir, other });
    }
    let sets = one.ownership.set.zip(two.ownership.set);
    let is_foreign = match one.ownership.owner.zip(two.ownership.owner) {
        _ if sets.is_some_and(|(one, two)| one.id != two.id) => true,
        // A disk may have been absent when its engine changed hands, or a crash cut that short.
        Some((a, b)) if sets.is_some() => {
            let older = [one, two].into_iter();
            let older = older.min_by_key(|it| it.ownership.set.map(|set| set.sequence));
            a.node() != b.node() && older.is_some_and(|it| it.has_replicas)
        }
        Some((a, b)) => a != b,
        None => false,
    };
    match is_foreign {
        true => Err(Error::ForeignDirectory { dir, other }),
        false => Ok(()),
    }
}
