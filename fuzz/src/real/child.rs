//! The parent's hold on a child process that runs the workload.

use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::event::Event;
use super::workload::{FAILED, Mode};
use crate::child::{Process, own_program};

const WAIT_LIMIT: Duration = Duration::from_secs(60);

/// Dropping it kills it.
pub(super) struct Child {
    process: Process,
    events: Receiver<Result<Event>>,
}

/// What has become of the child's disk when it is killed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Disk {
    Working,
    /// The engine has good reason to fail.
    Cut,
}

impl Child {
    /// Runs this program again. An `idle` child only recovers the directory.
    pub fn spawn(dir: &Path, mode: Mode, seed: u64, idle: bool) -> Result<Self> {
        let mode = match mode {
            Mode::Fsync => "fsync",
            Mode::PageCache => "page-cache",
        };
        let mut command = own_program();
        command.arg("workload").arg(dir);
        command.args([mode, &seed.to_string()]);
        Self::run(command.args(idle.then_some("--idle")))
    }

    fn run(command: &mut Command) -> Result<Self> {
        let mut process = Process::spawn(command).context("cannot start the child")?;
        let mut messages = process.take_messages()?;
        let (sender, events) = mpsc::channel();
        thread::spawn(move || messages.try_for_each(|event| sender.send(event)));
        Ok(Self { process, events })
    }

    /// The next event of a child that has no reason to stop.
    pub fn next_event(&self) -> Result<Event> {
        match self.events.recv_timeout(WAIT_LIMIT) {
            Ok(Ok(Event::Failed(error))) => bail!("the engine failed before any crash: {error}"),
            Ok(event) => event,
            Err(RecvTimeoutError::Timeout) => bail!("the engine has hung"),
            Err(RecvTimeoutError::Disconnected) => bail!("the child died before any crash"),
        }
    }

    /// Kills it, and returns the events that were still to be read. An error is a violation.
    pub fn kill(mut self, disk: Disk) -> Result<Vec<Event>> {
        self.process.kill()?;
        let status = self.process.wait()?;
        let events = self.events.iter().collect::<Result<Vec<_>>>()?;
        let failure = events.iter().find_map(|event| match event {
            Event::Failed(error) => Some(error),
            _ => None,
        });
        match failure {
            Some(error) if disk == Disk::Working => {
                bail!("the engine failed before any crash: {error}")
            }
            Some(_) if status.code() == Some(FAILED) => {}
            _ => (self.process.require_good_end()).context("the child failed")?,
        }
        Ok(events)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Stdio;

    use super::*;

    /// On a child that has reported a failure, and then ended by `ending`.
    fn verdict(ending: &str, disk: Disk) -> Result<String> {
        let script = format!(r#"echo '{{"Failed":"no disk"}}'; {ending}"#);
        let mut command = Command::new("sh");
        let mut child = Child::run(command.args(["-c", &script]).stdout(Stdio::piped()))?;
        child.process.wait()?;
        let killed = child.kill(disk);
        Ok(killed.map_or_else(|error| format!("{error:#}"), |_| "fine".to_owned()))
    }

    #[test]
    fn a_power_cut_excuses_a_failure_but_no_panic() -> Result<()> {
        assert_eq!(verdict("exit 1", Disk::Cut)?, "fine");
        assert!(verdict("exit 1", Disk::Working)?.ends_with("before any crash: no disk"));
        assert!(verdict("exit 101", Disk::Cut)?.ends_with("it panicked"));
        Ok(())
    }
}
