//! The engine's hot paths, one at a time.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use criterion::{Criterion, Throughput};
use strandline_engine::{Batch, Codec, Durability, Engine, Log, Offset, PartitionName, ReadMode};
use tempfile::TempDir;

const RECORD_BYTES: usize = 1024;

fn main() -> Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    validate(&mut criterion)?;
    append(&mut criterion)?;
    look_up_and_read(&mut criterion)?;
    criterion.final_summary();
    Ok(())
}

/// Records of letters, which every codec can do something with.
fn batch(records: usize, codec: Codec) -> Result<Batch> {
    let (mut rng, mut builder) = (fastrand::Rng::with_seed(1), Batch::builder().codec(codec));
    for _ in 0..records {
        let value: Vec<u8> = (0..RECORD_BYTES).map(|_| rng.u8(b'a'..=b'p')).collect();
        builder.push(None, Some(&value));
    }
    Ok(builder.build()?)
}

struct Fixture {
    log: Log,
    _engine: Engine,
    _dir: TempDir,
}

fn fixture(durability: Durability, read_mode: ReadMode) -> Result<Fixture> {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    let builder = Engine::builder(dir.path())
        .durability(durability)
        .read_mode(read_mode);
    let (engine, _) = builder.open()?;
    let log = engine
        .create_log(PartitionName::new("bench", 0)?)
        .blocking()?;
    Ok(Fixture {
        log,
        _engine: engine,
        _dir: dir,
    })
}

fn validate(criterion: &mut Criterion) -> Result<()> {
    let mut group = criterion.benchmark_group("validate 16 KiB");
    group.throughput(Throughput::Bytes(16 * RECORD_BYTES as u64));
    for codec in [
        Codec::None,
        Codec::Gzip,
        Codec::Snappy,
        Codec::Lz4,
        Codec::Zstd,
    ] {
        let bytes = batch(16, codec)?.bytes().clone();
        group.bench_function(format!("{codec:?}"), |bencher| {
            bencher.iter(|| Batch::parse(black_box(bytes.clone())).expect("a valid batch"));
        });
    }
    Ok(())
}

fn append(criterion: &mut Criterion) -> Result<()> {
    /// The log is emptied this often, off the clock, so that the disk does not fill.
    const APPENDS_PER_LOG: u64 = 16_384;
    let mut group = criterion.benchmark_group("append");
    for (durability, records) in [(Durability::Fsync, 1), (Durability::PageCache, 16)] {
        let (fixture, batch) = (
            fixture(durability, ReadMode::Mapped)?,
            batch(records, Codec::None)?,
        );
        let timed = |appends: u64| {
            fixture
                .log
                .reset_to(Offset::ZERO)
                .blocking()
                .expect("a reset");
            let started = Instant::now();
            for _ in 0..appends {
                fixture.log.append(batch.clone()).expect("an append");
            }
            started.elapsed()
        };
        group.throughput(Throughput::Bytes(batch.bytes().len() as u64));
        group.bench_function(format!("{records} KiB, {durability}"), |bencher| {
            bencher.iter_custom(|total| {
                let starts = (0..total).step_by(APPENDS_PER_LOG as usize);
                starts
                    .map(|start| timed((total - start).min(APPENDS_PER_LOG)))
                    .sum::<Duration>()
            });
        });
    }
    Ok(())
}

fn look_up_and_read(criterion: &mut Criterion) -> Result<()> {
    const RECORDS: u64 = 64 << 10;
    const READ_BYTES: usize = 1 << 20;
    for read_mode in [ReadMode::Mapped, ReadMode::Copied] {
        let (fixture, batch) = (
            fixture(Durability::PageCache, read_mode)?,
            batch(1, Codec::None)?,
        );
        let log = &fixture.log;
        (0..RECORDS).try_for_each(|_| log.append(batch.clone()).map(drop))?;
        log.flush().blocking()?;

        let mut rng = fastrand::Rng::with_seed(1);
        criterion.bench_function(&format!("index lookup/{read_mode:?}"), |bencher| {
            bencher.iter(|| {
                log.read(Offset::new(rng.u64(..RECORDS)), 0)
                    .expect("a read")
            });
        });

        let mut group = criterion.benchmark_group("read 1 MiB");
        group.throughput(Throughput::Bytes(READ_BYTES as u64));
        let mut starts = (0..RECORDS - 1024).step_by(1024).map(Offset::new).cycle();
        group.bench_function(format!("{read_mode:?}"), |bencher| {
            bencher.iter(|| {
                starts
                    .next()
                    .map(|from| log.read(from, READ_BYTES).expect("a read"))
            });
        });
    }
    Ok(())
}
