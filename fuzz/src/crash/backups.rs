//! Backups of the running engine, and what each must then hold.
//!
//! A backup's logs must be what a crash of the process could have left at one moment while it was
//! being made. The oracle of each such moment is kept to judge that.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use strandline_engine::backup::{Backup, Summary};
use strandline_engine::sim::SimDisk;
use strandline_engine::{Error, Ticket};

use super::host::Host;
use super::oracle::{Oracle, Seen};
use super::run::Run;
use super::setup::{Features, ROOTS, name_of};
use super::step::Action;
use super::{Halt, faults};
use crate::campaign::{Trace, Violation, pick, require};

/// Every recovery compares their files.
const BACKUPS_MAX: usize = 6;

#[derive(Clone)]
pub(super) enum Attempt {
    /// It is under way, or the last crash has interrupted it.
    Open {
        moments: Vec<Rc<Oracle>>,
    },
    /// It was acknowledged with these files.
    Made(Rc<Files>),
    Failed,
}

type Files = Vec<(PathBuf, Option<Vec<u8>>)>;

fn dir_of(number: usize) -> PathBuf {
    format!("/backups/{number}").into()
}

fn files_in(disk: &SimDisk, dir: &Path) -> Files {
    let paths = (disk.files().into_iter()).filter(|path| path.starts_with(dir));
    let read = |path| (disk.read(&path).ok(), path);
    paths.map(read).map(|(bytes, path)| (path, bytes)).collect()
}

impl Run<'_, '_> {
    pub(super) fn back_up(&mut self) -> Result<(), Halt> {
        let number = self.host.backups.len();
        if self.backup.is_some() || number == BACKUPS_MAX {
            return Ok(());
        }
        let refuses_links = self.host.rng.u8(..3) == 0;
        self.host.disk.refuse_links(refuses_links);
        let manner = if refuses_links { "copies" } else { "links" };
        (self.host).tell(|| format!("ask for backup {number}, by {manner}"));
        self.backup = Some(self.engine.backup(dir_of(number)));
        let moments = Vec::new();
        self.host.backups.push(Attempt::Open { moments });
        self.after_call()?;
        // Left to the history, few would be finished, and fewer overtaken by another job.
        if self.host.rng.u8(..4) > 0 {
            for _ in 0..self.host.rng.u8(..4) {
                self.act(Action::Upkeep)?;
                let rivals = [Action::Truncate, Action::DeleteBefore, Action::Burst];
                let rival = pick(&mut self.host.rng, &rivals);
                self.act(rival)?;
            }
            self.act(Action::Settle)?;
        }
        Ok(())
    }

    pub(super) fn hear_backup(&mut self) -> Result<(), Violation> {
        let Some(answer) = self.backup.as_mut().and_then(Ticket::try_take) else {
            return Ok(());
        };
        self.backup = None;
        self.host.tell(|| format!("  backup: {answer:?}"));
        let error = match answer {
            Ok(summary) => return self.host.accept_backup(summary),
            Err(Error::NotCopied { cause, .. }) => Error::clone(&cause),
            Err(error) => error,
        };
        self.host.trace.case("backup_failed", 1);
        match error.cause() {
            // A close gives it up, and a salvage takes a log offline under it.
            Error::Closed if self.engine.failure().is_some() => Ok(()),
            Error::Salvaging { .. } => Ok(()),
            _ => self.check_error(&error),
        }?;
        self.host.settle_open_backup()
    }
}

impl Host<'_> {
    /// Notes what a crash now could leave, if a backup is under way.
    pub(super) fn note_moment(&mut self) {
        if let Some(Attempt::Open { moments }) = self.backups.last_mut() {
            let mut oracle = self.oracle.clone();
            oracle.interrupt(self.tuning.durability);
            moments.push(oracle.into());
        }
    }

    /// After a recovery: what was acknowledged is unchanged, and what was not is whole or refused.
    pub(super) fn check_backups(&mut self) -> Result<(), Violation> {
        for (number, attempt) in self.backups.iter().enumerate() {
            if let Attempt::Made(files) = attempt {
                require!(
                    self.is_rotten() || files_in(&self.disk, &dir_of(number)) == **files,
                    "backup_changed",
                    "the files of backup {number} are not as they were"
                );
            }
        }
        self.settle_open_backup()
    }

    fn is_rotten(&self) -> bool {
        self.oracle.is_rotten || faults::has_rotted(&self.disk)
    }

    fn take_open_backup(&mut self) -> Option<(PathBuf, Vec<Rc<Oracle>>)> {
        let dir = dir_of(self.backups.len().checked_sub(1)?);
        let last = self.backups.last_mut()?;
        let Attempt::Open { moments } = last else {
            return None;
        };
        let moments = std::mem::take(moments);
        *last = Attempt::Failed;
        Some((dir, moments))
    }

    fn settle_open_backup(&mut self) -> Result<(), Violation> {
        let Some((dir, moments)) = self.take_open_backup() else {
            return Ok(());
        };
        let disk = self.disk.fork();
        faults::heal(&disk);
        if self.rng.bool() {
            disk.lose_power();
        }
        match Backup::open_simulated(&disk, &dir, 1) {
            Ok(_) => self.check_backup(&disk, &dir, &moments),
            Err(error) => {
                let is_marked = matches!(error, Error::Incomplete { .. });
                self.trace.case("backup_interrupted", is_marked.into());
                Ok(())
            }
        }
    }

    fn accept_backup(&mut self, summary: Summary) -> Result<(), Violation> {
        let (dir, moments) = self.take_open_backup().expect("its ticket was open");
        self.trace.case("backup", 1);
        (self.trace).case("backup_linked", (summary.linked_bytes > 0).into());
        self.backups.pop();
        (self.backups).push(Attempt::Made(files_in(&self.disk, &dir).into()));
        let disk = self.disk.fork();
        faults::heal(&disk);
        disk.lose_power();
        self.check_backup(&disk, &dir, &moments)
    }

    /// Restores the backup on a fork of the disk, and compares each log with the oracles.
    fn check_backup(
        &mut self,
        disk: &SimDisk,
        dir: &Path,
        moments: &[Rc<Oracle>],
    ) -> Result<(), Violation> {
        if self.is_rotten() {
            return Ok(());
        }
        let features = Features {
            disks: false,
            ..self.shape.features
        };
        let builder = self.tuning.builder(features, Arc::clone(&self.clock));
        disk.wipe(ROOTS[0]).expect("an engine has opened it");
        let opened = Backup::open_simulated(disk, dir, 1)
            .and_then(|backup| backup.restore([ROOTS[0]]))
            .and_then(|_| builder.open_simulated(disk, 2));
        let unusable = |error: Error| Violation::new("backup_unusable", error.to_string());
        let (engine, report) = opened.map_err(unusable)?;
        require!(
            report.findings().is_empty(),
            "backup_unusable",
            "{report:?}"
        );

        let mut moments = moments.to_vec();
        for slot in 0..self.shape.logs {
            let log = engine.log(&name_of(slot));
            let seen = log.map(|log| Seen::whole(&log, &mut self.rng));
            let mut objection = None;
            moments.retain(|oracle| {
                let mut known = oracle.slots[slot].clone();
                let settled = known.settle(seen.as_ref(), false, &mut Trace::default());
                settled
                    .map_err(|it| _ = objection.get_or_insert(it))
                    .is_ok()
            });
            require!(
                !moments.is_empty(),
                "wrong_backup",
                "log-{slot} of {} was never so when those before it were; at first, {objection:?}",
                dir.display()
            );
        }
        Ok(())
    }
}
