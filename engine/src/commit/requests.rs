//! Carries out a group of requests, which share their syncs.

use std::path::PathBuf;
use std::sync::Arc;

use super::checkpoint::store_indexes;
use super::edit::{self, Sequel};
use super::flush::Flushed;
use crate::disk::Access;
use crate::error::{Error, Result};
use crate::ids::LogId;
use crate::log::{Edit, LogCore, Request, Shared};
use crate::recovery;
use crate::segment::{Listing, index_path, log_path};
use crate::state::{LogRecord, StateFile};

/// The logs that must be flushed before `requests` are carried out.
pub(super) fn logs_to_flush(requests: &[Request]) -> Vec<Arc<LogCore>> {
    let needed = requests.iter().filter_map(|request| match request {
        Request::Edit { log, edit, .. } if edit::needs_flush(*edit) => Some(Arc::clone(log)),
        _ => None,
    });
    needed.collect()
}

/// A request on its way.
struct Task {
    request: Request,
    progress: Result<Sequel>,
    unsynced: Vec<(PathBuf, Access)>,
}

/// Answers every request. Fails only if the state cannot be written.
pub(super) fn carry_out(
    shared: &Shared,
    state_file: &mut StateFile,
    requests: Vec<Request>,
    flushed: &[Flushed],
) -> Result<()> {
    let task = |request| Task {
        request,
        progress: Ok(Sequel::Nothing),
        unsynced: Vec::new(),
    };
    let mut tasks: Vec<Task> = requests.into_iter().map(task).collect();
    let result = run(shared, state_file, &mut tasks, flushed);
    // First, so that no append resumes in a cut that the state still shows as under way.
    if let Err(error) = &result {
        shared.stop(error.clone());
    }
    for Task {
        request, progress, ..
    } in tasks
    {
        let outcome = progress.and(result.clone().map_err(Error::unconfirmed));
        match request {
            Request::Create { record, reply } => reply(outcome.map(|()| enrol(shared, *record))),
            Request::Edit { log, edit, reply } => {
                log.end_edit(shared, edit);
                reply.resolve(outcome);
            }
        }
    }
    result
}

fn run(
    shared: &Shared,
    state_file: &mut StateFile,
    tasks: &mut [Task],
    flushed: &[Flushed],
) -> Result<()> {
    let mut created = Vec::new();
    for Task {
        request,
        progress,
        unsynced,
    } in tasks.iter_mut()
    {
        if let Request::Create { record, .. } = request {
            match create_files(shared, state_file, record, &created) {
                Ok(dir) => {
                    created.push(record.id);
                    *unsynced = [dir, shared.root.clone()]
                        .map(|dir| (dir, Access::Directory))
                        .into();
                }
                Err(error) => *progress = Err(error),
            }
        }
    }
    sync(shared, tasks);

    for Task {
        request, progress, ..
    } in tasks.iter_mut().filter(|task| task.progress.is_ok())
    {
        match request {
            Request::Create { record, .. } => {
                record.generation = state_file.engine.next_generation();
                state_file.stage(record);
            }
            Request::Edit { log, edit, .. } => {
                *progress = check(shared, log, *edit, flushed)
                    .and_then(|()| edit::stage(shared, state_file, log, *edit));
                shared
                    .stopped()
                    .map_or(Ok(()), |reason| Err(reason.clone()))?;
            }
        }
    }
    state_file.commit()?;

    let mut cut_logs = Vec::new();
    for (
        index,
        Task {
            request,
            progress,
            unsynced,
        },
    ) in tasks.iter_mut().enumerate()
    {
        if let (Request::Edit { log, .. }, Ok(sequel)) = (&*request, &*progress) {
            if matches!(sequel, Sequel::Cut { .. }) {
                cut_logs.push((index, Arc::clone(log)));
            }
            match sequel.carry_out(shared, log) {
                Ok(paths) => *unsynced = paths,
                Err(error) => *progress = Err(error.unconfirmed()),
            }
        }
    }
    sync(shared, tasks);
    for (index, log) in cut_logs {
        if let Err(error) = &tasks[index].progress {
            log.fail(shared, error.cause());
        }
    }

    let mut staged = false;
    for Task {
        request, progress, ..
    } in tasks
    {
        if let (Request::Edit { log, .. }, Ok(sequel)) = (request, progress) {
            staged |= sequel.conclude(state_file, log);
        }
    }
    if staged { state_file.commit() } else { Ok(()) }
}

