//! Runs a client. Each is given the address of a node, so none falls back on `localhost:9092`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tempfile::TempDir;

use crate::harness::eventually_within;

/// A JVM starts slowly on a busy machine.
pub const WAIT_LIMIT: Duration = Duration::from_secs(90);
const CRATE: &str = env!("CARGO_MANIFEST_DIR");

/// A running client. Dropping it kills it and removes its files.
pub struct Program {
    child: Child,
    command: Command,
    stdout: Transcript,
    stderr: Transcript,
    _home: TempDir,
}

/// The lines that a pipe has given so far.
struct Transcript {
    lines: Arc<Mutex<Vec<String>>>,
    reader: JoinHandle<()>,
}

impl Transcript {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let shared = lines.clone();
        let reader = thread::spawn(move || {
            for line in BufReader::new(pipe).lines().map_while(Result::ok) {
                shared.lock().unwrap().push(line);
            }
        });
        Self { lines, reader }
    }

    fn lines(&self) -> Vec<String> {
        self.lines.lock().unwrap().clone()
    }
}

/// What Kafka calls `kafka-TOOL`, where `line` is the tool and its arguments.
pub fn java(node: SocketAddr, line: &str) -> Program {
    let (tool, arguments) = line.split_once(' ').unwrap();
    let mut command = Command::new(Path::new(CRATE).join("../.ci/kafka/kafka"));
    let server = format!("localhost:{}", node.port());
    command.args([tool, "--bootstrap-server", &server]);
    Program::start(command, arguments)
}

/// A class of Kafka's, or a source file. Its `arguments` must name a node.
pub fn java_main(main: &str, arguments: &str) -> Program {
    let mut command = Command::new(Path::new(CRATE).join("../.ci/kafka/kafka"));
    command.args(["java", main]);
    Program::start(command, arguments)
}

/// Kafka itself, as one node.
pub fn kafka_broker(
    plain: SocketAddr,
    controller: SocketAddr,
    settings: impl Iterator<Item = String>,
) -> (Program, TempDir) {
    let (mut command, dir) = (
        Command::new(Path::new(CRATE).join("../.ci/kafka/kafka")),
        tempfile::tempdir().unwrap(),
    );
    command.arg("broker").arg(dir.path());
    command
        .args([plain, controller].map(|it| it.port().to_string()))
        .args(settings);
    (Program::start(command, ""), dir)
}

/// See `with_franz_go/main.go`.
pub fn franz_go(node: SocketAddr, arguments: &str) -> Program {
    let mut command = Command::new("with_franz_go");
    command.arg(node.to_string());
    Program::start(command, arguments)
}

pub fn kcat(node: SocketAddr, arguments: &str) -> Program {
    let mut command = Command::new("kcat");
    command.args(["-F", "/dev/null", "-b", &node.to_string()]);
    Program::start(command, arguments)
}

/// See `with_confluent_kafka.py`.
pub fn confluent(node: SocketAddr, arguments: &str) -> Program {
    python("with_confluent_kafka.py", node, arguments)
}

/// See `with_kafka_python.py`.
pub fn kafka_python(node: SocketAddr, arguments: &str) -> Program {
    python("with_kafka_python.py", node, arguments)
}

/// See `with_kafkajs.js`.
pub fn kafkajs(node: SocketAddr, arguments: &str) -> Program {
    let mut command = Command::new("node");
    command.arg(Path::new(CRATE).join("tests/serve/stock/with_kafkajs.js"));
    command.arg(node.to_string());
    Program::start(command, arguments)
}

/// See `with_kafka_go/main.go`.
pub fn kafka_go(node: SocketAddr, arguments: &str) -> Program {
    let mut command = Command::new("with_kafka_go");
    command.arg(node.to_string());
    Program::start(command, arguments)
}

fn python(script: &str, node: SocketAddr, arguments: &str) -> Program {
    let script = Path::new(CRATE).join("tests/serve/stock").join(script);
    let mut command = Command::new("python3");
    command.arg("-uB").arg(script).arg(node.to_string());
    Program::start(command, arguments)
}

impl Program {
    fn start(mut command: Command, arguments: &str) -> Self {
        // Java unpacks its codecs there, and leaves them if it is killed.
        let home = tempfile::tempdir().unwrap();
        let option = format!("-Djava.io.tmpdir={}", home.path().display());
        command.env("JAVA_TOOL_OPTIONS", option);
        command.args(arguments.split_whitespace());
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let spawned = command.spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self {
            stdout: Transcript::of(child.stdout.take().unwrap()),
            stderr: Transcript::of(child.stderr.take().unwrap()),
            child,
            command,
            _home: home,
        }
    }

    /// Types these lines.
    pub fn feed(&mut self, lines: &[impl AsRef<str>]) -> &mut Self {
        let text = String::from_iter(lines.iter().flat_map(|line| [line.as_ref(), "\n"]));
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin.write_all(text.as_bytes()).unwrap();
        self
    }

    /// What it has printed so far.
    pub fn lines(&self) -> Vec<String> {
        self.stdout.lines()
    }

    /// What it has logged so far.
    pub fn log(&self) -> Vec<String> {
        self.stderr.lines()
    }

    /// What it has printed, once that is at least `count` lines.
    #[track_caller]
    pub fn wait_for_lines(&self, count: usize) -> Vec<String> {
        eventually_within(WAIT_LIMIT, || {
            let has_ended = self.stdout.reader.is_finished();
            let lines = self.lines();
            if lines.len() >= count {
                return Ok(lines);
            }
            assert!(!has_ended, "it ended after {} lines", lines.len());
            Err(format!("it printed {} of {count} lines", lines.len()))
        })
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Returns all that it has printed.
    #[track_caller]
    pub fn kill(mut self) -> Vec<String> {
        self.child.kill().unwrap();
        self.finish();
        self.lines()
    }

    /// Ends its input, and returns all that it has printed once it exits with 0.
    #[track_caller]
    pub fn succeeds(&mut self) -> Vec<String> {
        assert!(self.finish(), "it failed");
        self.lines()
    }

    /// Ends its input, and returns all that it has said once it exits with an error.
    #[track_caller]
    pub fn fails(&mut self) -> String {
        assert!(!self.finish(), "it succeeded");
        [self.lines(), self.log()].concat().join("\n")
    }

    #[track_caller]
    fn finish(&mut self) -> bool {
        self.child.stdin = None;
        let status = eventually_within(WAIT_LIMIT, || {
            let is_read = self.stdout.reader.is_finished() && self.stderr.reader.is_finished();
            let status = self.child.try_wait().unwrap().filter(|_| is_read);
            status.ok_or("it is still running")
        });
        status.success()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- {:?}", self.command);
            for lines in [self.lines(), self.log()] {
                let tail = &lines[lines.len().saturating_sub(40)..];
                tail.iter().for_each(|line| eprintln!("{line:.400}"));
            }
        }
    }
}
