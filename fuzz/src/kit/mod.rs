//! Crash-tests your own front-end on a simulated cluster.
//!
//! Implement [`FrontEnd`], and call [`test()`] from a `#[test]`. Your async code then runs on real
//! Strandline nodes whose disks, network, clocks and metadata store are simulated. A seed decides
//! every fault and every interleaving, so a failure is shrunk and replays exactly.
//!
//! ```
//! use std::cell::RefCell;
//!
//! use strandline_fuzz::kit::{self, FrontEnd, Host, Outcome};
//! use strandline_replicator::{Partition, Start};
//!
//! /// What clients have been told. It outlasts every crash.
//! #[derive(Default)]
//! struct Orders {
//!     acknowledged: RefCell<Vec<String>>,
//! }
//!
//! impl FrontEnd for Orders {
//!     type Server = Partition;
//!
//!     async fn start(&self, host: &Host) -> Outcome<Partition> {
//!         Ok(host.node().open_partition("orders", 3).await?)
//!     }
//!
//!     async fn request(&self, orders: &Partition, host: &Host) -> Outcome {
//!         let order = format!("order-{}", host.random(u64::MAX));
//!         orders.send(&order).await?;
//!         self.acknowledged.borrow_mut().push(order);
//!         Ok(())
//!     }
//!
//!     async fn check(&self, orders: &Partition, _: &Host) -> Outcome {
//!         let (mut reader, mut stored) = (orders.reader(Start::Earliest).await?, Vec::new());
//!         while let Some(record) = reader.recv().await {
//!             stored.extend(record?.value().cloned());
//!         }
//!         for order in self.acknowledged.borrow().iter() {
//!             assert!(stored.iter().any(|it| it == order), "{order} is lost");
//!         }
//!         Ok(())
//!     }
//! }
//!
//! kit::test::<Orders>(2);
//! ```
//!
//! # What your code may do
//!
//! It runs on one thread, with no async runtime. It may await whatever the library returns, and
//! channels and locks that need no runtime. It must not block, use a socket or a real timer, or
//! depend on a real clock, on random numbers or on the order of a `HashMap`: [`Host`] has what
//! replaces those. So keep your sockets in a thin layer above the code that you test.
//!
//! # The faults
//!
//! Nodes crash, pause and lose their power. Disks fill up, fail, rot and are wiped. The network
//! splits and delays, clocks go wrong, the metadata store fails, and leaders and replicas move. They
//! stay within what Strandline promises to survive, so an acknowledged write must never be lost.
//! Strandline's own invariants are checked on your partitions too.

mod guest;
mod host;

use std::error::Error;
use std::io::{self, Write};
use std::marker::PhantomData;
use std::process::ExitCode;
use std::{env, thread};

pub(crate) use self::guest::{Application, Guest, application};
pub use self::host::Host;
use crate::campaign::{self, Options, Simulation, Summary, Trace, Violation};
use crate::cluster::{Step, plan_for_front_end, play_front_end};

/// The variable by which [`test()`] is told to replay one seed, and after a colon, which of its steps.
const SEED_VARIABLE: &str = "STRANDLINE_SEED";

/// What your code returns. An error fails the test, as a panic does, unless it is one of the
/// replicator's that faults explain: one that is not
/// [permanent](strandline_replicator::Error::is_permanent), or that of a node which has stopped or has
/// yet to hear of a partition.
pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// A front-end under test. Each seed has a new value of the type, which outlasts every crash. So
/// keep in it what clients have been told, and check the cluster against that.
#[allow(
    async_fn_in_trait,
    reason = "it runs on one thread, so its futures need not be `Send`"
)]
pub trait FrontEnd: Default + 'static {
    /// What runs on one node, and dies with it.
    type Server: 'static;

    /// How many nodes the cluster has, from 1 to 16. Their ids begin at 0.
    const NODES: usize = 3;

    /// Runs each time a node starts. If a fault makes it fail, it runs again.
    async fn start(&self, host: &Host) -> Outcome<Self::Server>;

    /// One client's request, which [`Host::random`] picks. Many are under way at once. If the node
    /// dies, this is dropped at whichever `await` it has come to.
    async fn request(&self, server: &Self::Server, host: &Host) -> Outcome;

    /// Runs on each node in turn, once the faults have stopped and every request has ended. If a
    /// late failover makes it fail, it runs again.
    async fn check(&self, server: &Self::Server, host: &Host) -> Outcome;
}

