//! Liveness. A cluster at rest gets a sickness that lasts, while a client keeps writing to it.

use std::time::Duration;

use strandline_engine::PartitionName;
use strandline_replicator::Acks;

use super::Checked;
use super::host::Ending;
use super::setup::{LAG_LIMIT, node_index};
use super::step::{Fault, Sickness, Spread, Target};
use super::world::World;
use crate::campaign::{below, require};

const WRITE_INTERVAL: Duration = Duration::from_millis(60);
/// Longer than any sickness is watched.
const UNTIL_HEALED: Duration = Duration::from_secs(60);
/// How many lag limits a partition is watched while it lacks a healthy majority.
const EPIDEMIC_LENGTH: u32 = 4;

impl World<'_> {
    pub(super) fn sicken(
        &mut self,
        name: &PartitionName,
        target: Target,
        sickness: Sickness,
        spread: Spread,
    ) -> Checked {
        self.heal()?;
        self.converge()?;
        // A handover that is still to come would start a sick follower's lag limit afresh.
        let preferred = self
            .oracle
            .record(name)
            .map(|it| node_index(it.replicas[0]));
        if let Some(delay) = self.setup.preferred_leader_delay
            && self.leader(name) != preferred
        {
            self.run_for(delay + WRITE_INTERVAL)?;
            self.converge()?;
        }
        if let Some(record) = self.oracle.record(name).filter(|it| it.replicas.len() > 1) {
            let replicas: Vec<_> = record.replicas.iter().copied().map(node_index).collect();
            let needed = record.min_isr().max(replicas.len() / 2 + 1);
            let first = self.aim(target, name);
            let second = replicas[below(&mut self.stage.rng, replicas.len())];
            let sick = match spread {
                Spread::One | Spread::OneAsAllRestart => vec![first],
                Spread::Two => vec![first, second],
                Spread::All => replicas.clone(),
            };
            (self.stage).tell(|| format!("> {sickness:?} strikes {sick:?}"));
            let mut healthy = replicas.clone();
            healthy.retain(|node| !sick.contains(node));
            // One that has acknowledged without a sync cannot tell whether a crash cost it records.
            let mut are_trusted = true;
            if spread == Spread::OneAsAllRestart {
                are_trusted = healthy.iter().all(|&node| !self.hosts[node].skips_syncs);
                self.end_everywhere(Ending::Crash, WRITE_INTERVAL)?;
            }
            for &node in &sick {
                match sickness.fault() {
                    Fault::Crash => self.end(node, Ending::Crash, UNTIL_HEALED)?,
                    fault => self.inflict(node, name, fault, UNTIL_HEALED)?,
                }
            }
            if healthy.len() >= needed && are_trusted {
                self.require_commits(name, sickness)?;
            } else {
                self.require_calm(name)?;
                if sickness == Sickness::Dead {
                    self.require_commits_or_reason(name, &healthy)?;
                }
            }
            self.heal()?;
        }
        self.resume_troubles();
        Ok(())
    }

    /// The longest that a healthy majority may go without a commit: the lag limit and a half, as
    /// promised, and the time that this seed's lease, stagger and latencies add.
    fn outage_max(&self) -> Duration {
        let setup = &self.setup;
        let round_trips = (setup.store_latency + setup.network_latency + setup.disk_latency) * 12;
        let stagger = setup.election_stagger * setup.nodes as u32;
        LAG_LIMIT * 3 / 2 + setup.lease + stagger + round_trips
    }

    /// Writes to whoever claims to lead, reads from everyone, and lets some time pass.
    fn probe(&mut self, name: &PartitionName) -> Checked {
        for node in self.oracle.claimants(name) {
            self.write(node, name, Acks::All)?;
        }
        let reader = below(&mut self.stage.rng, self.hosts.len());
        self.read(reader, name)?;
        self.run_for(WRITE_INTERVAL)
    }

    fn progress(&self, name: &PartitionName) -> (u32, u64) {
        self.oracle.record(name).map_or((0, 0), |record| {
            let epoch = record.epoch.map_or(0, |epoch| epoch.get());
            (epoch, self.oracle.committed_end(record.log_id))
        })
    }

    fn leader(&self, name: &PartitionName) -> Option<usize> {
        Some(node_index(self.oracle.record(name)?.leader?.node))
    }

    fn require_commits(&mut self, name: &PartitionName, sickness: Sickness) -> Checked {
        let (outage_max, first_leader) = (self.outage_max(), self.leader(name));
        let (began, (first_epoch, mut end)) = (self.stage.now, self.progress(name));
        let mut committed_at = began;
        while committed_at < began + outage_max {
            self.probe(name)?;
            let (_, committed) = self.progress(name);
            if committed > end {
                (end, committed_at) = (committed, self.stage.now);
            }
            require!(
                self.stage.now <= committed_at + outage_max,
                "majority_stalled",
                "{name} has committed nothing for {outage_max:?}, with a healthy majority"
            );
        }
        self.stage.case("majority_kept_committing");
        if self.leader(name) != first_leader {
            self.stage.case(sickness.failover());
        }
        self.require_few_elections(name, first_epoch)
    }

    fn require_calm(&mut self, name: &PartitionName) -> Checked {
        let until = self.stage.now + LAG_LIMIT * EPIDEMIC_LENGTH;
        let (first_epoch, _) = self.progress(name);
        while self.stage.now < until {
            self.probe(name)?;
        }
        self.stage.case("majority_sick");
        self.require_few_elections(name, first_epoch)
    }

    /// Each replica may find out by leading that it is sick, and the preferred one may return.
    fn require_few_elections(&self, name: &PartitionName, since: u32) -> Checked {
        // Without a stagger, a successor has no head start, and a handover can miss at will.
        if self.setup.election_stagger < self.setup.store_latency {
            return Ok(());
        }
        // Retention makes room on a full disk, and its node is then rightly preferred again.
        let may_recover = self.hosts.iter().any(|host| host.disk_full_until.is_some());
        if may_recover && self.setup.workload.sheds_records {
            return Ok(());
        }
        let elections = self.progress(name).0 - since;
        require!(
            elections as usize <= self.hosts.len() + 1,
            "leadership_circles",
            "{name} has had {elections} elections during one sickness"
        );
        Ok(())
    }

    fn require_commits_or_reason(&mut self, name: &PartitionName, healthy: &[usize]) -> Checked {
        let (_, end) = self.progress(name);
        (0..4).try_for_each(|_| self.probe(name))?;
        if self.progress(name).1 == end {
            (healthy.iter()).try_for_each(|&node| self.require_reason(node, name))?;
        }
        Ok(())
    }

    /// The partition waits, so the node must say why.
    pub(super) fn require_reason(&mut self, node: usize, name: &PartitionName) -> Checked {
        let status = self.partition(node, name).map(|it| it.status());
        if let Some(Ok(status)) = status {
            self.stage.case("wait_explained");
            require!(
                status.waiting.is_some()
                    || status.leader.is_some() && status.isr.len() < status.min_isr,
                "wait_unexplained",
                "{name} commits nothing, and node {node} does not say why"
            );
        }
        Ok(())
    }
}

impl Sickness {
    fn fault(self) -> Fault {
        match self {
            Self::Dead => Fault::Crash,
            Self::FullDisk => Fault::FullDisk,
            Self::HungDisk => Fault::HungDisk,
            Self::CutFromPeers => Fault::Isolate,
            Self::CutFromStore => Fault::CutFromStore,
            Self::Unplugged => Fault::Unplug,
        }
    }

    /// The case that it counts as when another replica takes over.
    fn failover(self) -> &'static str {
        match self {
            Self::Dead => "dead_leader_replaced",
            Self::FullDisk => "full_leader_replaced",
            Self::HungDisk => "hung_leader_replaced",
            Self::CutFromPeers => "isolated_leader_replaced",
            Self::CutFromStore | Self::Unplugged => "cut_off_leader_replaced",
        }
    }
}
