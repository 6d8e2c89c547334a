//! The flags that every campaign takes.

use std::num::NonZeroUsize;
use std::time::Duration;

/// How long a campaign runs when it is told neither a seed nor a length.
const DEFAULT_DURATION: Duration = Duration::from_secs(10);

/// Which seeds to run, and how to report on them.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// The first seed; alone, it replays just that one [default: random]
    #[arg(long, value_name = "S")]
    pub seed: Option<u64>,
    /// Run this many consecutive seeds
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub seeds: Option<u64>,
    /// Start seeds for this long [default: 10]
    #[arg(long, value_name = "T", conflicts_with = "seeds", value_parser = parse_seconds)]
    pub seconds: Option<Duration>,
    /// How many seeds run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Go on after a violation, and list every seed that fails
    #[arg(long)]
    pub keep_going: bool,
    /// Show a failing history whole, without shrinking it
    #[arg(long)]
    pub no_shrink: bool,
    /// Play only the steps at these places of the history, as a replay line of the kit gives them
    #[arg(long, value_name = "LIST", value_delimiter = ',', requires = "seed")]
    pub steps: Option<Vec<usize>>,
    /// Also print how often each fault and each case occurred, and what it means
    #[arg(long, short)]
    pub verbose: bool,
    /// Print the summary as JSON
    #[arg(long)]
    pub json: bool,
}

/// When a campaign starts no more seeds.
#[derive(Clone, Copy)]
pub(super) enum Length {
    Seeds(u64),
    Time(Duration),
}

impl Options {
    /// `count` consecutive seeds, from `first` on.
    pub fn seeds(first: u64, count: u64) -> Self {
        Self {
            seed: Some(first),
            seeds: Some(count),
            ..Self::default()
        }
    }

    pub(super) fn length(&self) -> Length {
        match (self.seeds, self.seconds, self.seed) {
            (Some(count), ..) => Length::Seeds(count),
            (None, Some(duration), _) => Length::Time(duration),
            (None, None, Some(_)) => Length::Seeds(1),
            (None, None, None) => Length::Time(DEFAULT_DURATION),
        }
    }

    pub(super) fn thread_count(&self) -> usize {
        let cores = || std::thread::available_parallelism().ok();
        self.threads.or_else(cores).map_or(1, NonZeroUsize::get)
    }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|&seconds: &f64| seconds > 0.0);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a number of seconds above 0")
}