/// Runs `F` through the seeds from 0 up to `seeds`, or through only that in `STRANDLINE_SEED`.
///
/// # Panics
/// At the first seed that fails, with its shrunken history and the command that replays it.
#[track_caller]
pub fn test<F: FrontEnd>(seeds: u64) {
    let options = match env::var_os(SEED_VARIABLE) {
        None => Some(Options::seeds(0, seeds.max(1))),
        Some(replay) => replay.to_str().and_then(parse_replay),
    };
    let options = options.unwrap_or_else(|| {
        panic!("{SEED_VARIABLE} must be a whole number, or as a replay line gives it")
    });
    let summary = run::<F>(&options);
    if let Some(failure) = &summary.failure {
        panic!("{failure}");
    }
    assert!(summary.passed(), "{summary}");
}

fn parse_replay(text: &str) -> Option<Options> {
    let mut parts = text.trim().splitn(2, ':');
    let options = Options::seeds(parts.next()?.parse().ok()?, 1);
    let steps = parts
        .next()
        .map(|list| list.split(',').map(str::parse).collect());
    Some(Options {
        steps: steps.transpose().ok()?,
        ..options
    })
}

/// Runs `F` through the seeds that `options` name, and says what it found.
pub fn run<F: FrontEnd>(options: &Options) -> Summary {
    // The test harness names each test's thread after it.
    let test = thread::current()
        .name()
        .filter(|&name| name != "main")
        .map(str::to_owned);
    let replay = test.map_or_else(
        || "cargo test".to_owned(),
        |test| format!("cargo test -- --exact {test}"),
    );
    campaign::run(
        &Kit::<F>::new(move |seed, steps| match steps {
            Some(steps) => format!("{SEED_VARIABLE}={seed}:{steps} {replay}"),
            None => format!("{SEED_VARIABLE}={seed} {replay}"),
        }),
        options,
    )
}

/// The whole of a program for long runs, with the flags and exit statuses of `strandline-fuzz cluster`.
pub fn main<F: FrontEnd>() -> ExitCode {
    #[derive(clap::Parser)]
    #[command(about = "Crash-tests a front-end on a simulated Strandline cluster", long_about = None)]
    struct Command {
        #[command(flatten)]
        options: Options,
    }
    let Command { options } = clap::Parser::parse();
    let program = env::args_os().next().unwrap_or_default();
    let replay = move |seed, steps: Option<String>| {
        let steps = steps.map(|steps| format!(" --steps {steps}"));
        format!(
            "{} --seed {seed}{}",
            program.display(),
            steps.unwrap_or_default()
        )
    };
    campaign::main(&Kit::<F>::new(replay), &options)
}

struct Kit<F> {
    replay: Box<dyn Fn(u64, Option<String>) -> String + Sync>,
    front_end: PhantomData<fn() -> F>,
}

impl<F: FrontEnd> Kit<F> {
    fn new(replay: impl Fn(u64, Option<String>) -> String + Sync + 'static) -> Self {
        assert!((1..=16).contains(&F::NODES), "`NODES` must be from 1 to 16");
        Self {
            replay: Box::new(replay),
            front_end: PhantomData,
        }
    }
}

impl<F: FrontEnd> Simulation for Kit<F> {
    type Step = Step;

    fn replay(&self, seed: u64) -> String {
        (self.replay)(seed, None)
    }

    fn replay_steps(&self, seed: u64, places: &[usize]) -> String {
        let places = Vec::from_iter(places.iter().map(usize::to_string));
        (self.replay)(seed, Some(places.join(",")))
    }

    fn note_shrinking(&self, seed: u64) {
        // The test harness would hold back what `eprintln!` writes.
        let _ = writeln!(
            io::stderr(),
            "Seed {seed} has failed. Shrinking its history..."
        );
    }

    fn plan(&self, seed: u64) -> Vec<Step> {
        plan_for_front_end(F::NODES, seed)
    }

    fn play(&self, seed: u64, steps: &[Step], trace: &mut Trace) -> Result<(), Violation> {
        // The replicas' states would bury the front-end's own story.
        trace.hide_details();
        play_front_end(application::<F>(), seed, steps, trace)
    }

    fn required(&self) -> Vec<&'static str> {
        vec!["requests_completed"]
    }
}
