//! A node's process, as its parent holds it.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::sync::mpsc::{self, Sender};
use std::thread;

use anyhow::{Context, Result};

use super::message::{Reply, Request};
use crate::child::{Process, own_program};

/// A node's next reply, or `None` once it has ended and all its replies have been given.
pub type Event = (u32, Option<Reply>);

/// Dropping it kills the process.
pub struct Child {
    pub process: Process,
    /// A thread does the writing, since the pipe to a frozen node fills up.
    requests: Sender<Request>,
    pub is_ready: bool,
    /// It was told or made to end, so its end is no failure.
    pub is_ending: bool,
}

impl Child {
    pub fn spawn(node: u32, dir: &Path, etcd: &str, events: Sender<Event>) -> Result<Self> {
        let log = (File::options().create(true).append(true)).open(dir.with_extension("log"))?;
        let mut command = own_program();
        command.args(["node", "--id", &node.to_string(), "--etcd", etcd, "--dir"]);
        command.arg(dir).stdin(Stdio::piped()).stderr(log);
        let mut process = Process::spawn(&mut command).context("cannot start a node")?;
        let (mut stdin, messages) = (process.take_input()?, process.take_messages()?);

        let (requests, outbox) = mpsc::channel();
        thread::spawn(move || {
            outbox.iter().try_for_each(|request: Request| {
                let line = serde_json::to_string(&request)? + "\n";
                stdin.write_all(line.as_bytes())
            })
        });
        thread::spawn(move || {
            // A kill can cut the last line short.
            let replies = messages.map_while(Result::ok);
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
}
