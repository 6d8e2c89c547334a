//! Opens an engine: locks and recovers its directories side by side, and makes a volume of each.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::engine::Engine;
use super::shared::Shared;
use super::survey::{self, NEW_DISK_FILE, Survey, Verdict};
use super::volumes::Volumes;
use super::{duplicates, moves};
use crate::config::{Durability, Settings};
use crate::error::{Error, Result};
use crate::fs::{self, DirLock, Disk, IoBackend, Reactor};
use crate::log::meta::LogMeta;
use crate::log::segment::FileCache;
use crate::read::catch_up_producers;
use crate::recovery::{self, Opened};
use crate::report::{Finding, Report};
use crate::task::side_by_side;
use crate::volume::journal::Writer;
use crate::volume::manifest::DiskSet;
use crate::volume::{self, BatchCache, Recovered, Volume};

/// A directory to open, and the way to its disk.
pub(super) struct Mount {
    pub dir: PathBuf,
    pub disk: Disk,
    /// `None` on a simulated disk.
    pub reactor: Option<Reactor>,
}

struct Recovery {
    recovered: Recovered,
    lock: Arc<dyn DirLock>,
    /// Each with the reason if it is offline.
    logs: Vec<(LogMeta, Option<Error>)>,
    report: Report,
    rng: fastrand::Rng,
}

