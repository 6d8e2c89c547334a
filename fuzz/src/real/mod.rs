//! Crashes of the real engine, on a real kernel.
//!
//! A child process writes to several logs, and tells its parent through a pipe what it is about
//! to do and what the engine has acknowledged. The parent cuts the power or kills it at a random
//! moment, reopens the directory, and compares every byte with what it was told.

mod campaign;
mod child;
mod event;
mod loop_device;
mod model;
mod rounds;
mod summary;
mod volume;
mod workload;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::campaign::Campaign;
use self::rounds::Site;
pub use self::volume::FileSystem;
use self::volume::Volume;
pub use self::workload::{Mode, Workload};

/// The flags of `kill`, which `power-cut` has too.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// How many times to crash and check
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// Decides the writes and when to crash, but not the timing of threads [default: random]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// How many directories are crashed side by side, on each file system
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=16))]
    jobs: u8,
    /// What the engine promises. Power cuts should make page-cache fail
    #[arg(long, value_enum, default_value_t = Mode::Fsync)]
    durability: Mode,
    /// Where to make the temporary files [default: the system's folder for them]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

/// The flags of `power-cut`.
#[derive(Clone, Debug, clap::Args)]
pub struct PowerCutOptions {
    /// The file system to make [default: each, for an equal share of the rounds]
    #[arg(long, value_enum)]
    fs: Option<FileSystem>,
    #[command(flatten)]
    options: Options,
}

impl Options {
    fn dir(&self) -> PathBuf {
        self.dir.clone().unwrap_or_else(std::env::temp_dir)
    }
}

/// Runs `power-cut`: prints its summary, and gives the exit code.
pub fn power_cut(PowerCutOptions { fs, options }: &PowerCutOptions) -> ExitCode {
    let file_systems = fs
        .as_ref()
        .map_or(FileSystem::value_variants(), std::slice::from_ref);
    conduct(options, || {
        ensure!(
            rustix::process::geteuid().is_root(),
            "power-cut needs root, to make and mount a loop device; `kill` needs none"
        );
        let kinds = (0..options.jobs).flat_map(|_| file_systems);
        let volumes = kinds.map(|&kind| Volume::create(kind, &options.dir()));
        volumes.map(|volume| volume.map(Site::Volume)).collect()
    })
}

/// Runs `kill`: prints its summary, and gives the exit code.
pub fn kill(options: &Options) -> ExitCode {
    conduct(options, || {
        let folders = (0..options.jobs).map(|_| tempfile::tempdir_in(options.dir()));
        let sites: io::Result<_> = folders.map(|folder| folder.map(Site::Folder)).collect();
        sites.with_context(|| format!("cannot make a folder in {}", options.dir().display()))
    })
}

fn conduct(options: &Options, make_sites: impl FnOnce() -> Result<Vec<Site>>) -> ExitCode {
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let outcome = Campaign::new(seed, options.durability, options.rounds)
        .and_then(|campaign| campaign.run(make_sites()?));
    match outcome {
        Ok(summary) => {
            match options.json {
                true => println!("{}", summary.to_json()),
                false => print!("{summary}"),
            }
            ExitCode::from(u8::from(!summary.passed()))
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
