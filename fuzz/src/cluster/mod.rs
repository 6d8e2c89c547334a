//! Runs whole clusters of production nodes on a seeded disk, network, clock and store.
//!
//! A seed decides a set-up and a history of [`Step`]s. While they play, an oracle
//! looks into a node after everything that it does. Then the faults stop, and the cluster must
//! converge by itself. Every eighth seed has the library's own calls for its clients.

mod aside;
mod background;
mod batches;
mod clients;
mod directories;
mod disks;
mod event;
mod faults;
mod front_end;
mod growth;
mod host;
mod lifecycle;
mod live_backup;
mod network;
mod operator;
mod oracle;
mod plan;
mod producers;
mod readers;
mod restore;
pub mod scale;
mod serving;
mod settle;
mod setup;
mod sickness;
mod stage;
mod step;
mod store;
mod workload;
mod world;

pub(crate) use self::front_end::{plan_for_front_end, play_front_end};
use self::setup::Setup;
use self::step::Action;
pub use self::step::Step;
use self::world::World;
use crate::campaign::{Simulation, Trace, Violation};
use crate::kit::{FrontEnd, application};
use crate::library::{self, Library};

type Checked<T = ()> = Result<T, Violation>;

/// Ends a seed without failing it. With the budget exceeded, every log that vouches for a leader
/// can have lost records without knowing, and nothing then records the loss.
const BEYOND_PROMISES: &str = "ended_beyond_promises";

/// The cluster simulation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cluster;

impl Simulation for Cluster {
    type Step = Step;

    fn replay(&self, seed: u64) -> String {
        format!("strandline-fuzz cluster --seed {seed}")
    }

    fn plan(&self, seed: u64) -> Vec<Step> {
        match is_for_library(seed) {
            true => plan_for_library(seed),
            false => plan::plan(&Setup::draw(seed), seed),
        }
    }

    fn play(&self, seed: u64, steps: &[Step], trace: &mut Trace) -> Checked {
        if is_for_library(seed) {
            return play_front_end(application::<Library>(), seed, steps, trace);
        }
        let mut world = World::new(Setup::draw(seed), seed, trace);
        let played = world
            .play(steps)
            .and_then(|()| match world.setup.restores_store {
                true => world.restore_store(),
                false => world.settle(),
            });
        conclude(world, played)
    }

    fn required(&self) -> Vec<&'static str> {
        [
            FAULTS,
            SLIPS,
            UPGRADES,
            OPERATIONS,
            CASES,
            LIVENESS,
            PRODUCING,
            READING,
            SHEDDING,
            library::CASES,
        ]
        .concat()
    }

    fn long_run_seeds(&self) -> u64 {
        3000
    }
}

fn is_for_library(seed: u64) -> bool {
    seed % 8 == 4
}

/// What an operator asks of the library takes the place of some requests.
fn plan_for_library(seed: u64) -> Vec<Step> {
    let mut steps = plan_for_front_end(Library::NODES, seed);
    for step in &mut steps {
        match step.action {
            Action::Request(dice) if dice % 40 == 0 => step.action = Action::GrowLog,
            Action::Request(dice) if dice % 40 == 1 => step.action = Action::BackUpLive,
            _ => {}
        }
    }
    steps
}

fn conclude(mut world: World, played: Checked) -> Checked {
    world.sum_up();
    match played {
        Err(end) if end.rule == BEYOND_PROMISES => {
            world.stage.case(BEYOND_PROMISES);
            Ok(())
        }
        played => played,
    }
}

const FAULTS: &[&str] = &[
    "bit_rot",
    "connection_reset",
    "crash_in_disk_operation",
    "failed_sync",
    "failed_write",
    "frame_delayed",
    "frame_lost",
    "full_partition",
    "hung_disk",
    "lease_lapsed",
    "no_space",
    "one_way_partition",
    "pause",
    "power_loss",
    "power_loss_everywhere",
    "process_crash",
    "registration_landed_late",
    "removed_log",
    "slow_disk",
    "slow_operation",
    "store_cut_off",
    "store_outage",
    "swap_landed_after_read",
    "swap_landed_late",
    "swap_reply_lost",
    "swap_timed_out",
    "torn_write",
    "unreadable_sector",
    "watch_compacted",
    "watch_lagged",
    "wiped_disk",
];

const SLIPS: &[&str] = &[
    "clock_ahead",
    "clock_behind",
    "directory_came_back",
    "directory_refused",
    "disk_replaced",
    "disk_unmounted",
    "empty_directory",
    "log_moved",
    "old_copy_served",
    "replica_lost_its_disk",
    "newest_segment_lost",
    "old_copy_restored",
    "restored_store_refused",
    "short_leader_unconfirmed",
    "store_restored",
    "swapped_directories",
];

const UPGRADES: &[&str] = &[
    "feature_level_raised",
    "next_release_started",
    "older_release_refused",
    "unknown_field_kept",
];

const LIVENESS: &[&str] = &[
    "cut_off_leader_replaced",
    "cut_off_node_asked",
    "dead_leader_replaced",
    "deleted_partition_asked",
    "full_leader_replaced",
    "hung_leader_replaced",
    "isolated_leader_replaced",
    "majority_sick",
    "operator_forced_election",
    "wait_explained",
];

const OPERATIONS: &[&str] = &[
    "created_with_node_down",
    "deleted_with_node_down",
    "graceful_restart",
    "leadership_moved",
    "log_start_raised",
    "min_isr_changed",
    "reassignment_finished",
    "reconfigured",
    "reconfigured_with_node_down",
];

const CASES: &[&str] = &[
    "batch_kept_aside",
    "damage_mended",
    "election_forced",
    "election_from_elr",
    "election_from_isr",
    "election_from_list_clean",
    "election_unclean_allowed",
    "election_unclean_without_fsync",
    "isr_grew",
    "isr_shrank",
    "log_reopened",
    "log_reset",
    "log_truncated",
    "repair_begun",
    "repair_rejoined",
    "write_acknowledged",
    "write_outcome_unknown",
    "write_refused",
];

const PRODUCING: &[&str] = &[
    "producer_epoch_raised",
    "retry_recognised",
    "retry_recognised_after_failover",
    "sequence_refused",
    "transaction_aborted",
    "transaction_committed",
    "write_dated_by_log",
];

const READING: &[&str] = &[
    "aborted_record_hidden",
    "found_by_time",
    "poll_expired",
    "poll_woken_by_records",
    "read_committed_from_follower",
    "read_committed_from_leader",
    "read_from_follower",
    "read_from_leader",
    "read_held_back",
];

const SHEDDING: &[&str] = &[
    "compacted_aborted_record",
    "compacted_marker",
    "compacted_record",
    "compacted_tombstone",
    "filler_copied",
    "headless_log_copied",
    "retention_by_size",
    "retention_by_time",
];