/// Whether an edit can go ahead.
fn check(shared: &Shared, log: &Arc<LogCore>, edit: Edit, flushed: &[Flushed]) -> Result<()> {
    if !shared.is_enrolled(log) {
        return Err(Error::Deleted {
            name: log.name.clone(),
        });
    }
    let flush = flushed.iter().find(|(other, _)| Arc::ptr_eq(other, log));
    match flush.map(|(_, result)| result) {
        Some(Err(_)) if edit == Edit::Salvage && log.state().offline.is_some() => Ok(()),
        Some(Err(error)) => Err(error.clone()),
        Some(Ok(())) => {
            // So that the state covers the whole index, which a cut would otherwise leave sparse.
            store_indexes(
                shared,
                std::slice::from_ref(log),
                matches!(edit, Edit::TruncateTo(_)),
            );
            Ok(())
        }
        None => Ok(()),
    }
}

/// Makes a new log's directory. If the state never names it, it is an empty stranger.
fn create_files(
    shared: &Shared,
    state_file: &mut StateFile,
    record: &LogRecord,
    created: &[LogId],
) -> Result<PathBuf> {
    let (disk, dir, limit) = (
        &shared.disk,
        shared.dir_of(&record.name),
        shared.settings.max_logs,
    );
    let logs = shared.logs.read();
    if logs.contains_key(&record.name) {
        return Err(Error::Exists { path: dir });
    }
    if state_file.has_log(record.id) || created.contains(&record.id) {
        return Err(Error::IdInUse { id: record.id });
    }
    if logs.len() + created.len() >= limit {
        return Err(Error::TooManyLogs { limit });
    }
    drop(logs);
    state_file.make_room()?;
    if state_file.engine.doomed.contains(&record.name) {
        recovery::remove_log_dir(disk, &dir)?;
        disk.sync_dir(&shared.root)?;
        state_file.engine.doomed.retain(|name| *name != record.name);
    }
    if Listing::of(disk, &dir)?.logs.values().any(|&len| len > 0) {
        return Err(Error::Exists { path: dir });
    }
    disk.ensure_dir(&dir)?;
    for path in [
        log_path(&dir, record.active.base),
        index_path(&dir, record.active.base),
    ] {
        shared.files.open(&path, Access::Create)?;
    }
    Ok(dir)
}

fn enrol(shared: &Shared, record: LogRecord) -> Arc<LogCore> {
    let log = LogCore::new(shared, record, None);
    shared
        .logs
        .write()
        .insert(log.name.clone(), Arc::clone(&log));
    // The engine may have stopped, on another thread, without seeing this log.
    if let Some(reason) = shared.stopped() {
        log.change(shared, |state| state.go_offline(reason.clone()));
    }
    log
}

/// Syncs what the tasks have left unsynced, each path once.
fn sync(shared: &Shared, tasks: &mut [Task]) {
    let mut paths: Vec<_> = tasks
        .iter()
        .flat_map(|task| task.unsynced.clone())
        .collect();
    paths.sort_by(|a, b| a.0.cmp(&b.0));
    paths.dedup();
    let files = paths
        .iter()
        .map(|(path, access)| shared.files.open(path, *access));
    for (path, result) in paths.iter().zip(shared.disk.sync_each(files)) {
        let Err(error) = result else { continue };
        for task in tasks.iter_mut().filter(|task| task.unsynced.contains(path)) {
            let is_recorded = matches!(task.request, Request::Edit { .. });
            task.progress = Err(if is_recorded {
                error.clone().unconfirmed()
            } else {
                error.clone()
            });
        }
    }
    tasks.iter_mut().for_each(|task| task.unsynced.clear());
}
