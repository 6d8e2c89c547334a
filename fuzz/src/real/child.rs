//! The parent's hold on a child process that runs the workload.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::event::Event;
use super::workload::Mode;

const PATIENCE: Duration = Duration::from_secs(60);
const PANICKED: i32 = 101;

/// Dropping it kills it.
pub(super) struct Child {
    process: process::Child,
    events: Receiver<Result<Event>>,
}

impl Child {
    /// Runs this program again. An `idle` child only recovers the directory.
    pub fn spawn(dir: &Path, mode: Mode, seed: u64, idle: bool) -> Result<Self> {
        let mode = match mode {
            Mode::Fsync => "fsync",
            Mode::PageCache => "page-cache",
        };
        // By this name the program is found even if it has been rebuilt since it started.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg("workload")
            .arg(dir)
            .args([mode, &seed.to_string()]);
        command.args(idle.then_some("--idle"));
        // In a group of its own, it gets no Ctrl-C that would look like a failure.
        command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        let mut process = command.spawn().context("cannot start the child")?;

        let pipe = BufReader::new(process.stdout.take().context("the child has no pipe")?);
        let (sender, events) = mpsc::channel();
        thread::spawn(move || {
            let mut events = pipe.lines().map(|line| Ok(serde_json::from_str(&line?)?));
            events.try_for_each(|event| sender.send(event))
        });
        Ok(Self { process, events })
    }

    /// The next event of a child that has no reason to stop.
    pub fn next_event(&self) -> Result<Event> {
        match self.events.recv_timeout(PATIENCE) {
            Ok(Ok(Event::Failed(error))) => bail!("the engine failed before any crash: {error}"),
            Ok(event) => event,
            Err(RecvTimeoutError::Timeout) => bail!("the engine has hung"),
            Err(RecvTimeoutError::Disconnected) => bail!("the child died before any crash"),
        }
    }

    /// Kills it, and returns the events that were still to be read.
    pub fn kill(mut self) -> Result<Vec<Event>> {
        self.process.kill()?;
        ensure!(
            self.process.wait()?.code() != Some(PANICKED),
            "the child panicked"
        );
        self.events.iter().collect()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
