//! Starts, harms and inspects the nodes. Whatever it waits for, the load runs meanwhile.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use rustix::process::Signal;
use tempfile::TempDir;

use super::child::{Child, Event};
use super::client::Client;
use super::etcd::Etcd;
use super::message::{NODES, Reply, Request, View, partition_name};
use crate::child;

/// Anything that takes longer counts as stuck.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The run was ended by a signal, and has found nothing.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Dropping it kills every process and removes their files.
pub struct Cluster {
    pub client: Client,
    partitions: u32,
    children: BTreeMap<u32, Child>,
    events: (Sender<Event>, Receiver<Event>),
    answer: Option<Result<Vec<View>, String>>,
    is_interrupted: Arc<AtomicBool>,
    etcd: Etcd,
    dir: TempDir,
}

impl Cluster {
    /// Starts etcd and the nodes, and creates a partition for each of these preferred leaders.
    pub fn new(leaders: Vec<u32>, writers_per_partition: usize) -> Result<Self> {
        let is_interrupted = child::catch_interrupts()?;
        let partitions = leaders.len().try_into()?;
        let mut cluster = Self {
            client: Client::new(partitions, writers_per_partition),
            partitions,
            children: BTreeMap::new(),
            events: mpsc::channel(),
            answer: None,
            is_interrupted,
            dir: TempDir::with_prefix("strandline-processes-")?,
            etcd: Etcd::start()?,
        };
        cluster.start(&NODES)?;
        cluster.ask(NODES[0], Request::Create { leaders })?;
        cluster.wait_until_in_sync(&NODES)?;
        Ok(cluster)
    }

    /// Leaves the nodes' data and logs on disk, unless `error` is no fault of theirs, and says where.
    pub fn keep_evidence(&mut self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<Interrupted>() {
            return error;
        }
        self.dir.disable_cleanup(true);
        let dir = self.dir.path().display();
        anyhow!("{error:#}\nThe nodes' data and logs are in {dir}")
    }

    fn data_dir(&self, node: u32) -> PathBuf {
        self.dir.path().join(format!("node-{node}"))
    }

    fn child(&mut self, node: u32) -> Result<&mut Child> {
        (self.children.get_mut(&node)).with_context(|| format!("node {node} is not running"))
    }
}

/// Faults.
impl Cluster {
    pub fn start(&mut self, nodes: &[u32]) -> Result<()> {
        for &node in nodes {
            let (dir, events) = (self.data_dir(node), self.events.0.clone());
            let child = Child::spawn(node, &dir, &self.etcd.endpoint(), events)?;
            self.children.insert(node, child);
        }
        self.run_until("the nodes to start", |cluster| {
            cluster.children.values().all(|child| child.is_ready)
        })
    }

    pub fn kill(&mut self, nodes: &[u32]) -> Result<()> {
        for &node in nodes {
            self.child(node)?.is_ending = true;
            self.child(node)?.process.kill()?;
        }
        self.wait_until_ended()
    }

    pub fn shut_down(&mut self, node: u32) -> Result<()> {
        self.child(node)?.is_ending = true;
        self.child(node)?.send(Request::Stop);
        self.wait_until_ended()
    }

    pub fn freeze(&mut self, node: u32, span: Duration) -> Result<()> {
        self.child(node)?.process.signal(Signal::STOP)?;
        self.run_for(span)?;
        self.child(node)?.process.signal(Signal::CONT)
    }

    /// The node must have ended.
    pub fn wipe(&mut self, node: u32) -> Result<()> {
        Ok(fs::remove_dir_all(self.data_dir(node))?)
    }
}

/// Waiting.
impl Cluster {
    pub fn run_for(&mut self, span: Duration) -> Result<()> {
        let end = Instant::now() + span;
        while Instant::now() < end {
            self.step(end)?;
        }
        Ok(())
    }

