//! Log directories to look at, and the command that looks.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use strandline_engine::{Batch, Engine, Log, LogConfig, NewLog};

pub const FIRST_SEGMENT: &str = "t-0/00000000000000000000.log";
pub const LAST_SEGMENT: &str = "t-0/00000000000000000006.log";

/// A log directory with the partition `t-0`, whose segments hold three batches each.
pub struct LogDir(tempfile::TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, 0, "{self:?}");
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, reason: &str) -> Self {
        assert!(
            self.code == code && self.stderr.contains(reason),
            "{self:?}"
        );
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in {self:?}");
        self
    }

    /// The flag that accepts what a command has shown, and has refused to do unasked.
    #[track_caller]
    pub fn consent(self) -> String {
        let refusal = self.fails(1, "nothing was done").stderr;
        refusal.split_whitespace().last().unwrap().to_owned()
    }
}

/// The records at `base` and the offset after it, whose values are their offsets.
pub fn pair(base: u64) -> Batch {
    let mut batch = Batch::builder().timestamp(1000);
    for offset in base..base + 2 {
        batch.push(None, Some(offset.to_string().as_bytes()));
    }
    batch.build().unwrap()
}

pub fn lines(offsets: std::ops::Range<u64>) -> String {
    offsets.map(|offset| format!("{offset}\n")).collect()
}

/// The size of each batch below offset 10.
pub fn pair_len() -> usize {
    pair(0).bytes().len()
}

impl LogDir {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Holds the offsets up to 10.
    pub fn closed() -> Self {
        let dir = Self::empty();
        dir.fill().0.close().unwrap();
        dir
    }

    /// The same, with the engine still running, and no checkpoint since the log was created.
    pub fn fill(&self) -> (Engine, Log) {
        let config = LogConfig::default().segment_bytes(3 * pair_len() as u32);
        let (engine, log) = self.create(config.index_interval_bytes(0));
        for base in [0, 2, 4, 6, 8] {
            log.append(pair(base)).unwrap();
        }
        (engine, log)
    }

    pub fn create(&self, config: LogConfig) -> (Engine, Log) {
        let builder = Engine::builder(self.0.path()).journal_bytes(128 << 10);
        let never = std::time::Duration::from_secs(3600);
        let (engine, _) = builder.checkpoint_interval(never).open().unwrap();
        let new = NewLog::new("t-0".parse().unwrap()).config(config);
        let log = engine.create_log(new).blocking().unwrap();
        (engine, log)
    }

    /// Leaves only what Kafka would have written.
    pub fn remove_our_files(&self) {
        for name in ["state-a", "state-b", "journal"] {
            fs::remove_file(self.path(&format!("strandline.{name}"))).unwrap();
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn edit(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path(name)).unwrap();
        edit(&mut bytes);
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Runs the command in this directory, and checks that it changes no file.
    pub fn run(&self, arguments: &str) -> Outcome {
        let before = files(self.0.path());
        let outcome = run_in(self.0.path(), arguments);
        assert!(files(self.0.path()) == before, "{arguments} changed a file");
        outcome
    }
}

pub fn command(dir: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline"));
    command.current_dir(dir).args(arguments.split_whitespace());
    command
}

pub fn run_in(dir: &Path, arguments: &str) -> Outcome {
    let output = command(dir, arguments).output().unwrap();
    Outcome {
        code: output.status.code().unwrap(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

pub fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let within = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => BTreeMap::from([(path.clone(), fs::read(path).unwrap())]),
    };
    paths.flat_map(within).collect()
}
