//! The parent's side: write, crash, recover, compare, and again.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use fastrand::Rng;
use tempfile::TempDir;

use super::child::{Child, Disk};
use super::event::{Event, Step};
use super::model::Model;
use super::summary::Summary;
use super::volume::Volume;
use super::workload::{LOGS, Mode, engine_builder, partition};

/// A directory lives through this many rounds, so that first opens are crashed too.
const ROUNDS_PER_DIRECTORY: u64 = 25;
const EVENTS_MAX: u32 = 2000;

/// Where the data directory is, and so what a crash means.
pub(super) enum Site {
    /// The process is killed, and the page cache stays.
    Folder(TempDir),
    /// The power is cut.
    Volume(Volume),
}

impl Site {
    fn name(&self) -> &'static str {
        match self {
            Self::Folder(_) => "kill",
            Self::Volume(volume) => volume.file_system().name(),
        }
    }

    fn root(&self) -> Result<PathBuf> {
        match self {
            Self::Folder(folder) => Ok(folder.path().to_owned()),
            Self::Volume(volume) => volume.path(),
        }
    }

    /// Returns what the child still had to say. The inner error is the engine's fault.
    fn crash(&mut self, child: Child) -> Result<Result<Vec<Event>>> {
        let Self::Volume(volume) = self else {
            return Ok(child.kill(Disk::Working));
        };
        // The child outlives the cut for a moment, and is held to what it acknowledges then.
        volume.cut_power()?;
        let events = child.kill(Disk::Cut);
        volume.remount()?;
        Ok(events)
    }
}

pub(super) struct Rounds {
    site: Site,
    mode: Mode,
    rng: Rng,
    models: [Model; LOGS],
    /// The name of the data directory in use.
    directory: String,
    pub summary: Summary,
}

impl Rounds {
    pub fn new(site: Site, mode: Mode, rng: Rng) -> Self {
        let (models, directory, summary) = Default::default();
        Self {
            site,
            mode,
            rng,
            models,
            directory,
            summary,
        }
    }

    /// A violation goes into the summary, and is no error.
    pub fn play(&mut self, round: u64) -> Result<()> {
        if round.is_multiple_of(ROUNDS_PER_DIRECTORY) {
            if round > 0 {
                fs::remove_dir_all(self.data_dir()?)?;
            }
            // Under a new name, as a power cut may bring the old one back.
            (self.directory, self.models) = (format!("data-{round}"), Default::default());
        }
        let verdict = self.crash()?.and_then(|()| self.check());
        self.summary.count_round(self.site.name(), verdict);
        Ok(())
    }

    fn data_dir(&self) -> Result<PathBuf> {
        Ok(self.site.root()?.join(&self.directory))
    }

    fn spawn(&mut self, idle: bool) -> Result<Child> {
        Child::spawn(&self.data_dir()?, self.mode, self.rng.u64(..), idle)
    }

    fn pause(&mut self, micros_max: u64) {
        thread::sleep(Duration::from_micros(self.rng.u64(..micros_max)));
    }

    /// Crashes a writing child, and sometimes the recovery after it. The inner error is the
    /// engine's fault.
    fn crash(&mut self) -> Result<Result<()>> {
        let child = self.spawn(false)?;
        let wanted = if self.rng.u32(..10) == 0 {
            0
        } else {
            self.rng.u32(..EVENTS_MAX)
        };
        let events: Result<Vec<_>> = (0..wanted).map(|_| child.next_event()).collect();
        let mut events = match events {
            Ok(events) => events,
            Err(violation) => return Ok(Err(violation)),
        };
        self.pause(if wanted == 0 { 15_000 } else { 1000 });
        match self.site.crash(child)? {
            Ok(last) => events.extend(last),
            Err(violation) => return Ok(Err(violation)),
        }
        self.absorb(events);

        if self.rng.u32(..5) == 0 {
            let child = self.spawn(true)?;
            self.pause(15_000);
            return Ok(self.site.crash(child)?.map(|events| self.absorb(events)));
        }
        Ok(Ok(()))
    }

    fn absorb(&mut self, events: Vec<Event>) {
        let (mut has_opened, mut counters) = (false, [0; 3]);
        for event in events {
            match event {
                Event::Opened { io_backend } => {
                    (has_opened, self.summary.io_backend) = (true, Some(io_backend));
                }
                Event::Step { log, step } => {
                    self.models[log].apply(step);
                    match step {
                        Step::Appended { .. } => self.summary.count("acknowledged_batches", 1),
                        Step::Truncated => self.summary.count("truncations", 1),
                        Step::RaisedStart => self.summary.count("raised_starts", 1),
                        Step::Deleted => self.summary.count("deleted_logs", 1),
                        _ => {}
                    }
                }
                Event::Counters {
                    journal_writes,
                    direct_syncs,
                    checkpoints,
                } => {
                    counters = [journal_writes, direct_syncs, checkpoints];
                }
                // Only one that a power cut excuses gets this far.
                Event::Failed(_) => {}
            }
        }
        self.summary.count("crashes", 1);
        self.summary
            .count("crashes_before_open", u64::from(!has_opened));
        for (kind, count) in ["journal_writes", "direct_syncs", "checkpoints"]
            .into_iter()
            .zip(counters)
        {
            self.summary.count(kind, count);
        }
    }

    fn check(&mut self) -> Result<()> {
        let builder = engine_builder(&self.data_dir()?, self.mode);
        let (engine, report) = builder.open().context("the directory does not open")?;
        report
            .findings()
            .iter()
            .for_each(|finding| self.summary.count_finding(finding));
        for (index, model) in self.models.iter_mut().enumerate() {
            let name = partition(index)?;
            let compared = model.check(engine.log(&name).as_ref()).with_context(|| {
                let findings: Vec<_> = report.findings().iter().map(ToString::to_string).collect();
                format!("{name}, after recovery reported {findings:?}")
            })?;
            self.summary.count("compared_batches", compared as u64);
        }
        // Otherwise the next child starts from an unclean stop.
        if self.rng.bool() {
            engine.close()?;
        }
        Ok(())
    }
}
