use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use strandline_engine::{Batch, LogId};

use super::*;
use crate::groups::group::{GroupRules, Join, Profile, Protocol};
use crate::groups::record::{self, Parsed};
use crate::groups::waiter::Pending;

const DAY: Duration = Duration::from_secs(86_400);
const LOG: LogId = LogId::new(7);
const LIMIT: usize = 10_000;

/// A shard, and the log that it writes.
struct Scene {
    shard: Shard,
    now: Now,
    log: Vec<Batch>,
}

fn partition(index: u32) -> PartitionName {
    PartitionName::new("orders", index).unwrap()
}

fn caller(member_id: &str, generation: i32) -> Caller<'_> {
    Caller {
        member_id,
        instance_id: None,
        generation,
    }
}

impl Scene {
    fn new() -> Self {
        Self {
            shard: Shard::new(Memory::new(LIMIT)),
            now: Now {
                instant: Instant::now(),
                unix_millis: 1 << 40,
            },
            log: Vec::new(),
        }
    }

    fn commit(&mut self, caller: Caller, index: u32, offset: i64) -> Outcome<Pending<()>> {
        let committed = Committed {
            offset,
            leader_epoch: 3,
            metadata: "nöte".into(),
            unix_millis: self.now.unix_millis,
            log_id: LOG,
        };
        let offsets = [(partition(index), committed)].into();
        self.shard.commit(self.now, "g", caller, offsets)
    }

    fn commit_alone(&mut self, index: u32, offset: i64) -> Outcome<Pending<()>> {
        self.commit(caller("", -1), index, offset)
    }

    /// Makes `m` the only member, with a session of ten days.
    fn join(&mut self) {
        let limits = GroupRules {
            initial_delay: Duration::ZERO,
            min_session_timeout: DAY,
            max_session_timeout: 10 * DAY,
            max_members: 1,
        };
        let join = Join {
            member_id: String::new(),
            fresh_id: "m".into(),
            can_return_with_id: false,
            protocol_type: "consumer".into(),
            profile: Profile {
                instance_id: Some("instance".into()),
                client_id: "client".into(),
                client_host: "/host".into(),
                session_timeout: 10 * DAY,
                rebalance_timeout: DAY,
                protocols: vec![Protocol {
                    name: "range".into(),
                    metadata: Bytes::from("wants"),
                }],
            },
        };
        let (now, shares) = (self.now.instant, [("m", &b"gets"[..])].into());
        let joined = self.shard.update(self.now, "g", |group, room| {
            group.join(now, join, &limits, room)?;
            group.sync(now, caller("m", group.snapshot().generation), &shares, room)
        });
        assert!(joined.is_ok());
    }

    fn flush(&mut self, outcome: Outcome<()>) {
        for write in self.shard.take_writes() {
            let mut batch = Batch::builder();
            (write.changes.iter()).for_each(|c| record::push(&mut batch, &write.group_id, c));
            self.log.extend(outcome.map(|()| batch.build().unwrap()));
            self.shard.written(self.now, write, outcome);
        }
    }

    /// Goes on with what the log holds, which must be what was in memory.
    fn fail_over(&mut self) {
        let mut next = Shard::new(Memory::new(LIMIT));
        for stored in self.log.iter().flat_map(Batch::records) {
            let Parsed::Change(group_id, change) = record::parse(&stored.unwrap()) else {
                panic!("a record that we wrote cannot be read");
            };
            next.replay(self.now, &group_id, change);
        }
        let snapshot = |shard: &Shard| shard.group("g").map(Group::snapshot);
        assert_eq!(snapshot(&next), snapshot(&self.shard));
        assert!(next.offsets("g").eq(self.shard.offsets("g")));
        assert_eq!(next.memory.room(), self.shard.memory.room());
        self.shard = next;
    }

    /// Offsets are kept for a week.
    fn pass(&mut self, days: u32) {
        self.now.instant += days * DAY;
        self.now.unix_millis += (days * DAY).as_millis() as i64;
        self.shard.tick(self.now);
        self.shard.expire(self.now, 7 * DAY, &[].into());
        self.flush(Ok(()));
    }

    fn offsets(&self) -> Vec<i64> {
        self.shard.offsets("g").map(|(_, o)| o.offset).collect()
    }

