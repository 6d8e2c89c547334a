//! Carries out a group of requests, which share their syncs.

use std::path::PathBuf;
use std::sync::Arc;

use super::create;
use super::edit;
use super::flush::Flushed;
use super::sequel::Sequel;
use super::side_files;
use crate::disk::Access;
use crate::error::{Error, Result};
use crate::log::{Edit, LogCore, Request, Shared};
use crate::state::StateFile;

/// Does what must come before the flush. Returns the requests that have not failed at that.
pub(super) fn prepare(shared: &Shared, requests: Vec<Request>) -> Vec<Request> {
    let prepared = requests.into_iter().filter_map(|request| {
        if let Request::Edit { log, edit, .. } = &request
            && let Err(error) = edit::prepare(shared, log, *edit)
        {
            shared.refuse(request, error);
            return None;
        }
        Some(request)
    });
    prepared.collect()
}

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

/// Answers every request that is done. Fails only if the state cannot be written.
pub(super) fn carry_out(
    shared: &Shared,
    state_file: &mut StateFile,
    requests: Vec<Request>,
    flushed: &[Flushed],
) -> Result<()> {
    store_side_files(shared, &requests, flushed);
    let task = |request| Task {
        request,
        progress: Ok(Sequel::Nothing),
        unsynced: Vec::new(),
    };
    let mut tasks: Vec<Task> = requests.into_iter().map(task).collect();
    make_new_files(shared, state_file, &mut tasks);
    let result = record(shared, state_file, &mut tasks, flushed).and_then(|()| {
        change_files(shared, &mut tasks);
        conclude(state_file, &tasks)
    });
    // First, so that no append resumes in a cut that the state still shows as under way.
    if let Err(error) = &result {
        shared.stop(error.clone());
    }
    tasks
        .into_iter()
        .for_each(|task| answer(shared, task, &result));
    result
}

fn store_side_files(shared: &Shared, requests: &[Request], flushed: &[Flushed]) {
    let logs = requests.iter().filter_map(|request| match request {
        Request::Edit { log, edit, .. } if matches!(flush_of(log, flushed), Some(Ok(()))) => {
            // So that the state covers the whole index, which a cut would otherwise leave sparse.
            Some((log, matches!(edit, Edit::TruncateTo(_))))
        }
        _ => None,
    });
    side_files::store(shared, &logs.collect::<Vec<_>>());
}

fn flush_of<'a>(log: &Arc<LogCore>, flushed: &'a [Flushed]) -> Option<&'a Result<()>> {
    let flush = flushed.iter().find(|(other, _)| Arc::ptr_eq(other, log));
    flush.map(|(_, result)| result)
}

fn make_new_files(shared: &Shared, state_file: &mut StateFile, tasks: &mut [Task]) {
    let mut created = Vec::new();
    for task in tasks.iter_mut() {
        let Request::Create { record, .. } = &task.request else {
            continue;
        };
        match create::make_files(shared, state_file, record, &created) {
            Ok(dir) => {
                created.push(record.id);
                task.unsynced = [dir, shared.root.clone()]
                    .map(|dir| (dir, Access::Directory))
                    .into();
            }
            Err(error) => task.progress = Err(error),
        }
    }
    sync(shared, tasks);
}

fn record(
    shared: &Shared,
    state_file: &mut StateFile,
    tasks: &mut [Task],
    flushed: &[Flushed],
) -> Result<()> {
    for task in tasks.iter_mut().filter(|task| task.progress.is_ok()) {
        match &mut task.request {
            Request::Create { record, .. } => {
                record.generation = state_file.engine.next_generation();
                state_file.stage(record);
            }
            Request::Edit { log, edit, .. } => {
                task.progress = check(shared, log, *edit, flushed)
                    .and_then(|()| edit::stage(shared, state_file, log, *edit));
                shared
                    .stopped()
                    .map_or(Ok(()), |reason| Err(reason.clone()))?;
            }
            Request::RecordOwnership { .. } => {
                state_file.engine.ownership = shared.ownership.lock().clone();
            }
        }
    }
    state_file.commit()
}

/// A log whose files cannot be cut to its record goes offline.
fn change_files(shared: &Shared, tasks: &mut [Task]) {
    let mut cut_logs = Vec::new();
    for (index, task) in tasks.iter_mut().enumerate() {
        let (Request::Edit { log, .. }, Ok(sequel)) = (&task.request, &task.progress) else {
            continue;
        };
        if matches!(sequel, Sequel::Cut { .. }) {
            cut_logs.push((index, Arc::clone(log)));
        }
        match sequel.carry_out(shared, log) {
            Ok(paths) => task.unsynced = paths,
            Err(error) => task.progress = Err(error.unconfirmed()),
        }
    }
    sync(shared, tasks);
    for (index, log) in cut_logs {
        if let Err(error) = &tasks[index].progress {
            log.fail(shared, error.cause());
        }
    }
}

fn conclude(state_file: &mut StateFile, tasks: &[Task]) -> Result<()> {
    let mut staged = false;
    for task in tasks {
        if let (Request::Edit { log, .. }, Ok(sequel)) = (&task.request, &task.progress) {
            staged |= sequel.conclude(state_file, log);
        }
    }
    if staged { state_file.commit() } else { Ok(()) }
}

fn answer(shared: &Shared, task: Task, recorded: &Result<()>) {
    if matches!((&task.progress, recorded), (Ok(Sequel::Resume), Ok(()))) {
        return shared.resume(task.request);
    }
    let outcome = task
        .progress
        .and(recorded.clone().map_err(Error::unconfirmed));
    match task.request {
        Request::Create { record, reply } => {
            reply(outcome.map(|()| create::enrol(shared, *record)))
        }
        Request::Edit { log, edit, reply } => {
            log.end_edit(shared, edit);
            reply.resolve(outcome);
        }
        Request::RecordOwnership { reply } => reply.resolve(outcome),
    }
}

/// Whether an edit can go ahead.
fn check(shared: &Shared, log: &Arc<LogCore>, edit: Edit, flushed: &[Flushed]) -> Result<()> {
    if !shared.is_enrolled(log) {
        return Err(Error::Deleted {
            name: log.name.clone(),
        });
    }
    match flush_of(log, flushed) {
        Some(_) if edit == Edit::Salvage && log.state().offline.is_some() => Ok(()),
        Some(Err(error)) => Err(error.clone()),
        // It may have failed since.
        Some(Ok(())) => log.state().check_online(),
        None => Ok(()),
    }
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
