//! Kafka's programs, as `.ci/kafka/kafka` runs them.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

const WAIT_LIMIT: Duration = Duration::from_secs(120);

const BROKER_SETTINGS: [&str; 10] = [
    "log.retention.ms=-1",
    "log.initial.task.delay.ms=0",
    "log.retention.check.interval.ms=200",
    "log.flush.start.offset.checkpoint.interval.ms=200",
    "log.cleaner.backoff.ms=50",
    "log.cleaner.dedupe.buffer.size=2000000",
    // Nothing is compacted until a topic asks for it.
    "log.cleaner.min.cleanable.ratio=1",
    // A copy of the directory would hold 20 MiB for each partition.
    "log.index.size.max.bytes=65536",
    "transaction.state.log.num.partitions=1",
    "auto.create.topics.enable=false",
];

pub fn kafka(subcommand: &str) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/kafka/kafka"));
    command.arg(subcommand);
    command
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + WAIT_LIMIT;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A child that is killed when it is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Broker {
    process: Process,
    pub port: u16,
    pub log_dir: PathBuf,
    output: PathBuf,
}

impl Broker {
    /// Starts a broker on the files in `home`, and waits until it listens.
    pub fn start(home: &Path) -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port());
        let output = home.join("output");
        let file = File::create(&output).unwrap();
        let mut command = kafka("broker");
        command.arg(home).args(ports.map(|port| port.to_string()));
        command.args(BROKER_SETTINGS);
        command.stdout(file.try_clone().unwrap()).stderr(file);
        let mut broker = Self {
            process: Process(command.spawn().unwrap()),
            port: ports[0],
            log_dir: home.join("logs"),
            output,
        };
        wait_until("Kafka listens", || {
            assert!(!broker.has_exited(), "Kafka did not start");
            TcpStream::connect(("127.0.0.1", broker.port)).is_ok()
        });
        broker
    }

    fn has_exited(&mut self) -> bool {
        self.process.0.try_wait().unwrap().is_some()
    }

    /// Its warnings and errors so far.
    pub fn output(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }

    pub fn stop(mut self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
        wait_until("Kafka exits", || self.has_exited());
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("Kafka's output:\n{}", self.output());
        }
    }
}
