//! Draws a history. Each seed leaves most kinds of fault out, so that the rest meet more often.

use std::time::Duration;

use fastrand::Rng;
use strandline_replicator::Acks;

use super::producers::{FIRST_TRANSACTIONAL, PRODUCERS};
use super::setup::Setup;
use super::step::{Action, Fault, Operation, Sickness, Spread, Step, Target, Wait};
use crate::campaign::{below, pick};

#[derive(Clone, Copy)]
enum Trouble {
    Fault(Fault),
    /// Leaders in a row each take writes that reach nobody, and die.
    Forks,
    /// A fault strikes while a swap is under way.
    Ambush,
    /// The power fails everywhere in the middle of a write.
    Blackout,
    /// A directory is copied, and put back after more writes, or else loses its newest segment.
    /// Its node may then be the first to start.
    SilentLoss,
    /// Most nodes start on empty directories, and get their own back one at a time.
    Unmounted,
    Sickness,
    Recreate,
    DeleteBefore,
    MoveLeadership,
    ForceElection,
    Reassign,
    SetMinIsr,
    SetUncleanElections,
    Reconfigure,
    /// A leader fails with a producer's batches in flight, and they are sent to the next.
    Retry,
}

const AT_ONCE: Wait = Wait::For(Duration::ZERO);

const FAULTS: &[Fault] = &[
    Fault::Crash,
    Fault::CrashEverywhere,
    Fault::PowerLoss,
    Fault::PowerLossEverywhere,
    Fault::Shutdown,
    Fault::Wipe,
    Fault::RemoveLog,
    Fault::RemoveNewestSegment,
    Fault::Unmount,
    Fault::SwapDirectories,
    Fault::WrongClock,
    Fault::Rot,
    Fault::UnreadableSector,
    Fault::FailingDisk,
    Fault::FullDisk,
    Fault::SlowDisk,
    Fault::SlowOperations,
    Fault::HungDisk,
    Fault::Pause,
    Fault::Isolate,
    Fault::Unplug,
    Fault::Split,
    Fault::OneWay,
    Fault::ResetConnections,
    Fault::CutFromStore,
    Fault::StoreOutage,
    Fault::LateSwaps,
    Fault::LagWatch,
];

const OTHER_TROUBLES: &[Trouble] = &[
    Trouble::Forks,
    Trouble::Ambush,
    Trouble::Blackout,
    Trouble::SilentLoss,
    Trouble::Unmounted,
    Trouble::Recreate,
    Trouble::DeleteBefore,
    Trouble::MoveLeadership,
    Trouble::ForceElection,
    Trouble::Reassign,
    Trouble::SetMinIsr,
];

const SICKNESSES: &[Sickness] = &[
    Sickness::Dead,
    Sickness::FullDisk,
    Sickness::HungDisk,
    Sickness::CutFromPeers,
    Sickness::CutFromStore,
    Sickness::Unplugged,
];

struct Planner<'a> {
    setup: &'a Setup,
    rng: Rng,
    steps: Vec<Step>,
    partition: usize,
    faults: Vec<Fault>,
}

pub fn plan(setup: &Setup, seed: u64) -> Vec<Step> {
    let mut rng = Rng::with_seed(!seed).fork();
    let share = pick(&mut rng, &[0.15, 0.3, 0.6]);
    let mut faults = vec![pick(&mut rng, FAULTS)];
    faults.extend(FAULTS.iter().filter(|_| rng.f32() < share));
    let mut troubles: Vec<_> = faults.iter().copied().map(Trouble::Fault).collect();
    troubles.extend(OTHER_TROUBLES.iter().filter(|_| rng.f32() < share));
    if setup.workload.sheds_records {
        troubles.push(Trouble::Reconfigure);
    }
    if setup.workload.has_producers {
        troubles.push(Trouble::Retry);
    }
    if setup.allows_unclean_elections {
        troubles.push(Trouble::SetUncleanElections);
    }
    let trouble_share = pick(&mut rng, &[0.05, 0.15, 0.3]);
    let (length, pace) = (rng.u32(40..300), pick(&mut rng, &[10, 40, 100]));

    let mut planner = Planner {
        setup,
        rng,
        steps: Vec::new(),
        partition: 0,
        faults,
    };
    for partition in 0..setup.partitions {
        planner.partition = partition;
        planner.create(Wait::Election);
    }
    // A sickness is watched for seconds, so a history has one at most.
    let sick_at = planner.rng.u32(..length * 2);
    let snapshot_at = (setup.restores_store).then(|| length - planner.rng.u32(1..40));
    for index in 0..length {
        planner.partition = below(&mut planner.rng, setup.partitions);
        let then = Wait::For(planner.span(pace));
        if Some(index) == snapshot_at {
            planner.snapshot_store(then);
        } else if index == sick_at {
            planner.trouble(Trouble::Sickness, then);
        } else if planner.rng.f32() < trouble_share {
            let trouble = pick(&mut planner.rng, &troubles);
            planner.trouble(trouble, then);
        } else if planner.rng.u8(..20) == 0 {
            planner.push(Target::Leader, Action::CallOperator, then);
        } else if planner.rng.u8(..3) == 0 {
            planner.read(then);
        } else {
            let target =
                [Target::Claimant, planner.target()][usize::from(planner.rng.u8(..8) == 0)];
            planner.write(target, then);
        }
    }
    planner.steps
}

