//! The claims about a log's size. They share two logs, one ten times the other.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use strandline_engine::{BatchHeader, Engine, Log, Offset};

use super::Session;
use super::claim::{Claim, Outcome};
use super::writer::{self, Home, Killed, OVERRUN_BATCHES};
use crate::page_cache::drop_cache;
use crate::payload::{BATCH_BYTES, standard_batch};
use crate::{interrupt, scratch, units};

const SEGMENTS: u64 = 20;
const TRIALS: usize = 3;
/// A writer that is to be killed first appends this share of the smaller log.
const KILLED_SHARE: u64 = 128;

/// A disk drifts by about this much between the two ends of a fill.
const APPEND_RATE: Claim = Claim::new("append-rate", "MB/s").min_ratio(0.8);
/// Its ratio is chance: the work depends on how long before the kill a checkpoint ended.
const AFTER_FILL: Claim = Claim::new("reopen-after-fill", "ms").max_at_10x(1000.0);
const CLEAN: Claim = reopening("reopen-clean");
const CLEAN_COLD: Claim = reopening("reopen-clean-cold");
const KILLED: Claim = reopening("reopen-killed");
const KILLED_COLD: Claim = reopening("reopen-killed-cold");
pub const CLAIMS: [Claim; 6] = [
    APPEND_RATE,
    AFTER_FILL,
    CLEAN,
    CLEAN_COLD,
    KILLED,
    KILLED_COLD,
];

const fn reopening(row: &'static str) -> Claim {
    Claim::new(row, "ms").max_ratio(2.0).max_at_10x(1000.0)
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Close,
    Kill,
}

#[derive(Clone, Copy, PartialEq)]
enum Cache {
    Warm,
    Dropped,
}

/// A closed engine with one log.
struct Stored {
    home: Home,
    acknowledged_end: Offset,
}

pub fn measure(session: &mut Session) -> Result<()> {
    let options = session.options;
    let folder = scratch::folder(&options.dir)?;
    let home = |name| Home {
        dir: folder.path().join(name),
        journal_bytes: options.journal_bytes(),
    };
    let batches = ((u64::from(options.mib) << 20) / SEGMENTS).div_ceil(BATCH_BYTES);
    let small_bytes = SEGMENTS * batches * BATCH_BYTES;
    // Two journals, space reserved ahead, and what each writer adds before its kill.
    let kills = 2 * (1 + 2 * TRIALS as u64);
    let slack = (1 << 30) + kills * (OVERRUN_BATCHES * BATCH_BYTES + small_bytes / KILLED_SHARE);
    scratch::require_free(folder.path(), 11 * small_bytes + slack)?;
    let (small, _, small_millis) = Stored::fill(home("small"), batches)?;
    let (large, fill, large_millis) = Stored::fill(home("large"), 10 * batches)?;
    let [small_size, large_size] = [small_bytes, 10 * small_bytes].map(units::size);
    let sizes = format!("{small_size} and {large_size}, each in {SEGMENTS} segments");

    session.report(append_rate(&fill, 10 * batches, &large_size));
    let conditions = format!("{sizes}; SIGKILL of the process that wrote it all; page cache warm");
    session.report(AFTER_FILL.judge([small_millis, large_millis], conditions));

    let mut logs = [small, large];
    let batches = (small_bytes / KILLED_SHARE).div_ceil(BATCH_BYTES);
    for (claim, ending, cache) in [
        (CLEAN, Ending::Close, Cache::Warm),
        (CLEAN_COLD, Ending::Close, Cache::Dropped),
        (KILLED, Ending::Kill, Cache::Warm),
        (KILLED_COLD, Ending::Kill, Cache::Dropped),
    ] {
        if !session.wants(&claim) {
            continue;
        }
        let mut millis = [Vec::new(), Vec::new()];
        for trial in 0..TRIALS {
            for side in [trial % 2, 1 - trial % 2] {
                interrupt::check()?;
                millis[side].push(logs[side].trial(ending, cache, batches)?);
            }
        }
        let millis = millis.map(|mut trials| {
            trials.sort_by(f64::total_cmp);
            trials
        });
        let outcome = claim.judge(
            millis.each_ref().map(|trials| trials[TRIALS / 2]),
            format!("{sizes}; {}", describe(ending, cache)),
        );
        session.report(outcome.with("slowest_ms", millis.map(|trials| trials[TRIALS - 1])));
    }
    logs.iter().try_for_each(Stored::check)
}

