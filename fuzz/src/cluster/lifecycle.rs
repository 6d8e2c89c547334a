//! The start and the end of a node's process.

use std::time::Duration;

use strandline_engine::{Durability, Engine, Flaw};
use strandline_replicator::sim::{SimNode, Versions, as_next_release};
use strandline_replicator::{Cause, Error, Exclusion};

use super::event::{Call, Event, Run};
use super::host::{Ending, Process};
use super::world::World;
use super::{BEYOND_PROMISES, Checked};
use crate::campaign::{Violation, pick, require};

const RESTART_PAUSE: Duration = Duration::from_millis(100);

impl World<'_> {
    pub fn start(&mut self, node: usize) -> Checked {
        let is_reached = self.reaches_store(node);
        let (host, stage) = (&mut self.hosts[node], &mut self.stage);
        if host.process.is_some() || stage.now < host.down_until {
            return Ok(());
        }
        if !is_reached || stage.now < host.disk_hung_until {
            host.down_until = stage.now + RESTART_PAUSE;
            stage.after(RESTART_PAUSE, Event::Start(node));
            return Ok(());
        }
        host.review_disk(stage.now);
        (host.has_power, host.runs) = (true, host.runs + 1);
        let disk_failures_before = host.disk_failures();
        let durability = pick(&mut stage.rng, self.setup.durabilities);
        let opened = (self.setup.engine(host.disks.unmounted()))
            .durability(durability)
            .clock(stage.clock(node))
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
        if host.disk.has_crashed() {
            // It has opened the other directory.
            return self.meet_doom(node);
        }
        stage.tell(|| {
            let findings = report.findings().iter().map(|found| format!("; {found}"));
            format!(
                "node {node} starts in {durability} mode{}",
                findings.collect::<String>()
            )
        });
        // It would pass for an empty directory, which is another fault.
        if host.has_foreign_directory() && (engine.logs().is_empty() || engine.owner().is_none()) {
            let _ = engine.close();
            return self.end(node, Ending::Shutdown, RESTART_PAUSE);
        }
        let Some(joined) = self.join(node, &engine)? else {
            return Ok(());
        };
        let host = &mut self.hosts[node];
        host.skips_syncs = durability == Durability::PageCache;
        let run = Run {
            node,
            number: host.runs,
        };
        host.process = Some(Process {
            run,
            guest: None,
            clients: Default::default(),
            readers: Default::default(),
            node: joined,
            engine,
            background: Default::default(),
            shutdown: None,
            disk_failures_before,
            heard_at: Duration::ZERO,
            misled_until: Duration::ZERO,
            timer_at: None,
            are_tasks_due: false,
            is_disk_due: false,
        });
        let before = self.store.version();
        self.register_first(run);
        self.publish(before)?;
        self.follow_up(node)
    }

    /// Starts the replicator, unless it refuses to.
    fn join(&mut self, node: usize, engine: &Engine) -> Checked<Option<SimNode>> {
        let (host, stage, store) = (&mut self.hosts[node], &mut self.stage, &mut self.store);
        let mut builder = self.setup.replicator(node, engine);
        // An upgrade is rolled back now and then.
        host.is_upgraded =
            self.setup.mixes_releases && stage.chance(if host.is_upgraded { 0.8 } else { 0.5 });
        if host.is_upgraded {
            stage.fault("next_release_started");
            builder = as_next_release(builder);
        }
        let (seed, listing) = (stage.rng.u64(..), store.list());
        let has_lost_ids = (self.names.iter()).any(|name| {
            let damage = engine.log(name).and_then(|log| log.health().damage);
            damage.is_some_and(|damage| damage.flaw == Flaw::StateLost)
        });
        let joined = SimNode::join(builder, seed, stage.now, &listing, |swap| store.swap(&swap));
        self.publish(listing.version)?;
        let host = &self.hosts[node];
        match joined {
            Ok(joined) => {
                // Nothing says whose a directory is that has lost both copies of its manifest.
                require!(
                    !has_lost_ids || !host.has_foreign_directory(),
                    BEYOND_PROMISES,
                    "node {node} runs on a directory that has lost its manifest"
                );
                require!(
                    !host.has_foreign_directory(),
                    "foreign_directory_accepted",
                    "node {node} runs on another node's directory"
                );
                let is_raised = joined.feature_level() > Versions::SUPPORTED.max;
                (self.stage.trace).case("feature_level_raised", is_raised.into());
                Ok(Some(joined))
            }
            Err(_) if host.disk.has_crashed() => self.meet_doom(node).map(|()| None),
            Err(error) => {
                // What a failure here costs, the oracle sees at the next start.
                let _ = engine.close();
                self.take_failure_to_run(node, &error).map(|()| None)
            }
        }
    }

    /// The node has refused to start, or has stopped itself. It needs a true reason.
    pub fn take_failure_to_run(&mut self, node: usize, error: &Error) -> Checked {
        let host = &self.hosts[node];
        // The level need not wait for a node that was taken for dead.
        let is_registered = (host.process.as_ref()).is_some_and(|it| it.background.lapse.is_none());
        let case = match error.cause() {
            Cause::Excluded(Exclusion::OtherNode { .. }) if host.has_foreign_directory() => {
                "directory_refused"
            }
            // The registration of a run on another directory has yet to lapse.
            Cause::Excluded(Exclusion::IdInUse { .. }) if host.process.is_none() => "id_refused",
            Cause::Excluded(Exclusion::StoreWentBack { .. } | Exclusion::OtherStore)
                if self.is_store_restored =>
            {
                "restored_store_refused"
            }
            Cause::Excluded(Exclusion::FeatureLevel { .. })
                if self.setup.mixes_releases && !host.is_upgraded && !is_registered =>
            {
                "older_release_refused"
            }
            Cause::Engine(_) if host.disk_full_until.or(host.disk_fails_until).is_some() => {
                "start_failed"
            }
            _ => {
                return Err(Violation::new(
                    "cannot_run",
                    format!("node {node}: {error}"),
                ));
            }
        };
        self.stage.case(case);
        self.stage
            .tell(|| format!("node {node} cannot run: {error}"));
        let pause = match self.is_store_restored {
            true => Duration::from_secs(60),
            false => RESTART_PAUSE,
        };
        self.end(node, Ending::Shutdown, pause)
    }

    /// Ends the node's process if it has one, and starts another after `down`.
    pub fn end(&mut self, node: usize, ending: Ending, down: Duration) -> Checked {
        self.stage.tell(|| format!("node {node} ends: {ending:?}"));
        let host = &mut self.hosts[node];
        let mut revoked = None;
        if let (Ending::Shutdown, Some(process)) = (ending, &host.process) {
            revoked = process.background.lease.map(|lease| (process.run, lease));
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
                    self.oracle.see_lost_cache(node);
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
