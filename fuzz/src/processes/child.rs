//! A node's process, as its parent holds it.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::{env, thread};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use super::message::{Reply, Request};

/// A node's next reply, or `None` once it has ended and all its replies have been given.
pub type Event = (u32, Option<Reply>);

/// Dropping it kills the process.
pub struct Child {
    process: process::Child,
    /// A thread does the writing, since the pipe to a frozen node fills up.
    requests: Sender<Request>,
    pub is_ready: bool,
    /// It was told or made to end, so its end is no failure.
    pub is_ending: bool,
}

impl Child {
    pub fn spawn(node: u32, dir: &Path, etcd: &str, events: Sender<Event>) -> Result<Self> {
        let log = (File::options().create(true).append(true)).open(dir.with_extension("log"))?;
        // Unlike its path, this still names the running program after a rebuild.
        let mut process = Command::new("/proc/self/exe")
            .arg0(env::args_os().next().unwrap_or_default())
            .args(["node", "--id", &node.to_string(), "--etcd", etcd, "--dir"])
            .arg(dir)
            // Ctrl-C is for the parent, which would otherwise take it for a crash.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .context("cannot start a node")?;
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (mut stdin, stdout) = pipes.context("a node has no pipes")?;

        let (requests, outbox) = mpsc::channel();
        thread::spawn(move || {
            outbox.iter().try_for_each(|request: Request| {
                let line = serde_json::to_string(&request)? + "\n";
                stdin.write_all(line.as_bytes())
            })
        });
        thread::spawn(move || {
            // A kill can cut the last line short.
            let lines = BufReader::new(stdout).lines();
            let replies = lines.map_while(|line| serde_json::from_str(&line.ok()?).ok());
            let mut all = replies.map(Some).chain([None]);
            all.try_for_each(|reply| events.send((node, reply)))
        });
        Ok(Self {
            process,
            requests,
            is_ready: false,
            is_ending: false,
        })
    }

    /// What an ended node is sent is dropped; its last [`Event`] says so.
    pub fn send(&self, request: Request) {
        _ = self.requests.send(request);
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.process), signal)?)
    }

    pub fn wait(mut self) -> Result<ExitStatus> {
        Ok(self.process.wait()?)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
