//! Which high watermarks the oracle accepts around a forced election.

use std::time::Duration;

use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, DiskId, Engine, NewLog, NewRecord};
use strandline_replicator::sim::protocol::{Edit, Incarnation, Seat, Token, transition};

use super::*;
use crate::campaign::Trace;
use crate::cluster::oracle::label;

enum Role {
    Leads(u32),
    Follows(u32),
}
use Role::{Follows, Leads};

/// Three replicas with min ISR 2. Each that is shown holds the same two records of epoch 0.
struct Script {
    history: History,
    writes: Writes,
    sight: Sight,
    _engine: Engine,
}

impl Script {
    /// Node 0 has won epoch 0.
    fn new() -> Self {
        let name = PartitionName::new("a", 0).unwrap();
        let builder = Engine::builder("/data").journal_bytes(32 << 10);
        let (engine, _) = builder.open_simulated(&SimDisk::new(1), 1).unwrap();
        let settle = || while engine.step_commit() | engine.step_upkeep(Duration::ZERO) {};
        let mut created = engine.create_log(NewLog::new(name.clone()));
        settle();
        let (log, mut writes) = (created.try_take().unwrap().unwrap(), Writes::default());
        for id in 0..2 {
            let (mut builder, label) = (Batch::builder(), label(id));
            builder.push_record(NewRecord::new(None, None).headers(&[("", Some(&label))]));
            let batch = builder.build().unwrap();
            writes.push(&batch, 0);
            drop(log.try_submit(&batch).unwrap());
        }
        settle();

        let create = Edit::Create {
            log_id: log.id(),
            config: LogConfig::default(),
            replicas: (0..3).map(node_id).collect(),
            min_isr: None,
            unclean_elections: false,
        };
        let mut script = Self {
            history: History::new(name, transition(None, &create).unwrap().unwrap()),
            writes,
            sight: Sight {
                log,
                replica: None,
                incarnation: Incarnation::new(1),
                disk: DiskId::new(0),
                is_decaying: false,
            },
            _engine: engine,
        };
        script.elect(0);
        script
    }

    fn edit(&mut self, edit: Edit) {
        let (history, trace) = (&mut self.history, &mut Trace::default());
        let record = transition(Some(&history.record), &edit).unwrap().unwrap();
        let version = Version::new(history.min_isrs.len() as u64);
        let seen = history.see_record(version, record, false, &mut Stage::new(0, trace));
        seen.unwrap();
    }

    fn elect(&mut self, node: usize) {
        let (node, incarnation) = (node_id(node), self.sight.incarnation);
        let (token, disk) = (Token::new(0), DiskId::new(0));
        let seat = Seat { token, disk };
        self.edit(Edit::TakeSeat { node, seat });
        self.edit(Edit::Elect {
            candidate: Leadership { node, incarnation },
            has_caught_up: true,
        });
    }

    /// Node 2 leaves the ISR, and is forced to lead epoch 1.
    fn force(&mut self) {
        let (by, epoch) = (self.history.record.leader.unwrap(), Some(Epoch::new(0)));
        let node = node_id(2);
        let (add, remove) = (Vec::new(), vec![node]);
        self.edit(Edit::SetIsr { by, add, remove });
        self.history.nominees |= 1 << 2;
        self.edit(Edit::Force { node, epoch });
        self.elect(2);
    }

    /// Returns the rule that is broken.
    fn show(&mut self, node: usize, role: Role, high_watermark: u64) -> Option<&'static str> {
        let mut state = State::of(&self.sight);
        state.bounds.high_watermark = Offset::new(high_watermark);
        state.bounds.last_stable = state.bounds.high_watermark;
        match role {
            Leads(epoch) => (state.leads, state.is_confirmed) = (Some(Epoch::new(epoch)), true),
            Follows(epoch) => state.follows = Some(Epoch::new(epoch)),
        }
        let trace = &mut Trace::default();
        let (writes, stage) = (&mut self.writes, &mut Stage::new(0, trace));
        let seen = (self.history).see_copy(node, &self.sight, state, writes, stage);
        seen.err().map(|violation| violation.rule)
    }
}

#[test]
fn what_a_deposed_leader_commits_stands_if_the_forced_one_holds_it() {
    let mut script = Script::new();
    assert_eq!(script.show(0, Leads(0), 0), None);
    assert_eq!(script.show(1, Follows(0), 0), None);
    script.force();
    assert_eq!(script.show(0, Leads(0), 1), None);
    assert_eq!(script.show(2, Leads(1), 0), None);
    assert_eq!(script.show(0, Follows(1), 1), None);
    assert_eq!(script.history.committed.end(), 1);
    assert_eq!(script.show(1, Follows(1), 2), Some("committed_too_soon"));
}

#[test]
fn a_deposed_leader_still_needs_min_isr_copies() {
    let mut script = Script::new();
    script.force();
    assert_eq!(script.show(0, Leads(0), 1), None);
    assert_eq!(script.show(2, Leads(1), 0), None);
    assert_eq!(script.show(1, Follows(1), 1), Some("committed_too_soon"));
}
