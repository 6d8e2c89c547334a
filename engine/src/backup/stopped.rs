//! Copies directories that no engine has open: a stopped engine's into a backup, or a backup into
//! a new engine's. Each log is read through recovery's plan, which changes nothing.

use std::cmp::Reverse;
use std::fmt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::log_copy::{LogCopy, Original};
use super::target::{Purpose, Target};
use super::{Summary, not_copied};
use crate::config::Durability;
use crate::error::{Error, Result};
use crate::fs::Disk;
use crate::ids::{DiskId, Offset, PartitionName};
use crate::log::meta::{LogMeta, Loss, Quarantine};
use crate::owner::Owner;
use crate::recovery::plan::{Basis, LogPlan, RootPlan, Verdict};
use crate::volume::manifest::{DiskSet, ManifestImage, Ownership};

pub(super) struct Sources {
    disk: Disk,
    roots: Vec<Root>,
    ownership: Ownership,
    rng: Mutex<fastrand::Rng>,
}

struct Root {
    dir: PathBuf,
    plan: RootPlan,
}

impl Root {
    fn manifest(&self) -> Result<&ManifestImage> {
        let dir = &self.dir;
        match self.plan.basis() {
            Basis::Manifest(image) => Ok(image),
            Basis::Lost => Err(Quarantine::ManifestLost.damage(dir, dir).into()),
            Basis::Outdated(_) | Basis::Foreign => Err(Error::NoManifest { dir: dir.clone() }),
        }
    }

    fn logs(&self) -> impl Iterator<Item = (&Self, &LogMeta)> {
        let logs = self.manifest().into_iter().flat_map(|it| it.logs.values());
        logs.map(move |meta| (self, meta))
    }
}

impl Sources {
    /// Fails unless `roots`, of which there is at least one, are all the directories of one engine.
    pub fn new(disk: Disk, roots: Vec<(PathBuf, RootPlan)>, seed: u64) -> Result<Self> {
        let roots = Vec::from_iter(roots.into_iter().map(|(dir, plan)| Root { dir, plan }));
        let mut ownership = Ownership::default();
        for (index, root) in roots.iter().enumerate() {
            let volume = &root.manifest()?.volume;
            for earlier in &roots[..index] {
                let (dir, other) = (root.dir.clone(), earlier.dir.clone());
                let theirs = &earlier.manifest()?.volume;
                let sets = volume.ownership.set.zip(theirs.ownership.set);
                if volume.disk_id == theirs.disk_id {
                    return Err(Error::SameDirectory { dir, other });
                } else if sets.is_none_or(|(one, two)| one.id != two.id) {
                    return Err(Error::ForeignDirectory { dir, other });
                }
            }
            let sequence = |it: &Ownership| it.set.map(|set| set.sequence);
            if sequence(&volume.ownership) >= sequence(&ownership) {
                ownership = volume.ownership.clone();
            }
        }
        let had = ownership.set.map_or(1, |set| set.dirs);
        if roots.len() < had as usize {
            let dir = roots[0].dir.clone();
            return Err(Error::FewerDirectories { dir, had });
        }
        Ok(Self {
            disk,
            roots,
            ownership,
            rng: fastrand::Rng::with_seed(seed).into(),
        })
    }

    pub fn owner(&self) -> Option<Owner> {
        self.ownership.owner
    }

    pub fn names(&self) -> Vec<PartitionName> {
        let logs = self.roots.iter().flat_map(Root::logs);
        let mut names = Vec::from_iter(logs.map(|(_, meta)| meta.name.clone()));
        names.sort();
        names
    }

    pub fn copy_to(
        &self,
        dirs: &[PathBuf],
        purpose: Purpose,
        is_wanted: impl Fn(&PartitionName) -> bool,
    ) -> Result<Summary> {
        let mut targets = Vec::new();
        let begun = dirs
            .iter()
            .try_for_each(|dir| Target::begin(&self.disk, dir).map(|target| targets.push(target)));
        match begun.and_then(|()| self.fill(&mut targets, is_wanted)) {
            Ok(summary) => {
                (targets.into_iter()).try_for_each(|target| target.complete(purpose))?;
                Ok(summary)
            }
            Err(error) => {
                targets.into_iter().for_each(Target::discard);
                Err(error)
            }
        }
    }

