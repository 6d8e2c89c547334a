//! The event loop, and what a running process does in it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use strandline_engine::sim::{CrashEffect, Fault};
use strandline_engine::{Log, LogId, PartitionName};
use strandline_replicator::Ticket;
use strandline_replicator::sim::{Output, StoreRequest};

use super::event::{Call, Cue, Event, Run};
use super::growth::{self, Growth};
use super::host::{Ending, Host, Process};
use super::network::Network;
use super::oracle::{Oracle, Sight};
use super::producers::Producer;
use super::setup::{LAG_LIMIT, Setup, node_index};
use super::stage::Stage;
use super::step::{Action, Step, Target, Wait};
use super::store::Store;
use super::{Checked, front_end, live_backup};
use crate::campaign::{Trace, below, require};
use crate::kit::Application;

/// How long a woken thread can take to run.
const SCHEDULING: Duration = Duration::from_micros(100);
const SLOW_DISK_LATENCY: Duration = Duration::from_millis(300);
/// How often it is seen whether a disk still hangs.
const HUNG_DISK_GLANCE: Duration = Duration::from_millis(50);
/// Some fifty times what a seed needs.
const EVENTS_MAX: u64 = 5_000_000;

pub struct World<'a> {
    pub setup: Setup,
    pub names: Vec<PartitionName>,
    pub stage: Stage<'a>,
    pub hosts: Vec<Host>,
    pub network: Network,
    pub store: Store,
    pub snapshot: Option<Store>,
    /// From then on the oracle is shown nothing.
    pub is_store_restored: bool,
    pub oracle: Oracle,
    /// The front-end that takes the place of the clients, if there is one.
    pub application: Option<Application>,
    pub growth: Option<Growth>,
    /// By their logs and ids. They outlive the nodes' processes.
    pub producers: BTreeMap<(LogId, i64), Producer>,
    /// The logs that an operator has been told no node serves any more.
    pub deleted: BTreeSet<LogId>,
    swaps: u64,
    proposer: usize,
}

impl<'a> World<'a> {
    pub fn new(setup: Setup, seed: u64, trace: &'a mut Trace) -> Self {
        let mut stage = Stage::new(seed, trace);
        stage.tell_detail(|| format!("{setup:?}"));
        let hosts = (0..setup.nodes).map(|node| {
            stage.within(SCHEDULING, Event::Start(node));
            Host::new(stage.rng.u64(..))
        });
        Self {
            hosts: hosts.collect(),
            names: setup.names(),
            network: Network::new(setup.network_latency),
            store: Store::default(),
            snapshot: None,
            is_store_restored: false,
            oracle: Oracle::new(setup.durabilities),
            setup,
            stage,
            application: None,
            growth: None,
            producers: BTreeMap::new(),
            deleted: BTreeSet::new(),
            swaps: 0,
            proposer: 0,
        }
    }

