//! Child processes: the parent's hold on one, and what each side does about signals and panics.

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{env, panic};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// As for a panic on the main thread.
const PANICKED: i32 = 101;

/// Dropping it kills it.
pub struct Process {
    child: process::Child,
    was_killed: bool,
}

/// Runs this program again, with a pipe for its standard output.
pub fn own_program() -> Command {
    // Unlike its path, this still names the running program after a rebuild.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(env::args_os().next().unwrap_or_default());
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    command
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // In a group of its own, it gets no Ctrl-C that would look like a failure.
        Ok(Self {
            child: command.process_group(0).spawn()?,
            was_killed: false,
        })
    }

    pub fn take_input(&mut self) -> Result<ChildStdin> {
        self.child.stdin.take().context("the child has no pipe")
    }

    /// What it prints, as one line of JSON each.
    pub fn take_messages<T: DeserializeOwned>(
        &mut self,
    ) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
        let pipe = self.child.stdout.take().context("the child has no pipe")?;
        let lines = BufReader::new(pipe).lines();
        Ok(lines.map(|line| Ok(serde_json::from_str(&line?)?)))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn is_running(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_none())
    }

    /// Sends SIGKILL, unless it has ended.
    pub fn kill(&mut self) -> Result<()> {
        self.was_killed |= self.is_running()?;
        Ok(self.child.kill()?)
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self.child.wait()?)
    }

    /// Waits, and fails unless it ended with success or by [`kill`](Self::kill).
    pub fn require_good_end(&mut self) -> Result<()> {
        let status = self.wait()?;
        ensure!(status.code() != Some(PANICKED), "it panicked");
        let is_our_doing = self.was_killed && status.signal() == Some(Signal::KILL.as_raw());
        ensure!(status.success() || is_our_doing, "it ended with {status}");
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// For a child: a panic on any thread ends the process, which would otherwise merely look slow.
pub fn exit_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        process::exit(PANICKED);
    }));
}

/// For a parent: from now on Ctrl-C and its like only set this flag, so that it can clean up.
pub fn catch_interrupts() -> Result<Arc<AtomicBool>> {
    let is_interrupted = Arc::default();
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
    }
    Ok(is_interrupted)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Result<Process> {
        let script = format!("ulimit -c 0; {script}");
        Ok(Process::spawn(Command::new("sh").args(["-c", &script]))?)
    }

    #[test]
    fn only_success_or_our_own_kill_is_a_good_end() -> Result<()> {
        shell("exit 0")?.require_good_end()?;
        let mut sleeper = shell("exec sleep 60")?;
        sleeper.kill()?;
        sleeper.require_good_end()?;
        for (script, cause) in [
            ("exit 1", "exit status: 1"),
            ("exit 101", "panicked"),
            ("kill -s ABRT $$", "SIGABRT"),
            ("kill -s SEGV $$", "SIGSEGV"),
            ("kill -s KILL $$", "SIGKILL"),
        ] {
            let mut process = shell(script)?;
            process.wait()?;
            process.kill()?;
            let verdict = format!("{:?}", process.require_good_end());
            assert!(verdict.contains(cause), "{script}: {verdict}");
        }
        Ok(())
    }
}