    fn fill(
        &self,
        targets: &mut [Target],
        is_wanted: impl Fn(&PartitionName) -> bool,
    ) -> Result<Summary> {
        let logs = self.roots.iter().flat_map(Root::logs);
        let mut logs = Vec::from_iter(logs.filter(|(_, meta)| is_wanted(&meta.name)));
        logs.sort_by(|(_, one), (_, other)| one.name.cmp(&other.name));
        let mut twins = logs.iter().zip(logs.iter().skip(1));
        if let Some((one, other)) = twins.find(|(one, other)| one.1.name == other.1.name) {
            let name = &one.1.name;
            let dirs = [one, other].map(|(root, _)| root.dir.join(name.to_string()));
            return Err(not_copied(name, Error::Unsettled { dirs: dirs.into() }));
        }

        // The largest first, each to the directory that has the least so far.
        let size = |meta: &LogMeta| meta.segments().map(|it| u64::from(it.len)).sum::<u64>();
        logs.sort_by_cached_key(|(_, meta)| Reverse(size(meta)));
        let (mut summary, mut shares) = (Summary::default(), vec![0; targets.len()]);
        for (root, meta) in logs {
            let least = (0..shares.len()).min_by_key(|&it| shares[it]).unwrap_or(0);
            shares[least] += size(meta).max(1);
            let copy = self.add_log(&mut targets[least], root, meta);
            (copy.map_err(|cause| not_copied(&meta.name, cause))?).count_in(&mut summary);
        }

        let ids = Vec::from_iter((targets.iter()).map(|_| DiskId::new(self.rng.lock().u128(..))));
        let ownership = Ownership {
            set: (ids.len() > 1).then(|| DiskSet {
                id: ids[0],
                dirs: ids.len() as u32,
                sequence: 0,
            }),
            ..self.ownership.clone()
        };
        for (target, id) in targets.iter_mut().zip(ids) {
            target.write_manifest(id, ownership.clone())?;
        }
        Ok(summary)
    }

    fn add_log(&self, target: &mut Target, root: &Root, recorded: &LogMeta) -> Result<LogCopy> {
        let (volume, dir) = (
            &root.manifest()?.volume,
            &root.dir.join(recorded.name.to_string()),
        );
        if volume.is_arriving(recorded.id) {
            let dirs = vec![dir.clone()];
            return Err(Error::Unsettled { dirs });
        } else if let Some(damage) = &root.plan.journal().damage {
            return Err(damage.clone().into());
        }
        let live = root.plan.live_entries(recorded);
        let plan = LogPlan::of(&self.disk, &root.dir, dir, recorded, live)?;
        if let Some(damage) = plan.verdict.damage() {
            return Err(damage.clone().into());
        }

        // With the notes that recovery would leave.
        let mut meta = plan.meta;
        (meta.compacted.swapping, meta.saved_entries) = (None, None);
        if volume.running == Some(Durability::PageCache) {
            meta.note_loss(Loss::Worse);
        } else if matches!(plan.verdict, Verdict::Torn { .. }) {
            meta.note_loss(Loss::Torn);
        }
        let swapped = plan.swap.preview(&self.disk);
        let original = Original {
            disk: plan.tail.as_ref().map_or(&swapped, |tail| &tail.view),
            dir,
            // During a swap, a segment's name may still be that of the file that it replaces.
            linkable_below: match plan.swap.is_empty() {
                true => recorded.active.base,
                false => Offset::ZERO,
            },
        };
        let mut copy = LogCopy::new(target, &meta.name);
        pollster::block_on(copy.fill(target, &original, &meta, || Ok(())))?;
        target.add(copy.describe(meta)).map(|()| copy)
    }
}

impl fmt::Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dirs = self.roots.iter().map(|root| -> &Path { &root.dir });
        f.debug_list().entries(dirs).finish()
    }
}