    pub fn play(&mut self, steps: &[Step]) -> Checked {
        self.resume_troubles();
        self.run_for(self.setup.store_latency * 5)?;
        for step in steps {
            // A front-end may have no partition yet.
            let name = self
                .names
                .get(step.partition % self.names.len().max(1))
                .cloned();
            let name = name.unwrap_or_else(|| self.setup.names().swap_remove(0));
            let node = self.aim(step.target, &name);
            self.stage.tell(|| match step.action {
                Action::Request(_) => format!("> node {node}: {step}"),
                _ => format!("> node {node}: {name}, {step}"),
            });
            self.stage.trace.total("steps", 1);
            (self.stage.trace).total("steps_able_to_commit", self.oracle.can_commit(&name).into());
            let now = self.stage.now;
            self.hosts.iter_mut().for_each(|host| host.review_disk(now));
            if self.setup.has_two_disks && self.stage.chance(0.05) {
                self.move_log(node, &name)?;
            }
            match &step.action {
                &Action::Write { batches, acks } => {
                    (0..batches).try_for_each(|_| self.write(node, &name, acks))?;
                }
                &Action::Produce { producer, batches } => {
                    self.produce(node, &name, producer, batches)?;
                }
                &Action::EndTransaction { producer, commits } => {
                    self.end_transaction(node, &name, producer, commits)?;
                }
                &Action::Request(seed) => front_end::request(self, node, seed)?,
                Action::GrowLog => growth::grow(self, node)?,
                Action::BackUpLive => live_backup::back_up(self, node)?,
                Action::Read => self.read(node, &name)?,
                Action::Poll => self.poll(node)?,
                Action::SearchByTime => self.search(node, &name)?,
                Action::Operate(operation) => self.operate(node, &name, operation)?,
                &Action::Inflict(fault, lasts) => self.inflict(node, &name, fault, lasts)?,
                Action::CallOperator => self.end_wait(&name)?,
                Action::SnapshotStore => self.snapshot = Some(self.store.snapshot()),
                &Action::Sicken(sickness, spread) => {
                    self.sicken(&name, step.target, sickness, spread)?;
                }
            }
            let (ascents, swaps) = (self.oracle.ascents, self.swaps);
            match step.then {
                Wait::For(span) => self.run_for(span)?,
                Wait::Election => self.run(LAG_LIMIT, |world| world.oracle.ascents > ascents)?,
                Wait::Swap => self.run(LAG_LIMIT, |world| world.swaps > swaps)?,
            }
        }
        Ok(())
    }

    /// Has the network and the store go wrong as often as the set-up says.
    pub fn resume_troubles(&mut self) {
        self.network.set_trouble(self.setup.network_trouble);
        self.store.trouble = self.setup.store_trouble;
    }

    pub fn aim(&mut self, target: Target, name: &PartitionName) -> usize {
        let record = self.oracle.record(name);
        let leader = record.and_then(|record| Some(node_index(record.leader?.node)));
        let candidates: Vec<_> = match target {
            Target::Node(node) => vec![node],
            Target::Proposer => vec![self.proposer],
            Target::Leader => leader.into_iter().collect(),
            Target::Claimant => self.oracle.claimants(name),
            Target::Follower => (record.iter().flat_map(|record| &record.replicas))
                .map(|&node| node_index(node))
                .filter(|&node| Some(node) != leader)
                .collect(),
        };
        match candidates.len() {
            0 => below(&mut self.stage.rng, self.hosts.len()),
            count => candidates[below(&mut self.stage.rng, count)],
        }
    }

    pub fn run_for(&mut self, span: Duration) -> Checked {
        self.run(span, |_| false)
    }

