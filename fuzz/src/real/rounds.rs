//! The parent's side: write, crash, recover, compare, and again.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use fastrand::Rng;
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::TempDir;

use super::child::Child;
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

    /// Returns what the child still had to say.
    fn crash(&mut self, child: Child) -> Result<Vec<Event>> {
        let Self::Volume(volume) = self else {
            return child.kill();
        };
        // The child outlives the cut for a moment, and is held to what it acknowledges then.
        volume.cut_power()?;
        let events = child.kill()?;
        volume.remount()?;
        Ok(events)
    }
}

pub(super) struct Campaign {
    rng: Rng,
    mode: Mode,
    models: [Model; LOGS],
    /// The name of the data directory in use.
    directory: String,
    summary: Summary,
    started: Instant,
    progress: ProgressBar,
    is_interrupted: Arc<AtomicBool>,
}

impl Campaign {
    /// From now on Ctrl-C ends the campaign after the round in hand, so that it can clean up.
    pub fn new(seed: u64, mode: Mode, rounds: u64) -> Result<Self> {
        let is_interrupted = Arc::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
        }
        let style = ProgressStyle::with_template("{bar:30} {elapsed} {pos}/{len} rounds")?;
        Ok(Self {
            rng: Rng::with_seed(seed),
            mode,
            models: Default::default(),
            directory: String::new(),
            summary: Summary::new(seed),
            started: Instant::now(),
            progress: ProgressBar::new(rounds).with_style(style),
            is_interrupted,
        })
    }

    /// Stops at the first violation. An error means that the test could not be carried out.
    pub fn run(&mut self, site: &mut Site, rounds: u64) -> Result<()> {
        for round in 0..rounds {
            self.summary.interrupted = self.is_interrupted.load(Relaxed);
            if !self.summary.passed() {
                break;
            }
            if round % ROUNDS_PER_DIRECTORY == 0 {
                if round > 0 {
                    fs::remove_dir_all(self.data_dir(site)?)?;
                }
                // Under a new name, as a power cut may bring the old one back.
                (self.directory, self.models) = (format!("data-{round}"), Default::default());
            }
            let verdict = self.crash(site)?.and_then(|()| self.check(site));
            self.summary.count_round(site.name(), verdict);
            self.progress.inc(1);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Summary {
        self.progress.finish_and_clear();
        self.summary.elapsed = self.started.elapsed();
        self.summary
    }

    fn data_dir(&self, site: &Site) -> Result<PathBuf> {
        Ok(site.root()?.join(&self.directory))
    }

    fn spawn(&mut self, site: &Site, idle: bool) -> Result<Child> {
        Child::spawn(&self.data_dir(site)?, self.mode, self.rng.u64(..), idle)
    }

    fn pause(&mut self, micros_max: u64) {
        thread::sleep(Duration::from_micros(self.rng.u64(..micros_max)));
    }

    /// Crashes a writing child, and sometimes the recovery after it. The inner error is the
    /// engine's fault.
    fn crash(&mut self, site: &mut Site) -> Result<Result<()>> {
        let child = self.spawn(site, false)?;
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
        events.extend(site.crash(child)?);
        self.absorb(events);

        if self.rng.u32(..5) == 0 {
            let child = self.spawn(site, true)?;
            self.pause(15_000);
            let events = site.crash(child)?;
            self.absorb(events);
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

    fn check(&mut self, site: &Site) -> Result<()> {
        let builder = engine_builder(&self.data_dir(site)?, self.mode);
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
