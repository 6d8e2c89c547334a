//! Once the faults stop, the cluster must converge, with no new write. An operator ends only the
//! waits that the rules demand.

use std::time::Duration;

use strandline_engine::{Error, Isolation, Log, PartitionName};
use strandline_replicator::{Acks, Standing};

use super::Checked;
use super::background::LATENESS_MAX;
use super::event::Event;
use super::host::Ending;
use super::setup::{LAG_LIMIT, node_id};
use super::step::Target;
use super::world::World;
use crate::campaign::{Violation, require};

const GLANCE: Duration = Duration::from_millis(50);
/// Longer than a disk holds up any operation.
const HOLD_UP_MAX: Duration = Duration::from_millis(2100);
/// How many lag limits the cluster is given.
const WAIT_LIMIT: u32 = 15;
/// After how many of them an operator looks whether it waits for one.
const OPERATOR_DELAY: u32 = 5;

impl World<'_> {
    pub(super) fn settle(&mut self) -> Checked {
        self.heal()?;
        self.converge()?;
        for name in self.names.clone() {
            self.prove_writable(&name)?;
            self.finish_producing(&name)?;
        }
        Ok(())
    }

    pub(super) fn heal(&mut self) -> Checked {
        self.stop_faults()?;
        let processes = self.hosts.iter().filter_map(|host| host.process.as_ref());
        let mut engines = processes.map(|process| &process.engine);
        if engines.any(|engine| engine.held_until().is_some()) {
            self.run_for(HOLD_UP_MAX)?;
        }
        // What has timed out may yet land, and a registration that does must then lapse.
        self.run_for(LATENESS_MAX + self.setup.lease)
    }

    pub(super) fn stop_faults(&mut self) -> Checked {
        self.stage.tell(|| "> the faults stop".to_owned());
        let now = self.stage.now;
        self.network.heal();
        (self.store.trouble, self.store.down_until) = (0.0, now);
        for (node, host) in self.hosts.iter_mut().enumerate() {
            host.review_disk(Duration::MAX);
            (host.down_until, host.cut_off_until) = (now, now);
            (host.swaps_late_until, host.disk_slow_until) = (now, now);
            (host.paused_until, host.watch_stalled_until) = (now, now);
            host.disk_hung_until = now;
            if let Some((until, _)) = &mut host.displacement {
                *until = now;
            }
            host.disks.end_unmount(now);
            if host.doom.take().is_some() {
                host.disk.crash_after(u64::MAX);
            }
            self.stage.at(now, Event::Start(node));
        }
        (0..self.hosts.len()).try_for_each(|node| self.remount(node))
    }

    pub(super) fn converge(&mut self) -> Checked {
        let mut left_alone_since = self.stage.now;
        // Each node may need one more, for a log that the store has forgotten.
        let mut rescues = 0..6 + self.hosts.len();
        loop {
            self.restart_stopped_engines()?;
            match self.complaint() {
                None if self.compare_logs()? => return Ok(()),
                complaint if self.stage.now >= left_alone_since + LAG_LIMIT * OPERATOR_DELAY => {
                    if !rescues.is_empty() && self.call_operator()? {
                        (left_alone_since, rescues.start) = (self.stage.now, rescues.start + 1);
                    }
                    require!(
                        self.stage.now < left_alone_since + LAG_LIMIT * WAIT_LIMIT,
                        "no_convergence",
                        "{}",
                        complaint.unwrap_or_else(|| "a log stays unreadable".to_owned())
                    );
                }
                _ => {}
            }
            self.run_for(GLANCE)?;
        }
    }

    /// An engine that cannot save its own state stops, and leaves it to its program to start over.
    /// So does one that has lost a disk.
    fn restart_stopped_engines(&mut self) -> Checked {
        for node in 0..self.hosts.len() {
            let host = &self.hosts[node];
            if let Some(process) = &host.process
                && host.disk_failures() > process.disk_failures_before
                && process.engine.failure().is_some()
            {
                self.stage.case("engine_stopped");
                self.end(node, Ending::Crash, Duration::ZERO)?;
            } else if self.lacks_disk(node) {
                self.mark_new_disks(node);
                self.end(node, Ending::Crash, Duration::ZERO)?;
            }
        }
        Ok(())
    }

    pub(super) fn log(&self, node: usize, name: &PartitionName) -> Option<Log> {
        let log = self.hosts[node].process.as_ref()?.engine.log(name);
        log.filter(|log| !log.is_disk_out())
    }

    /// The first sign that the cluster is not yet at rest.
    fn complaint(&self) -> Option<String> {
        let mut complaints = self.names.iter().filter_map(|name| {
            let complaint = self.complaint_about(name)?;
            Some(format!("{name}: {complaint}"))
        });
        complaints.next().or_else(|| {
            self.hosts.iter().enumerate().find_map(|(node, host)| {
                let process = host.process.as_ref().filter(|p| p.shutdown.is_none());
                let Some(process) = process.filter(|process| process.background.has_listed) else {
                    return Some(format!("node {node} is not running"));
                };
                let reads = process.readers.are_waiting().then_some("records");
                let awaited = process.clients.awaited().or(reads)?;
                Some(format!("a client of node {node} still waits for {awaited}"))
            })
        })
    }

    fn complaint_about(&self, name: &PartitionName) -> Option<String> {
        let record = self.oracle.record(name);
        if let Some(record) = record
            && (record.leader.is_none()
                || record.isr.len() < record.replicas.len()
                || record.target.is_some()
                || record.successor.is_some()
                || !record.retiring.is_empty())
        {
            return Some("its record is not at rest".to_owned());
        }
        (0..self.hosts.len()).find_map(|node| {
            let record = record.filter(|record| record.replicas.contains(&node_id(node)));
            let (record, log) = match (record, self.log(node, name)) {
                (None, None) => return None,
                (None, Some(_)) => return Some(format!("node {node} keeps a log it should not")),
                (Some(_), None) => return Some(format!("node {node} has no log")),
                (Some(record), Some(log)) => (record, log),
            };
            let replica = self.hosts[node].process.as_ref()?.node.inspect(name);
            let has_role = replica.as_ref().is_some_and(|replica| {
                replica.standing == Standing::Trusted
                    && replica.record.as_deref() == Some(record)
                    && (replica.is_matched || replica.leads.is_some())
            });
            let (bounds, end) = (log.bounds(), self.oracle.committed_end(record.log_id));
            if log.config() != record.config {
                return Some(format!("node {node} has other settings than the record"));
            }
            let is_level = bounds.high_watermark == bounds.end
                && bounds.end.get() == end
                && bounds.last_stable.get() >= self.oracle.stable_end(record.log_id);
            (!has_role || !is_level).then(|| {
                let standing = replica.map(|replica| replica.standing);
                format!("node {node} is {standing:?} at {bounds:?}; {end} is committed")
            })
        })
    }

    /// Reads every byte of every replica. That may find rot, which must then be repaired.
    fn compare_logs(&mut self) -> Checked<bool> {
        let mut is_sound = true;
        for name in self.names.clone() {
            for node in 0..self.hosts.len() {
                let Some(log) = self.log(node, &name) else {
                    continue;
                };
                is_sound &= self.scan(node, &log, Isolation::ReadUncommitted)?;
                if self.setup.workload.has_producers {
                    is_sound &= self.scan(node, &log, Isolation::ReadCommitted)?;
                }
                self.follow_up(node)?;
            }
        }
        Ok(is_sound)
    }

    /// Says whether the log could be read to its end.
    fn scan(&mut self, node: usize, log: &Log, isolation: Isolation) -> Checked<bool> {
        let (log_id, mut from) = (log.id(), log.bounds().start);
        while from < log.bounds().readable_end(isolation) {
            match log.read_isolated(from, 2 << 10, isolation) {
                Ok(records) => {
                    let reading = self.oracle.reading(node, log_id, from, isolation);
                    (self.oracle).see_records(reading, &records, &mut self.stage)?;
                    from = records.next_offset();
                }
                Err(Error::Damaged(_)) if self.oracle.has_seen_harm() => return Ok(false),
                Err(error) => {
                    let detail = format!("node {node} cannot read {}: {error}", log.name());
                    return Err(Violation::new("read_failed", detail));
                }
            }
        }
        Ok(true)
    }

    /// Every batch and marker that a producer still has in flight gets its acknowledgement.
    fn finish_producing(&mut self, name: &PartitionName) -> Checked {
        for _ in 0..20 {
            let log_id = self.oracle.record(name).map(|record| record.log_id);
            let waiting = log_id.map_or(Vec::new(), |log_id| self.waiting_producers(log_id));
            if waiting.is_empty() {
                return Ok(());
            }
            for producer in waiting {
                let leader = self.aim(Target::Leader, name);
                self.produce(leader, name, producer, 0)?;
            }
            self.run_for(GLANCE)?;
            self.converge()?;
        }
        let detail = format!("a producer's retries to {name} are never acknowledged");
        Err(Violation::new("no_convergence", detail))
    }

    /// A hand-over to the preferred replica may turn the first few writes away.
    fn prove_writable(&mut self, name: &PartitionName) -> Checked {
        for _ in 0..20 {
            let Some(log_id) = self.oracle.record(name).map(|record| record.log_id) else {
                return Ok(());
            };
            let end = self.oracle.committed_end(log_id);
            let leader = self.aim(Target::Leader, name);
            self.write(leader, name, Acks::All)?;
            self.run_for(GLANCE)?;
            self.converge()?;
            if self.oracle.committed_end(log_id) > end {
                return Ok(());
            }
        }
        Err(Violation::new(
            "no_convergence",
            format!("{name} takes no writes"),
        ))
    }
}