    fn assert_forgotten(&mut self) {
        self.fail_over();
        assert_eq!(self.shard.groups().count(), 0);
        assert_eq!(self.shard.memory.room(), LIMIT);
    }
}

#[test]
fn an_offset_is_neither_shown_nor_acknowledged_before_it_is_committed() {
    let mut scene = Scene::new();
    let mut refused = scene.commit_alone(0, 5).unwrap();
    scene.flush(Err(CoordinatorNotAvailable));
    assert_eq!(refused.peek(), Some(Err(CoordinatorNotAvailable)));
    scene.assert_forgotten();

    let mut answer = scene.commit_alone(0, 6).unwrap();
    assert_eq!((answer.peek(), scene.offsets()), (None, vec![]));
    scene.flush(Ok(()));
    assert_eq!((answer.peek(), scene.offsets()), (Some(Ok(())), vec![6]));
    scene.fail_over();
}

#[test]
fn a_shard_that_is_dropped_sends_its_waiters_elsewhere_and_frees_its_memory() {
    let mut scene = Scene::new();
    let answer = scene.commit_alone(0, 5).unwrap();
    let memory = scene.shard.memory.share();
    assert!(memory.room() < LIMIT);
    drop(scene);
    assert_eq!(memory.room(), LIMIT);
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    assert_eq!(
        runtime.unwrap().block_on(answer.wait()),
        Err(NotCoordinator)
    );
}

#[test]
fn offsets_expire_a_week_after_the_last_member_has_gone() {
    let mut scene = Scene::new();
    scene.join();
    scene.flush(Ok(()));
    drop(scene.commit(caller("m", 1), 0, 5).unwrap());
    scene.flush(Ok(()));
    scene.fail_over();
    // The member is there, then its session has ended, and then six days have passed since.
    for (days, state) in [(9, "Stable"), (1, "Empty"), (6, "Empty")] {
        scene.pass(days);
        assert_eq!(scene.shard.group("g").unwrap().state(), state);
        assert_eq!(scene.offsets(), [5]);
    }
    scene.fail_over();
    scene.pass(1);
    scene.assert_forgotten();
}

#[test]
fn neither_expiry_nor_deletion_erases_a_commit_that_is_under_way() {
    let mut scene = Scene::new();
    drop([0, 1].map(|index| scene.commit_alone(index, 5).unwrap()));
    scene.pass(6);
    drop(scene.commit_alone(0, 6).unwrap());
    assert_eq!(
        scene.shard.delete("g").err(),
        Some(CoordinatorLoadInProgress)
    );
    scene.pass(1);
    assert_eq!(scene.offsets(), [6, 5]);
    scene.pass(0);
    assert_eq!(scene.offsets(), [6]);

    scene.shard.expire(scene.now, DAY, &[LOG].into());
    scene.flush(Ok(()));
    scene.assert_forgotten();
}

#[test]
fn a_member_that_joins_during_a_deletion_stays() {
    let mut scene = Scene::new();
    assert_eq!(scene.shard.delete("g").err(), Some(GroupIdNotFound));
    drop(scene.commit_alone(0, 5).unwrap());
    scene.flush(Ok(()));
    drop(scene.shard.delete("g").unwrap());
    scene.join();
    scene.flush(Ok(()));
    scene.fail_over();
    assert_eq!(scene.offsets(), [0; 0]);
    assert_eq!(
        scene.shard.heartbeat(scene.now, "g", caller("m", 1)),
        Ok(())
    );
    assert_eq!(scene.shard.delete("g").err(), Some(NonEmptyGroup));
}

#[test]
fn with_no_memory_left_only_known_offsets_move() {
    let mut scene = Scene::new();
    let refusal = (0..100).find_map(|index| {
        let refusal = scene.commit_alone(index, 5).err();
        scene.flush(Ok(()));
        refusal
    });
    assert_eq!(refusal, Some(InvalidCommitOffsetSize));
    let mut unwritten = (0..100_000).map(|_| scene.commit_alone(0, 6).err());
    assert_eq!(unwritten.find_map(|e| e), Some(CoordinatorNotAvailable));
    scene.flush(Ok(()));
    assert_eq!(scene.offsets()[..2], [6, 5]);
}
