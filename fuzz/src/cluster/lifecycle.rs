//! The start and the end of a node's process.

use std::time::Duration;

use strandline_engine::Durability;
use strandline_replicator::sim::SimNode;

use super::Checked;
use super::event::{Call, Event, Run};
use super::host::{Ending, Process};
use super::world::World;
use crate::campaign::{Violation, pick, require};

const RESTART_PAUSE: Duration = Duration::from_millis(100);

impl World<'_> {
    pub fn start(&mut self, node: usize) -> Checked {
        let (host, stage) = (&mut self.hosts[node], &mut self.stage);
        if host.process.is_some() || stage.now < host.down_until {
            return Ok(());
        }
        host.review_disk(stage.now);
        (host.has_power, host.runs) = (true, host.runs + 1);
        let disk_failures_before = host.disk_failures();
        let durability = pick(&mut stage.rng, self.setup.durabilities);
        let opened = (self.setup.engine().durability(durability))
            .clock(stage.clock())
            .open_simulated(&host.disk, stage.rng.u64(..));
        let (engine, report) = match opened {
            Ok(opened) => opened,
            Err(_) if host.disk.has_crashed() => return self.meet_doom(node),
            Err(error) => {
                require!(
                    host.disk_full_until.or(host.disk_fails_until).is_some(),
                    "cannot_open",
                    "node {node}: {error}"
                );
                stage.tell(|| format!("node {node} cannot start: {error}"));
                return self.end(node, Ending::Crash, RESTART_PAUSE);
            }
        };
        stage.tell(|| {
            let findings = report.findings().iter().map(|found| format!("; {found}"));
            format!(
                "node {node} starts in {durability} mode{}",
                findings.collect::<String>()
            )
        });
        host.skips_syncs = durability == Durability::PageCache;
        let builder = self.setup.replicator(node, &engine);
        let run = Run {
            node,
            number: host.runs,
        };
        host.process = Some(Process {
            run,
            clients: Default::default(),
            readers: Default::default(),
            node: SimNode::new(builder, stage.rng.u64(..), stage.now)
                .map_err(|error| Violation::new("cannot_open", error.to_string()))?,
            engine,
            errands: Default::default(),
            shutdown: None,
            disk_failures_before,
            timer_at: None,
            are_tasks_due: false,
            is_disk_due: false,
        });
        self.renew(run);
        self.follow_up(node)
    }

    /// Ends the node's process if it has one, and starts another after `down`.
    pub fn end(&mut self, node: usize, ending: Ending, down: Duration) -> Checked {
        self.stage.tell(|| format!("node {node} ends: {ending:?}"));
        let host = &mut self.hosts[node];
        let mut revoked = None;
        if let (Ending::Shutdown, Some(process)) = (ending, &host.process) {
            revoked = process.errands.lease.map(|lease| (process.run, lease));
            let engine = process.engine.clone();
            host.process = None;
            // What a failure here costs, the oracle sees at the next start.
            let _ = engine.close();
        }
        match ending {
            Ending::Shutdown => host.disk.crash_process(),
            Ending::Crash => {
                self.stage.fault("process_crash");
                host.disk.crash_process();
            }
            Ending::PowerLoss => {
                host.disk.lose_power();
                host.has_power = false;
                if host.skips_syncs {
                    self.oracle.wound(node, None);
                }
            }
        }
        (host.process, host.doom) = (None, None);
        (host.paused_until, host.down_until) = (Duration::ZERO, self.stage.now + down);
        self.network.abandon(node, host.has_power, &mut self.stage);
        self.oracle.see_end(node);
        self.stage.after(down, Event::Start(node));
        if let Some((run, lease)) = revoked {
            self.call(run, Call::Revoke(lease));
        }
        let violations = self.hosts[node].disk.violations();
        require!(violations.is_empty(), "mapping_misused", "{violations:?}");
        Ok(())
    }

    pub fn meet_doom(&mut self, node: usize) -> Checked {
        let host = &self.hosts[node];
        match host.doom {
            Some((ending, down)) => {
                let is_midway = host.disk.has_crashed().into();
                (self.stage.trace).fault("crash_in_disk_operation", is_midway);
                self.end(node, ending, down)
            }
            None => Ok(()),
        }
    }
}