pub(super) fn open(
    mounts: Vec<Mount>,
    settings: Settings,
    backend: IoBackend,
    seed: u64,
    report: &mut Report,
) -> Result<Engine> {
    settings.check()?;
    let is_real = backend != IoBackend::Simulated;
    let dirs: Vec<_> = mounts.iter().map(|mount| mount.dir.clone()).collect();
    refuse_repeats(&dirs, is_real)?;
    let (mut surveys, verdict) = survey_all(&mounts, &dirs, is_real)?;
    let blanks: Vec<_> = surveys
        .iter()
        .map(|it| it.as_ref().is_ok_and(Survey::is_blank))
        .collect();
    let log_dirs: Vec<_> = (dirs.iter().zip(&mut surveys))
        .filter_map(|(dir, it)| Some((dir, std::mem::take(&mut it.as_mut().ok()?.log_dirs))))
        .collect();

    // An odd multiplier gives each volume a seed of its own, and the first the engine's.
    let seed_of = |index: usize| seed ^ (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let work = mounts.into_iter().zip(surveys).enumerate();
    let outcomes = side_by_side(is_real, work, |(index, (mount, survey))| {
        recover(mount, survey?, &settings, seed_of(index))
    });
    refuse_unless_faults(&outcomes)?;
    let added = (outcomes.iter().zip(blanks))
        .filter(|(it, was_blank)| it.is_ok() && *was_blank)
        .count();

    let shared = share(settings, outcomes.iter().flatten().count());
    let (mut given, mut volumes, mut locks, mut logs) = (vec![], vec![], vec![], vec![]);
    let mut first_rng = None;
    for (index, (dir, outcome)) in dirs.iter().cloned().zip(outcomes).enumerate() {
        given.push((dir.clone(), outcome.as_ref().err().cloned()));
        match outcome {
            Ok(recovery) => {
                report.append(recovery.report);
                let shared = Arc::clone(&shared);
                volumes.push(Volume::new(recovery.recovered, shared, seed_of(index)));
                locks.push(recovery.lock);
                logs.push(recovery.logs);
                first_rng.get_or_insert(recovery.rng);
            }
            Err(reason) => report.push(Finding::DiskOut { dir, reason }),
        }
    }
    let Verdict {
        disk_id,
        ownership,
        known,
    } = match dirs.len() {
        1 => {
            let ownership = volumes[0].manifest().meta().ownership.clone();
            Verdict::of(volumes[0].id(), ownership)
        }
        _ => verdict,
    };
    let (disk_id, set) = (disk_id.unwrap_or(volumes[0].id()), ownership.set);
    let (had, now) = (set.map_or(0, |set| set.dirs as usize), dirs.len());
    if now < had {
        report.push(Finding::FewerDirectories { had, now });
    }
    let registry = Volumes::new(given, volumes.clone(), disk_id, ownership);
    let shared = Arc::new(Shared::new(registry, first_rng.unwrap_or_default()));
    // From here on, dropping the engine stops the volumes.
    let engine = Engine::new(Arc::clone(&shared), locks, backend, seed);

    let work = volumes.iter().zip(logs);
    for found in side_by_side(is_real, work, |(volume, logs)| add_logs(volume, logs)) {
        report.append(found?);
    }
    engine.start()?;
    moves::settle(&shared, report);
    if now > 1 {
        volumes.iter().for_each(Volume::watch_free_space);
        shared.volumes().record_everywhere(|ownership| {
            ownership.set = Some(DiskSet {
                id: disk_id,
                dirs: now.min(known + added) as u32,
                sequence: set.map_or(0, |set| set.sequence),
            });
        })?;
        let was_on_disk = |root: &Path, name: &_| {
            (log_dirs.iter()).any(|(dir, names)| *dir == root && names.contains(name))
        };
        duplicates::settle(&shared, was_on_disk, report);
    }
    Ok(engine)
}

fn refuse_repeats(dirs: &[PathBuf], is_real: bool) -> Result<()> {
    let resolve = |dir: &PathBuf| {
        let resolved = is_real.then(|| dir.canonicalize().or_else(|_| std::path::absolute(dir)));
        resolved.and_then(Result::ok).unwrap_or_else(|| dir.clone())
    };
    let resolved: Vec<_> = dirs.iter().map(resolve).collect();
    for (index, path) in resolved.iter().enumerate() {
        if let Some(earlier) = resolved[..index].iter().position(|it| it == path) {
            let (dir, other) = (dirs[index].clone(), dirs[earlier].clone());
            return Err(Error::SameDirectory { dir, other });
        }
    }
    Ok(())
}

/// A lone directory has nothing to be compared with.
fn survey_all(
    mounts: &[Mount],
    dirs: &[PathBuf],
    is_real: bool,
) -> Result<(Vec<Result<Survey>>, Verdict)> {
    if mounts.len() == 1 {
        return Ok((vec![Ok(Survey::default())], Verdict::default()));
    }
    let work = mounts.iter().map(|mount| (&mount.disk, &mount.dir));
    let mut surveys = side_by_side(is_real, work, |(disk, dir)| Survey::of(disk, dir));
    refuse_unless_faults(&surveys)?;
    let verdict = survey::judge(dirs, &mut surveys)?;
    Ok((surveys, verdict))
}

/// A disk's fault takes only that disk out, unless none is left. Any other error is the
/// operator's to mend, and copying logs elsewhere would only hide it.
fn refuse_unless_faults<T>(outcomes: &[Result<T>]) -> Result<()> {
    let is_fault = |error: &Error| match error {
        Error::Io { .. } => {
            !error.is_out_of_descriptors() && !error.is_io(ErrorKind::PermissionDenied)
        }
        Error::Damaged(_) | Error::NoSpace { .. } | Error::DiskMissing { .. } => true,
        _ => false,
    };
    let mut errors = outcomes.iter().filter_map(|it| it.as_ref().err());
    let is_none_left = outcomes.iter().all(Result::is_err);
    let refusal = errors.find(|error| is_none_left || !is_fault(error));
    refusal.cloned().map_or(Ok(()), Err)
}

fn recover(mount: Mount, survey: Survey, settings: &Settings, seed: u64) -> Result<Recovery> {
    let Mount { dir, disk, reactor } = mount;
    let lock = match survey.lock {
        Some(lock) => lock,
        None => disk.ensure_dir(&dir).and_then(|()| disk.lock(&dir))?,
    };
    if survey.is_marked_new {
        disk.remove_file(&dir.join(NEW_DISK_FILE))?;
    }
    let (mut rng, mut report) = (fastrand::Rng::with_seed(seed), Report::default());
    let Opened { manifest, logs } = recovery::open(&disk, &dir, settings, &mut rng, &mut report)?;

    let mut journal = None;
    if settings.durability == Durability::Fsync {
        let (ring, tail) = (manifest.volume.ring(), manifest.volume.journal_tail);
        let writer = journal.insert(Writer::open(&disk, &dir, ring, tail)?);
        if !writer.is_direct() {
            let reason = "the file system refuses it".to_owned();
            report.push(Finding::Fallback {
                facility: "O_DIRECT",
                reason,
            });
        }
    }
    let recovered = Recovered {
        root: dir,
        disk,
        reactor,
        lock: Arc::downgrade(&lock),
        manifest,
        log_ids: logs.iter().map(|(meta, _)| meta.id).collect(),
        journal,
    };
    Ok(Recovery {
        recovered,
        lock,
        logs,
        report,
        rng,
    })
}

/// Caches are shared. What a disk that hangs would never give back is divided among the volumes.
fn share(mut settings: Settings, volumes: usize) -> Arc<volume::Shared> {
    settings.max_queued_bytes = settings.max_queued_bytes.div_ceil(volumes);
    settings.compaction_map_bytes = (settings.compaction_map_bytes / volumes).max(48);
    let default_open_files = || (fs::open_files_limit() / 8).clamp(1, 8192) as usize;
    let open_files = settings.max_open_files.unwrap_or_else(default_open_files);
    Arc::new(volume::Shared {
        files: FileCache::new(settings.read_mode, open_files).into(),
        batches: BatchCache::new(settings.cache_bytes),
        settings: settings.into(),
        volumes,
    })
}

fn add_logs(volume: &Arc<Volume>, logs: Vec<(LogMeta, Option<Error>)>) -> Result<Report> {
    let mut report = Report::default();
    for (meta, offline) in logs {
        let log = volume.add_log(meta, offline);
        if let Err(reason) = catch_up_producers(&log) {
            if reason.is_out_of_descriptors() {
                return Err(reason);
            }
            log.fail(&reason);
            let name = log.name().clone();
            report.push(Finding::Offline { name, reason });
        }
    }
    Ok(report)
}