impl Planner<'_> {
    fn push(&mut self, target: Target, action: Action, then: Wait) {
        self.steps.push(Step {
            partition: self.partition,
            target,
            action,
            then,
        });
    }

    /// Up to this many milliseconds, and often far less.
    fn span(&mut self, millis: u64) -> Duration {
        let limit = millis * pick(&mut self.rng, &[20, 300, 1000, 1000]);
        Duration::from_micros(self.rng.u64(..=limit))
    }

    /// Less than a write may take to be durable on a follower.
    fn midway(&mut self) -> Wait {
        let flight = self.setup.network_latency + self.setup.disk_latency;
        Wait::For(flight.mul_f32(self.rng.f32()))
    }

    fn node(&mut self) -> usize {
        below(&mut self.rng, self.setup.nodes)
    }

    fn target(&mut self) -> Target {
        let node = Target::Node(self.node());
        pick(&mut self.rng, &[node, Target::Leader, Target::Follower])
    }

    fn replicas(&mut self) -> Vec<usize> {
        let mut nodes: Vec<_> = (0..self.setup.nodes).collect();
        nodes.sort_by_cached_key(|_| self.rng.u32(..));
        nodes.truncate(pick(&mut self.rng, &[1, 2, 2, 3, 3, 3, 3, 3, 4, 5]));
        nodes
    }

    fn create(&mut self, then: Wait) {
        let replicas = self.replicas();
        let min_isr = pick(&mut self.rng, &[None, None, Some(1), Some(2), Some(3)]);
        let create = Operation::Create {
            replicas,
            min_isr,
            unclean_elections: self.setup.allows_unclean_elections && self.rng.bool(),
        };
        self.operate(create, then);
    }

    fn operate(&mut self, operation: Operation, then: Wait) {
        let target = Target::Node(self.node());
        self.push(target, Action::Operate(operation), then);
    }

    fn read(&mut self, then: Wait) {
        let (target, action) = match self.rng.u8(..4) {
            0 if self.setup.workload.has_polls => (self.target(), Action::Poll),
            1 if self.setup.workload.has_polls => (Target::Claimant, Action::SearchByTime),
            _ => (self.target(), Action::Read),
        };
        self.push(target, action, then);
    }

    fn write(&mut self, target: Target, then: Wait) {
        let batches = pick(&mut self.rng, &[1, 1, 1, 2, 5]);
        if self.setup.workload.has_producers && self.rng.u8(..4) > 0 {
            let (producer, commits) = (self.rng.i64(0..PRODUCERS), self.rng.bool());
            let action = match producer >= FIRST_TRANSACTIONAL && self.rng.u8(..5) < 2 {
                true => Action::EndTransaction { producer, commits },
                false => Action::Produce { producer, batches },
            };
            return self.push(target, action, then);
        }
        let acks = [Acks::All, Acks::All, Acks::All, Acks::Leader, Acks::None];
        let acks = pick(&mut self.rng, &acks);
        self.push(target, Action::Write { batches, acks }, then);
    }

    fn inflict(&mut self, target: Target, fault: Fault, then: Wait) {
        let lasts = self.span(1800);
        self.push(target, Action::Inflict(fault, lasts), then);
    }

    fn trouble(&mut self, trouble: Trouble, then: Wait) {
        let node = self.node();
        match trouble {
            Trouble::Fault(fault) => {
                let target = self.target();
                let then = pick(&mut self.rng, &[then, then, then, then, Wait::Election]);
                self.inflict(target, fault, then);
            }
            Trouble::Forks => (0..self.rng.u8(1..5)).for_each(|_| self.fork()),
            Trouble::Ambush => {
                let first = [Fault::Crash, Fault::Isolate, Fault::SlowDisk];
                let first = pick(&mut self.rng, &first);
                self.inflict(Target::Follower, first, AT_ONCE);
                for _ in 0..self.rng.u8(1..4) {
                    self.write(Target::Claimant, Wait::Swap);
                    let target = [Target::Proposer, self.target()][usize::from(self.rng.bool())];
                    let fault = pick(&mut self.rng, &self.faults);
                    self.inflict(target, fault, AT_ONCE);
                }
                self.write(Target::Claimant, then);
            }
            Trouble::Blackout => {
                let midway = self.midway();
                let (batches, acks) = (5, Acks::All);
                self.push(Target::Leader, Action::Write { batches, acks }, midway);
                self.inflict(Target::Leader, Fault::PowerLossEverywhere, Wait::Election);
            }
            Trouble::SilentLoss => self.lose_silently(Target::Node(node), then),
            Trouble::Unmounted => {
                for node in 0..self.setup.nodes {
                    if self.rng.u8(..5) > 0 {
                        self.inflict(Target::Node(node), Fault::Unmount, AT_ONCE);
                    }
                }
                self.write(Target::Claimant, Wait::Election);
            }
            Trouble::Sickness => {
                use Spread::{All, One, OneAsAllRestart, Two};
                let spread = pick(&mut self.rng, &[One, One, One, OneAsAllRestart, Two, All]);
                let action = Action::Sicken(pick(&mut self.rng, SICKNESSES), spread);
                let targets = [Target::Leader, Target::Leader, Target::Follower];
                let target = pick(&mut self.rng, &targets);
                self.push(target, action, then);
            }
            Trouble::Recreate => {
                // So that some replica is slow to hear of it.
                for _ in 0..self.rng.u8(..3) {
                    use Fault::{CutFromStore, LagWatch, Pause, Unplug};
                    let fault = pick(&mut self.rng, &[CutFromStore, LagWatch, Pause, Unplug]);
                    let target = self.target();
                    self.inflict(target, fault, AT_ONCE);
                }
                self.operate(Operation::Delete, then);
                for _ in 0..2 {
                    let then = Wait::For(self.span(300));
                    self.create(then);
                }
            }
            Trouble::DeleteBefore => {
                let action = Action::Operate(Operation::DeleteBefore);
                self.push(Target::Claimant, action, then);
            }
            Trouble::MoveLeadership => self.operate(Operation::MoveLeadership(node), then),
            Trouble::ForceElection => {
                let fault = pick(&mut self.rng, &[Fault::Crash, Fault::CutFromStore]);
                let lapse = Wait::For(self.setup.lease);
                self.inflict(Target::Leader, fault, lapse);
                self.operate(Operation::ForceElection(node), then);
            }
            Trouble::Reassign => {
                let replicas = self.replicas();
                self.operate(Operation::Reassign(replicas), then);
            }
            Trouble::SetMinIsr => {
                let min_isr = self.rng.u32(1..=3);
                self.operate(Operation::SetMinIsr(min_isr), then);
            }
            Trouble::SetUncleanElections => {
                let allows = self.rng.bool();
                self.operate(Operation::SetUncleanElections(allows), then);
            }
            Trouble::Reconfigure => {
                let config = self.setup.workload.draw_config(&mut self.rng);
                self.operate(Operation::Reconfigure(config), then);
            }
            Trouble::Retry => {
                let (producer, batches) = (self.rng.i64(0..PRODUCERS), self.rng.u8(1..=5));
                let (produce, midway) = (Action::Produce { producer, batches }, self.midway());
                self.push(Target::Leader, produce.clone(), midway);
                let fault = pick(&mut self.rng, &[Fault::Crash, Fault::Unplug]);
                self.inflict(Target::Leader, fault, Wait::Election);
                self.push(Target::Leader, produce, then);
            }
        }
    }

    fn lose_silently(&mut self, target: Target, then: Wait) {
        let fault =
            [Fault::RestoreBackup, Fault::RemoveNewestSegment][usize::from(self.rng.u8(..4) == 0)];
        // The copy that is restored is sometimes one from an earlier round.
        if self.rng.u8(..4) > 0 {
            self.inflict(target, Fault::BackUp, AT_ONCE);
        }
        for _ in 0..self.rng.u8(..4) {
            self.write(Target::Claimant, then);
        }
        if self.rng.bool() {
            self.inflict(target, Fault::CrashEverywhere, AT_ONCE);
        }
        let down = self.span(100);
        self.push(target, Action::Inflict(fault, down), Wait::Election);
        self.push(target, Action::Read, AT_ONCE);
        self.inflict(Target::Leader, Fault::BackUp, then);
    }

    /// A node that then stays down misses all that the snapshot lacks.
    fn snapshot_store(&mut self, then: Wait) {
        let target = self.target();
        if self.rng.u8(..4) > 0 {
            let crash = Action::Inflict(Fault::Crash, Duration::from_secs(60));
            let then = pick(&mut self.rng, &[AT_ONCE, then]);
            self.push(target, crash, then);
        }
        self.push(target, Action::SnapshotStore, then);
    }

    fn fork(&mut self) {
        let lasts = self.setup.lease + self.span(200);
        let isolate = Action::Inflict(Fault::Isolate, lasts);
        self.push(Target::Leader, isolate, AT_ONCE);
        let (batches, acks) = (self.rng.u8(1..4), Acks::Leader);
        let synced = Wait::For(self.setup.disk_latency * 10);
        self.push(Target::Leader, Action::Write { batches, acks }, synced);
        let crash = Action::Inflict(Fault::Crash, lasts);
        self.push(Target::Leader, crash, Wait::Election);
    }
}