fn append_rate(fill: &Killed, batches: u64, size: &str) -> Outcome {
    let tenth = SEGMENTS as usize / 10;
    let rates = [0, 9 * tenth].map(|first| {
        let stretches = &fill.stretches[first..][..tenth];
        let seconds: f64 = stretches.iter().map(|stretch| stretch.seconds).sum();
        (tenth as u64 * batches * BATCH_BYTES) as f64 / 1e6 / seconds
    });
    APPEND_RATE.judge(rates, format!("the first and the last tenth of {size}"))
}

fn describe(ending: Ending, cache: Cache) -> String {
    let ending = match ending {
        Ending::Close => "after a close",
        Ending::Kill => "after SIGKILL of a writer",
    };
    let cache = match cache {
        Cache::Warm => "warm",
        Cache::Dropped => "dropped for these files",
    };
    format!("{ending}; page cache {cache}")
}

impl Stored {
    /// Also returns the milliseconds that it took to open after the writer's kill.
    fn fill(home: Home, batches: u64) -> Result<(Self, Killed, f64)> {
        eprintln!("writing {}", units::size(SEGMENTS * batches * BATCH_BYTES));
        let killed = writer::write_and_kill(&home, SEGMENTS, batches)?;
        let stored = Self {
            home,
            acknowledged_end: killed.acknowledged_end,
        };
        let millis = stored.reopen()?;
        Ok((stored, killed, millis))
    }

    fn trial(&mut self, ending: Ending, cache: Cache, batches: u64) -> Result<f64> {
        if ending == Ending::Kill {
            let killed = writer::write_and_kill(&self.home, 1, batches)?;
            self.acknowledged_end = killed.acknowledged_end;
        }
        if cache == Cache::Dropped {
            drop_cache(&self.home.dir)?;
        }
        self.reopen()
    }

    /// The milliseconds until both ends have been read, so that work put off till then counts.
    fn reopen(&self) -> Result<f64> {
        let started = Instant::now();
        let (engine, log) = self.open()?;
        for offset in [0, self.acknowledged_end.get().saturating_sub(1)] {
            let records = log.read(Offset::new(offset), 1)?;
            ensure!(!records.is_empty(), "offset {offset} cannot be read");
        }
        let millis = started.elapsed().as_secs_f64() * 1e3;
        engine.close()?;
        Ok(millis)
    }

    fn open(&self) -> Result<(Engine, Log)> {
        let (engine, report) = self.home.builder().open()?;
        if let Some((name, error)) = report.offline().next() {
            bail!("{name} is offline: {error}");
        }
        let log = engine.logs().pop().context("the log is gone")?;
        let (end, acknowledged) = (log.bounds().end, self.acknowledged_end);
        ensure!(
            end >= acknowledged,
            "the log ends at {end}, but {acknowledged} was acknowledged"
        );
        Ok((engine, log))
    }

    fn check(&self) -> Result<()> {
        eprintln!("reading back {} records", self.acknowledged_end);
        let ((engine, log), written) = (self.open()?, standard_batch()?);
        let mut next = Offset::ZERO;
        while next < log.bounds().end {
            interrupt::check()?;
            let records = log.read(next, 4 << 20)?;
            ensure!(!records.is_empty(), "offset {next} cannot be read");
            for batch in records.batches() {
                let (batch, body) = (batch?, BatchHeader::LEN..);
                let is_same = batch.bytes()[body.clone()] == written.bytes()[body];
                let is_next = batch.header().base_offset() == next;
                ensure!(is_same && is_next, "offset {next} reads back wrong");
                next = Offset::new(next.get() + u64::from(batch.header().record_count()));
            }
        }
        Ok(engine.close()?)
    }
}
