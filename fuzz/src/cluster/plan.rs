//! Draws a history. Each seed leaves most kinds of fault out, so that the rest meet more often.

use std::time::Duration;

use fastrand::Rng;
use strandline_replicator::Acks;

use super::setup::{Setup, below, pick};
use super::step::{Action, Fault, Operation, Step, Target, Wait};

#[derive(Clone, Copy)]
enum Trouble {
    Fault(Fault),
    /// Leaders in a row each take writes that reach nobody, and die.
    Forks,
    /// A fault strikes while a swap is under way.
    Ambush,
    /// The power fails everywhere in the middle of a write.
    Blackout,
    Recreate,
    DeleteBefore,
    MoveLeadership,
    ForceElection,
    Reassign,
    SetMinIsr,
}

const FAULTS: &[Fault] = &[
    Fault::Crash,
    Fault::PowerLoss,
    Fault::PowerLossEverywhere,
    Fault::Shutdown,
    Fault::Wipe,
    Fault::RemoveLog,
    Fault::Rot,
    Fault::FailingDisk,
    Fault::FullDisk,
    Fault::SlowDisk,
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
    Trouble::Recreate,
    Trouble::DeleteBefore,
    Trouble::MoveLeadership,
    Trouble::ForceElection,
    Trouble::Reassign,
    Trouble::SetMinIsr,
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
    for _ in 0..length {
        planner.partition = below(&mut planner.rng, setup.partitions);
        let then = Wait::For(planner.span(pace));
        if planner.rng.f32() < trouble_share {
            let trouble = pick(&mut planner.rng, &troubles);
            planner.trouble(trouble, then);
        } else if planner.rng.u8(..3) == 0 {
            let target = planner.target();
            planner.push(target, Action::Read, then);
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
        self.operate(Operation::Create { replicas, min_isr }, then);
    }

    fn operate(&mut self, operation: Operation, then: Wait) {
        let target = Target::Node(self.node());
        self.push(target, Action::Operate(operation), then);
    }

    fn write(&mut self, target: Target, then: Wait) {
        let batches = pick(&mut self.rng, &[1, 1, 1, 2, 5]);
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
                self.inflict(Target::Follower, first, Wait::For(Duration::ZERO));
                for _ in 0..self.rng.u8(1..4) {
                    self.write(Target::Claimant, Wait::Swap);
                    let target = [Target::Proposer, self.target()][usize::from(self.rng.bool())];
                    let fault = pick(&mut self.rng, &self.faults);
                    self.inflict(target, fault, Wait::For(Duration::ZERO));
                }
                self.write(Target::Claimant, then);
            }
            Trouble::Blackout => {
                let flight = self.setup.network_latency + self.setup.disk_latency;
                let midway = Wait::For(flight.mul_f32(self.rng.f32()));
                let (batches, acks) = (5, Acks::All);
                self.push(Target::Leader, Action::Write { batches, acks }, midway);
                self.inflict(Target::Leader, Fault::PowerLossEverywhere, Wait::Election);
            }
            Trouble::Recreate => {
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
        }
    }

    fn fork(&mut self) {
        let lasts = self.setup.lease + self.span(200);
        let at_once = Wait::For(Duration::ZERO);
        let isolate = Action::Inflict(Fault::Isolate, lasts);
        self.push(Target::Leader, isolate, at_once);
        let (batches, acks) = (self.rng.u8(1..4), Acks::Leader);
        let synced = Wait::For(self.setup.disk_latency * 10);
        self.push(Target::Leader, Action::Write { batches, acks }, synced);
        let crash = Action::Inflict(Fault::Crash, lasts);
        self.push(Target::Leader, crash, Wait::Election);
    }
}