    fn run_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        let deadline = Instant::now() + TIME_LIMIT;
        while !is_done(self) {
            ensure!(Instant::now() < deadline, "timed out waiting for {what}");
            self.step(deadline)?;
        }
        Ok(())
    }

    fn wait_until_ended(&mut self) -> Result<()> {
        self.run_until("a node to end", |cluster| {
            !cluster.children.values().any(|child| child.is_ending)
        })
    }

    /// Waits until every partition has acknowledged a write sent since the client's stopwatch
    /// started, and says how long that took.
    pub fn wait_for_writes(&mut self) -> Result<Duration> {
        let resumed_after = |cluster: &Self| cluster.client.stopwatch().resumed_after;
        self.run_until("writes to succeed", |it| resumed_after(it).is_some())?;
        resumed_after(self).context("writes did not resume")
    }

    pub fn wait_for_acknowledgement(&mut self) -> Result<()> {
        let count = |cluster: &Self| cluster.client.ledger.tally.acknowledged;
        let before = count(self);
        self.run_until("a write to succeed", |cluster| count(cluster) > before)
    }

    pub fn wait_until_in_sync(&mut self, nodes: &[u32]) -> Result<()> {
        self.wait_for_views("rejoin", nodes, |view, _| view.is_in_sync)
    }

    /// Waits until `holds` for each node's view of each partition, given the first node's too.
    fn wait_for_views(
        &mut self,
        verb: &str,
        nodes: &[u32],
        holds: impl Fn(&View, &View) -> bool,
    ) -> Result<()> {
        let deadline = Instant::now() + TIME_LIMIT;
        loop {
            let surveys = nodes.iter().map(|&node| self.ask(node, Request::Survey));
            let surveys = surveys.collect::<Result<Vec<_>>>()?;
            let is_ready = |views: &[View]| {
                let mut pairs = views.iter().zip(&surveys[0]);
                views.len() == self.partitions as usize && pairs.all(|(it, first)| holds(it, first))
            };
            let Some(late) = surveys.iter().position(|views| !is_ready(views)) else {
                return Ok(());
            };
            if Instant::now() > deadline {
                let mut pairs = surveys[late].iter().zip(&surveys[0]);
                let view = pairs.find_map(|(it, first)| (!holds(it, first)).then_some(it));
                bail!("node {} did not {verb}: {view:?}", nodes[late]);
            }
            self.run_for(POLL_INTERVAL)?;
        }
    }

    pub fn ask(&mut self, node: u32, request: Request) -> Result<Vec<View>> {
        self.child(node)?.send(request);
        self.run_until("a node to answer", |cluster| cluster.answer.is_some())?;
        let answer = self.answer.take().context("no answer")?;
        answer.map_err(|error| anyhow!("node {node}: {error}"))
    }

    /// Sends the writes that are due, and takes in at most one event.
    fn step(&mut self, deadline: Instant) -> Result<()> {
        ensure!(!self.is_interrupted.load(Ordering::Relaxed), Interrupted);
        let is_up = |node| self.children.get(&node).is_some_and(|child| child.is_ready);
        while let Some((node, write)) = self.client.poll_write(is_up) {
            self.children[&node].send(write);
        }
        let wake_at = self.client.next_due().unwrap_or(deadline).min(deadline);
        let wait = wake_at.saturating_duration_since(Instant::now());
        match self.events.1.recv_timeout(wait.min(POLL_INTERVAL)) {
            Ok((node, Some(Reply::Ready))) => self.child(node)?.is_ready = true,
            Ok((_, Some(Reply::Written { id, outcome }))) => {
                self.client.handle_outcome(id, outcome);
            }
            Ok((_, Some(Reply::Answered(answer)))) => self.answer = Some(answer),
            Ok((node, None)) => self.reap(node)?,
            Err(_) => {}
        }
        Ok(())
    }

    fn reap(&mut self, node: u32) -> Result<()> {
        self.client.handle_ended(node);
        let mut child = self.children.remove(&node).context("a node ended twice")?;
        let status = child.process.wait()?;
        ensure!(child.is_ending, "node {node} ended with {status}");
        (child.process.require_good_end()).with_context(|| format!("node {node} failed"))
    }
}

/// Checks.
impl Cluster {
    /// Pauses the load until the replicas are level, and checks what each of them serves.
    pub fn check_reads(&mut self) -> Result<()> {
        let pace = self.client.pace.take();
        self.run_until("every write's answer", |cluster| cluster.client.is_idle())?;
        self.wait_for_views("catch up", &NODES, |view, first| {
            view.is_in_sync && view.high_watermark == view.end && view.end == first.end
        })?;
        self.check_copies(Self::export)?;
        let views = self.ask(NODES[0], Request::Survey)?;
        if let Some(view) = views.iter().find(|view| view.is_unclean) {
            bail!("there was an unclean election: {view:?}");
        }
        self.client.pace = pace;
        Ok(())
    }

    /// Checks the reads, shuts the nodes down, and checks their segment files too.
    pub fn finish(&mut self) -> Result<()> {
        self.client.pace = None;
        self.check_reads()?;
        (NODES.iter()).try_for_each(|&node| self.shut_down(node))?;
        self.check_copies(Self::segments)
    }

    fn check_copies(&mut self, copy: fn(&mut Self, u32, u32) -> Result<Bytes>) -> Result<()> {
        for partition in 0..self.partitions {
            let copies = NODES.iter().map(|&node| copy(self, node, partition));
            let copies = copies.collect::<Result<Vec<_>>>()?;
            let checked = self.client.ledger.check(partition, &copies);
            checked.with_context(|| format!("partition {partition}"))?;
        }
        Ok(())
    }

    fn export(&mut self, node: u32, partition: u32) -> Result<Bytes> {
        let path = self.dir.path().join("export");
        let to = path.clone();
        self.ask(node, Request::Export { partition, to })?;
        let bytes = fs::read(&path)?;
        // Overwriting the file would make the file system flush it.
        fs::remove_file(path)?;
        Ok(bytes.into())
    }

    fn segments(&mut self, node: u32, partition: u32) -> Result<Bytes> {
        let name = partition_name(partition)?.to_string();
        let entries = fs::read_dir(self.data_dir(node).join(name))?;
        let mut paths = (entries.map(|entry| Ok(entry?.path()))).collect::<Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|it| it == "log"));
        paths.sort();
        let files = paths.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?;
        Ok(files.concat().into())
    }
}
