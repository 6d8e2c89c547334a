//! The real binary, in a temporary folder and on free loopback ports.

use std::fmt::Debug;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use strandline_engine::{Engine, PartitionName, ReplicaLog};
use tempfile::TempDir;

use crate::client::Client;

pub const WAIT_LIMIT: Duration = Duration::from_secs(30);

/// Tries until it succeeds, and fails the test with the last error if that takes too long.
#[track_caller]
pub fn eventually<T, E: Debug>(attempt: impl FnMut() -> Result<T, E>) -> T {
    eventually_within(WAIT_LIMIT, attempt)
}

#[track_caller]
pub fn eventually_within<T, E: Debug>(
    limit: Duration,
    mut attempt: impl FnMut() -> Result<T, E>,
) -> T {
    let deadline = Instant::now() + limit;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(Instant::now() < deadline, "gave up: {error:?}"),
        }
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn eventually_eq<T: PartialEq + Debug>(mut look: impl FnMut() -> T, expected: T) {
    eventually(|| match look() {
        found if found == expected => Ok(()),
        found => Err(format!("found {found:?}, expected {expected:?}")),
    });
}

/// `strandline serve` on `dir`, with a small journal and `settings`.
pub fn serve(dir: &Path, settings: &[impl AsRef<str>]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline"));
    command.arg("serve").arg("--data-dir").arg(dir);
    command.args(["--set", "journal.bytes=1048576"]);
    for setting in settings {
        command.args(["--set", setting.as_ref()]);
    }
    command
}

/// A running `strandline serve`. Dropping it kills it.
pub struct Process {
    child: Child,
    stderr: Arc<Mutex<String>>,
    /// Where each of its nodes listens.
    pub addresses: Vec<SocketAddr>,
}

impl Process {
    /// Returns once it is ready.
    pub fn start(command: &mut Command) -> Self {
        let mut process = Self::spawn(command);
        let ready = process.wait_for_line("ready on ");
        let addresses = ready.trim_start_matches("ready on ").split(',');
        process.addresses = addresses.map(|text| text.parse().unwrap()).collect();
        process
    }

    /// Returns at once, with no addresses.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let stderr = Arc::new(Mutex::new(String::new()));
        let process = Self {
            child,
            stderr: stderr.clone(),
            addresses: Vec::new(),
        };
        thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                *stderr.lock().unwrap() += &(line + "\n");
            }
        });
        process
    }

    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().clone()
    }

    /// The first line on stderr that holds `text`.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        eventually(|| {
            let stderr = self.stderr();
            let line = stderr.lines().find(|line| line.contains(text));
            (line.map(str::to_owned)).ok_or_else(|| format!("no line has {text:?}"))
        })
    }

    /// Where a node's listener of this name is.
    pub fn listener(&self, node: usize, name: &str) -> SocketAddr {
        let line = self.wait_for_line(&format!("started node={node} "));
        let mut listeners = line.split_once("listen=").unwrap().1.split([',', ' ']);
        listeners
            .find_map(|it| it.strip_prefix(name)?.strip_prefix("://")?.parse().ok())
            .unwrap()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once it does nothing more, until SIGCONT.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED).unwrap();
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait()
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually(|| self.child.try_wait().unwrap().ok_or("it is still running"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- the broker's stderr\n{}", self.stderr());
        }
    }
}

/// Nodes 1 to N in one process.
pub struct Cluster {
    pub process: Process,
    command: Command,
    pub dir: TempDir,
}

impl Cluster {
    pub fn start(nodes: usize, settings: &[&str]) -> Self {
        Self::start_with(nodes, settings, &[])
    }

    pub fn start_with(nodes: usize, settings: &[impl AsRef<str>], flags: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut command = serve(dir.path(), settings);
        command.args(["--listen", "127.0.0.1:0", "--nodes", &nodes.to_string()]);
        let process = Process::start(command.args(flags));
        Self {
            process,
            command,
            dir,
        }
    }

    /// Starts it again, on other ports, once it has been stopped.
    pub fn start_again(&mut self) {
        self.process = Process::start(&mut self.command);
    }

    /// Restarts a lone node, and meanwhile has `change` write what no client can. It is given a way
    /// to open partition 0 of a topic.
    pub fn change_logs(&mut self, change: impl FnOnce(&dyn Fn(&str) -> ReplicaLog)) {
        self.process.stop(Signal::TERM);
        let builder = Engine::builder(self.dir.path().join("node-1"));
        let (engine, _) = builder.journal_bytes(1 << 20).open().unwrap();
        let claim = engine.claim_for_repair().unwrap();
        change(&|topic| claim.log(&PartitionName::new(topic, 0).unwrap()).unwrap());
        engine.close().unwrap();
        self.start_again();
    }

    pub fn connect(&self, node: i32) -> Client {
        Client::connect(self.process.addresses[node as usize - 1])
    }

    /// A connection to the partition's leader, once it has one that knows the topic.
    pub fn leader(&self, topic: &str, partition: usize) -> Client {
        eventually(|| {
            let mut nodes = 1..=self.process.addresses.len() as i32;
            let leader = nodes.find_map(|node| {
                let mut client = self.connect(node);
                let leader = client.topic(topic).partitions.get(partition)?.leader_id;
                (leader == node).then_some(client)
            });
            leader.ok_or("no leader")
        })
    }

    /// One node, with a topic `t` of one partition, and a connection to it.
    pub fn with_topic(settings: &[&str]) -> (Self, Client) {
        let cluster = Self::start(1, settings);
        cluster.connect(1).create("t", 1, &[]);
        let client = cluster.leader("t", 0);
        (cluster, client)
    }
}
