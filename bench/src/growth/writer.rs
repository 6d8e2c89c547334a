//! A child process that appends to one log until it is killed.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};
use strandline_engine::{Engine, EngineBuilder, LogConfig, NewLog, Offset, PartitionName};

use crate::payload::standard_batch;
use crate::{interrupt, own_program};

/// How many batches may be unacknowledged.
const WINDOW: u64 = 1024;
/// How many more are written for the kill to interrupt, should it be slow to come.
pub const OVERRUN_BATCHES: u64 = 4 * WINDOW;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    home: Home,
    /// Each after the first begins a new segment
    stretches: u64,
    /// In each stretch
    batches: u64,
}

/// Where an engine lives. Parent and child must open it alike.
#[derive(clap::Args)]
pub struct Home {
    pub dir: PathBuf,
    #[arg(long)]
    pub journal_bytes: Option<u64>,
}

impl Home {
    pub fn builder(&self) -> EngineBuilder {
        let builder = Engine::builder(&self.dir);
        match self.journal_bytes {
            Some(bytes) => builder.journal_bytes(bytes),
            None => builder,
        }
    }
}

/// What the child tells of each stretch.
#[derive(Deserialize, Serialize)]
pub struct Stretch {
    pub seconds: f64,
    acknowledged_end: u64,
}

pub struct Killed {
    pub stretches: Vec<Stretch>,
    pub acknowledged_end: Offset,
}

/// Has a child append that much to the log in `home`, and sends it SIGKILL as it goes on.
pub fn write_and_kill(home: &Home, stretches: u64, batches: u64) -> Result<Killed> {
    let child = own_program::command()
        .arg("growth-writer")
        .arg(std::path::absolute(&home.dir)?)
        .args(
            home.journal_bytes
                .map(|bytes| format!("--journal-bytes={bytes}")),
        )
        .args([stretches, batches].map(|count| count.to_string()))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn();
    let mut child = Doomed(child.context("cannot start a writer")?);
    let output = child.0.stdout.take().context("the writer has no pipe")?;
    let mut lines = BufReader::new(output).lines();
    let mut next = |_| {
        interrupt::check()?;
        let line = lines.next().context("the writer ended early")??;
        anyhow::Ok(serde_json::from_str::<Stretch>(&line)?)
    };
    let stretches = (0..stretches).map(&mut next).collect::<Result<Vec<_>>>()?;
    child.0.kill()?;
    let status = child.0.wait()?;
    let was_killed = status.signal() == Some(Signal::KILL.as_raw());
    ensure!(was_killed, "the writer ended by itself, with {status}");
    let end = stretches.last().map_or(0, |last| last.acknowledged_end);
    Ok(Killed {
        stretches,
        acknowledged_end: Offset::new(end),
    })
}

struct Doomed(Child);

impl Drop for Doomed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The child's part.
pub fn main(options: &Options) -> Result<()> {
    own_program::take_name("growth-writer");
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let (engine, _) = options.home.builder().open()?;
    let name = PartitionName::new("bench", 0)?;
    // Only a stretch rolls it, so that logs of any size have as many segments.
    let config = LogConfig::default().segment_bytes(i32::MAX as u32);
    let log = match engine.log(&name) {
        Some(log) => log,
        None => engine
            .create_log(NewLog::new(name).config(config))
            .blocking()?,
    };
    let (batch, mut tickets) = (standard_batch()?, VecDeque::new());
    let mut append = |count: u64| {
        for _ in 0..count {
            tickets.push_back(log.submit(batch.clone()).blocking()?);
            if tickets.len() as u64 >= WINDOW.min(options.batches)
                && let Some(oldest) = tickets.pop_front()
            {
                oldest.blocking()?;
            }
        }
        anyhow::Ok(())
    };
    // Fills the window, so that every stretch begins and ends with a full one.
    append(WINDOW.min(options.batches))?;
    for index in 0..options.stretches {
        let started = Instant::now();
        if index > 0 {
            log.roll().blocking()?;
        }
        append(options.batches)?;
        let stretch = Stretch {
            seconds: started.elapsed().as_secs_f64(),
            acknowledged_end: log.bounds().high_watermark.get(),
        };
        println!("{}", serde_json::to_string(&stretch)?);
    }
    append(OVERRUN_BATCHES)?;
    // It ends only if the parent does.
    io::stdin().read_line(&mut String::new())?;
    Ok(())
}
