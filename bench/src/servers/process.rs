//! A child process, and what it costs.

use std::fs::{self, File};
use std::iter::Sum;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};

const LINES_SHOWN: usize = 20;
/// Of `utime` and `stime`, among the fields of `/proc/PID/stat` that follow the program's name.
const CPU_FIELDS: std::ops::Range<usize> = 11..13;

/// Dropping it kills it.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// Since its start, in user space and in the kernel.
    pub cpu: Duration,
    /// Resident now, and backed by no file.
    pub anonymous_bytes: u64,
}

impl Process {
    /// What it prints goes to a file in `dir`, and is shown if it fails.
    pub fn start(name: &str, command: &mut Command, dir: &Path) -> Result<Self> {
        let log = dir.join(format!("{name}.log"));
        let file = File::create(&log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?);
        let child = (command.stderr(file).spawn())
            .with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let name = name.to_owned();
        Ok(Self { name, child, log })
    }

    /// Waits for it to end well, and returns what it printed.
    pub fn finish(mut self) -> Result<String> {
        let status = self.child.wait()?;
        ensure!(status.success(), self.failure(status));
        Ok(fs::read_to_string(&self.log)?)
    }

    pub fn require_running(&mut self) -> Result<()> {
        let status = self.child.try_wait()?;
        status.map_or(Ok(()), |status| Err(self.failure(status)))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn usage(&self) -> Result<Usage> {
        usage_of(self.child.id()).with_context(|| format!("{} has ended", self.name))
    }

    fn failure(&self, status: ExitStatus) -> anyhow::Error {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
        anyhow!("{} ended with {status}:\n{last}", self.name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if it has ended already.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Usage {
    /// Of the benchmark itself.
    pub fn own() -> Result<Self> {
        usage_of(std::process::id()).context("cannot read /proc")
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::default(), |total, usage| Self {
            cpu: total.cpu + usage.cpu,
            anonymous_bytes: total.anonymous_bytes + usage.anonymous_bytes,
        })
    }
}

fn usage_of(id: u32) -> Option<Usage> {
    let read = |file| fs::read_to_string(format!("/proc/{id}/{file}")).ok();
    let (stat, status) = (read("stat")?, read("status")?);
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let ticks = (fields.get(CPU_FIELDS)?.iter()).map(|field| field.parse::<u64>().ok());
    let ticks: u64 = ticks.sum::<Option<_>>()?;
    let anonymous = (status.lines()).find_map(|line| line.strip_prefix("RssAnon:"))?;
    let kibibytes: u64 = anonymous.trim().strip_suffix(" kB")?.parse().ok()?;
    Some(Usage {
        cpu: Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64),
        anonymous_bytes: kibibytes << 10,
    })
}
