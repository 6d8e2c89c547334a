//! Crashes of the real engine, on a real kernel.
//!
//! A child process writes to several logs, and tells its parent through a pipe what it is about
//! to do and what the engine has acknowledged. The parent cuts the power or kills it at a random
//! moment, reopens the directory, and compares every byte with what it was told.

mod child;
mod event;
mod loop_device;
mod model;
mod rounds;
mod summary;
mod volume;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::rounds::{Campaign, Site};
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
    conduct(options, |campaign| {
        ensure!(
            rustix::process::geteuid().is_root(),
            "power-cut needs root, to make and mount a loop device; `kill` needs none"
        );
        let mut rounds_left = options.rounds;
        for (index, &file_system) in file_systems.iter().enumerate() {
            let rounds = rounds_left.div_ceil((file_systems.len() - index) as u64);
            let volume = Volume::create(file_system, &options.dir())?;
            campaign.run(&mut Site::Volume(volume), rounds)?;
            rounds_left -= rounds;
        }
        Ok(())
    })
}

/// Runs `kill`: prints its summary, and gives the exit code.
pub fn kill(options: &Options) -> ExitCode {
    conduct(options, |campaign| {
        let dir = tempfile::tempdir_in(options.dir()).context("cannot make a folder to work in")?;
        campaign.run(&mut Site::Folder(dir), options.rounds)
    })
}

fn conduct(options: &Options, run: impl FnOnce(&mut Campaign) -> Result<()>) -> ExitCode {
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let outcome = Campaign::new(seed, options.durability, options.rounds)
        .and_then(|mut campaign| run(&mut campaign).map(|()| campaign.finish()));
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