    /// Runs until `poll` has an answer from the node's present run. `None` if that ends, or `span` does.
    pub fn wait_on<T>(
        &mut self,
        node: usize,
        span: Duration,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Checked<Option<T>> {
        let run_of = |world: &Self| Some(world.hosts[node].process.as_ref()?.run);
        let (run, mut answer) = (run_of(self), None);
        self.follow_up(node)?;
        self.run(span, |world| {
            run_of(world) != run || {
                answer = poll();
                answer.is_some()
            }
        })?;
        Ok(answer)
    }

    /// Whether the node runs, with nothing wrong with its disks or its logs.
    pub fn is_sound(&self, node: usize) -> bool {
        let host = &self.hosts[node];
        let is_healthy =
            |log: &Log| log.health().offline.is_none() && log.health().damage.is_none();
        let is_serving = |process: &Process| {
            process.background.has_listed
                && process.shutdown.is_none()
                && process.engine.failure().is_none()
                && process.engine.logs().iter().all(is_healthy)
        };
        host.process.as_ref().is_some_and(is_serving)
            && host.rot.is_empty()
            && host.doom.is_none()
            && host.disk_full_until.or(host.disk_fails_until).is_none()
            && !self.lacks_disk(node)
    }

    fn run(&mut self, span: Duration, mut is_done: impl FnMut(&Self) -> bool) -> Checked {
        let limit = self.stage.now + span;
        while !is_done(self)
            && let Some(event) = self.stage.next(limit)
        {
            require!(
                self.stage.scheduled < EVENTS_MAX,
                "livelock",
                "the cluster is busy without end"
            );
            match event {
                Event::Start(node) => self.start(node)?,
                Event::Remount(node) => self.remount(node)?,
                Event::Process(run, cue) => self.cue(run, cue)?,
                Event::Packet(lane) => self.deliver(lane)?,
                Event::Call(run, call) => self.serve(run, call)?,
                Event::Expiry(lease) => self.expire(lease)?,
            }
        }
        Ok(())
    }

    fn cue(&mut self, run: Run, cue: Cue) -> Checked {
        let (host, now) = (&mut self.hosts[run.node], self.stage.now);
        if host.process.as_ref().is_none_or(|other| other.run != run) {
            return Ok(());
        }
        if matches!(cue, Cue::Disk) && now < host.disk_hung_until {
            self.stage.after(HUNG_DISK_GLANCE, Event::Process(run, cue));
            return Ok(());
        }
        let resumes_in = host.paused_until.saturating_sub(now);
        let Some(process) = host.enter(now) else {
            let delay = resumes_in + self.stage.up_to(SCHEDULING);
            self.stage.after(delay, Event::Process(run, cue));
            return Ok(());
        };
        match cue {
            Cue::Timer => drop(process.timer_at.take_if(|at| *at <= now)),
            Cue::Tasks => return self.run_tasks(run.node),
            Cue::Disk => {
                process.is_disk_due = false;
                let engine = &process.engine;
                // Most steps only hand work on, and take no time on a real machine.
                let steps = self.stage.rng.usize(1..=8);
                let upkeep = || (0..steps).take_while(|_| engine.step_upkeep(now)).count() > 0;
                let commit = || engine.step_commit();
                let compaction = || engine.step_compaction();
                let has_worked = match self.stage.rng.u8(..3) {
                    0 => commit() || upkeep() || compaction(),
                    1 => upkeep() || commit() || compaction(),
                    _ => compaction() || commit() || upkeep(),
                };
                if !has_worked {
                    return Ok(());
                }
            }
            Cue::Doom => return self.meet_doom(run.node),
            Cue::Renew => self.renew(run),
            Cue::List => self.call(run, Call::List),
            Cue::Watch => self.watch(run),
            Cue::Liveness => self.watch_liveness(run),
            Cue::Reply(reply) => self.take_reply(run, reply),
        }
        self.follow_up(run.node)
    }

    fn run_tasks(&mut self, node: usize) -> Checked {
        // The clock alone may have ended a poll.
        self.collect_reads(node)?;
        let mut steps = 0;
        loop {
            front_end::run(self, node)?;
            if !(self.hosts[node].process.as_mut()).is_some_and(|process| process.node.step()) {
                break;
            }
            self.examine(node)?;
            steps += 1;
            require!(steps < 10_000, "livelock", "node {node} spins");
        }
        if self.application.is_some() {
            // The oracle must hear what the front-end has asked for before the disk does it.
            self.examine(node)?;
        }
        let Some(process) = &mut self.hosts[node].process else {
            return Ok(());
        };
        let (run, stage) = (process.run, &mut self.stage);
        process.are_tasks_due = false;
        process.readers.check_asleep(node, stage.now)?;
        let next_wake = process.guest.as_ref().and_then(|guest| guest.next_wake());
        let timer_at = process
            .node
            .advance(stage.now)
            .min(next_wake.unwrap_or(Duration::MAX));
        if process.timer_at.is_none_or(|at| timer_at < at) {
            process.timer_at = Some(timer_at);
            stage.at(timer_at, Event::Process(run, Cue::Timer));
        }
        let shutdown = process.shutdown.as_mut().and_then(Ticket::try_take);
        let failure = process.node.failure();
        for output in process.node.take_outputs() {
            self.carry_out(run, output);
        }
        if let Some(error) = failure {
            return self.take_failure_to_run(node, &error);
        }
        if shutdown.is_some() {
            self.stage.case("graceful_restart");
            let down = self.hosts[node].down_until.saturating_sub(self.stage.now);
            return self.end(node, Ending::Shutdown, down);
        }
        self.rouse_disk(node);
        Ok(())
    }

    fn carry_out(&mut self, run: Run, output: Output) {
        let (node, stage) = (run.node, &mut self.stage);
        match output {
            Output::Dial(connection, to) => {
                self.network.dial(node, connection, node_index(to), stage)
            }
            Output::Send(connection, frame) => {
                stage.trace.observe((stage.now, node, &frame));
                self.network.send(node, connection, frame, stage);
                if let Some(to) = self.network.peer(node, connection) {
                    self.note_frame(node, to);
                }
            }
            Output::HangUp(connection) => self.network.hang_up(node, connection, stage),
            Output::Store(StoreRequest::Get(key)) => self.call(run, Call::Get(key)),
            Output::Store(StoreRequest::Swap(swap, _)) => {
                (self.swaps, self.proposer) = (self.swaps + 1, node);
                self.call(run, Call::Swap(swap));
            }
        }
    }

    /// Something has happened in the node: checks it, and has it do what follows.
    pub fn follow_up(&mut self, node: usize) -> Checked {
        self.examine(node)?;
        if let Some(process) = &mut self.hosts[node].process
            && !mem::replace(&mut process.are_tasks_due, true)
        {
            (self.stage).within(SCHEDULING, Event::Process(process.run, Cue::Tasks));
        }
        Ok(())
    }

    fn rouse_disk(&mut self, node: usize) {
        let host = &mut self.hosts[node];
        if let Some(process) = &mut host.process
            && !mem::replace(&mut process.is_disk_due, true)
        {
            let latency = match self.stage.now < host.disk_slow_until {
                true => SLOW_DISK_LATENCY,
                false => self.setup.disk_latency,
            };
            (self.stage).within(latency, Event::Process(process.run, Cue::Disk));
        }
    }

    /// Shows the oracle each of the node's replicas, and what its clients have been told.
    pub fn examine(&mut self, node: usize) -> Checked {
        let host = &mut self.hosts[node];
        if host.doom.is_some() && host.disk.has_crashed() {
            return self.meet_doom(node);
        }
        if self.setup.has_two_disks && host.process.is_some() && !self.is_store_restored {
            (self.names.clone().iter()).for_each(|name| self.follow_copy(node, name));
        }
        let host = &self.hosts[node];
        let Some(process) = host.process.as_ref().filter(|_| !self.is_store_restored) else {
            return Ok(());
        };
        if process.background.has_run_alone {
            self.stage.note_alone(node);
        }
        let drops_writes = host.disk_fails_until.is_some() && host.skips_syncs;
        for name in &self.names {
            let sight = process.engine.log(name).filter(|log| !log.is_disk_out());
            let sight = sight.map(|log| Sight {
                disk: log.disk_id(),
                log,
                replica: process.node.inspect(name),
                incarnation: process.node.identity().incarnation,
                is_decaying: drops_writes || host.has_rot(name),
            });
            self.oracle.see(node, name, sight, &mut self.stage)?;
        }
        self.check_deleted(node)?;
        if self.oracle.has_dropped(node) {
            (self.names.clone().iter()).try_for_each(|name| self.check_kept_aside(node, name))?;
        }
        self.collect_reads(node)?;
        self.collect_answers(node)
    }

    pub fn sum_up(&mut self) {
        let trace = &mut *self.stage.trace;
        for Host { disk, .. } in &self.hosts {
            for fault in [
                Fault::FailedSync,
                Fault::FailedWrite,
                Fault::NoSpace,
                Fault::SlowOperation,
            ] {
                trace.fault(fault.name(), disk.fault_count(fault));
            }
            for effect in [CrashEffect::PowerLoss, CrashEffect::TornWrite] {
                trace.fault(effect.name(), disk.effect_count(effect));
            }
            trace.observe(disk.operations());
        }
        trace.total("events", self.stage.scheduled);
        trace.total("simulated_seconds", self.stage.now.as_secs());
    }
}
