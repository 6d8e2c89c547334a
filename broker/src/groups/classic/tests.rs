use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::ResponseError::*;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const ROOM: usize = usize::MAX / 2;
const LIMITS: GroupRules = GroupRules {
    initial_delay: Duration::from_secs(3),
    min_session_timeout: Duration::from_secs(6),
    max_session_timeout: Duration::from_secs(60),
    max_members: 4,
    consumer_session_timeout: Duration::ZERO,
};

/// A first join, with a session of 10 s and 30 s to rebalance.
fn newcomer(id: &str, protocols: &[&str]) -> Join {
    let protocols = protocols.iter().map(|&name| Protocol {
        name: name.into(),
        metadata: subscription(b't'),
    });
    Join {
        member_id: String::new(),
        fresh_id: id.into(),
        can_return_with_id: false,
        protocol_type: "consumer".into(),
        profile: Profile {
            instance_id: None,
            client_id: "client".into(),
            client_host: "/host".into(),
            session_timeout: 10 * SECOND,
            rebalance_timeout: 30 * SECOND,
            protocols: protocols.collect(),
        },
    }
}

fn subscription(topic: u8) -> Bytes {
    vec![0, 0, 0, 0, 0, 1, 0, 1, topic].into()
}

fn returning(id: &str) -> Join {
    Join {
        member_id: id.into(),
        ..newcomer("unused", &["range"])
    }
}

/// A start of the static member whose instance is the first letter of `id`.
fn instance(id: &str) -> Join {
    let mut join = newcomer(id, &["range"]);
    join.profile.instance_id = Some(id[..1].into());
    join
}

struct Scene {
    group: ClassicGroup,
    now: Duration,
}

impl Scene {
    fn new() -> Self {
        Self {
            group: ClassicGroup::default(),
            now: Duration::ZERO,
        }
    }

    /// In generation 1, with each member assigned its own id. The first by name leads.
    fn stable(joins: impl IntoIterator<Item = Join>) -> Self {
        let mut scene = Self::new();
        joins.into_iter().for_each(|join| drop(scene.join(join)));
        scene.pass(3);
        let leader = scene.group.leader.clone().unwrap();
        drop(scene.sync(&leader, 1).unwrap());
        scene.group.take_snapshot().unwrap();
        scene.commit();
        assert!(scene.group.is_stable());
        scene
    }

    fn pair() -> Self {
        Self::stable(["a", "b"].map(|id| newcomer(id, &["range"])))
    }

    fn try_join(&mut self, join: Join) -> Outcome<Admission> {
        self.group.join(self.now, join, &LIMITS, ROOM)
    }

    fn join(&mut self, join: Join) -> Pending<Joined> {
        match self.try_join(join).unwrap() {
            Admission::Admitted(answer) => answer,
            Admission::IdRequired(id) => panic!("{id} was sent back"),
        }
    }

    fn sync(&mut self, id: &str, generation: i32) -> Outcome<Pending<Bytes>> {
        let ids: Vec<_> = self.group.members.keys().cloned().collect();
        let shares = ids.iter().map(|id| (id.as_str(), id.as_bytes())).collect();
        (self.group).sync(self.now, caller(id, generation), &shares, ROOM)
    }

    fn commit(&mut self) {
        for (waiter, assignment) in self.group.take_assignments() {
            waiter.answer(Ok(assignment));
        }
    }

    fn beat(&mut self, id: &str, generation: i32) -> Outcome<()> {
        self.group.heartbeat(self.now, caller(id, generation))
    }

    /// Ticks only when the group asks to be.
    fn pass(&mut self, seconds: u32) {
        self.now += seconds * SECOND;
        while let Some(due) = self.group.next_deadline().filter(|&due| due <= self.now) {
            self.group.tick(due);
            assert!(self.group.next_deadline().is_none_or(|next| next > due));
        }
    }

    fn members(&self) -> Vec<&str> {
        self.group.members.keys().map(String::as_str).collect()
    }
}

/// An id with a digit is a static member's.
fn caller(id: &str, generation: i32) -> Caller<'_> {
    Caller {
        member_id: id,
        instance_id: id.ends_with(char::is_numeric).then(|| &id[..1]),
        generation,
    }
}

fn done<T>(answer: &mut Pending<T>) -> T {
    answer.peek().expect("it is answered").unwrap()
}

#[test]
fn a_new_group_waits_for_more_members_and_then_votes() {
    let mut scene = Scene::new();
    let mut a = scene.join(newcomer("a", &["own", "sticky", "range"]));
    scene.pass(2);
    let mut b = scene.join(newcomer("b", &["range", "sticky"]));
    drop(scene.join(newcomer("c", &["range", "own", "sticky"])));
    scene.pass(2);
    assert_eq!(a.peek(), None);
    scene.pass(1);
    let (a, b) = (done(&mut a), done(&mut b));
    assert_eq!((a.generation, &*a.protocol, &*a.leader), (1, "range", "a"));
    assert_eq!((a.members.len(), b.members.len()), (3, 0));
}

#[test]
fn nobody_hears_an_assignment_that_the_log_has_not_committed() {
    let mut scene = Scene::pair();
    drop(["a", "b"].map(|id| scene.join(returning(id))));
    let mut b = scene.sync("b", 2).unwrap();
    let commit = scene.group.admit_commit(scene.now, caller("b", 2), false);
    assert_eq!(commit, Err(RebalanceInProgress));
    let mut a = scene.sync("a", 2).unwrap();
    assert_eq!(scene.group.take_snapshot().unwrap().generation, 2);
    assert_eq!((a.peek(), b.peek()), (None, None));
    scene.commit();
    assert_eq!([done(&mut a), done(&mut b)], ["a", "b"]);
}

#[test]
fn a_silent_member_is_removed_and_fenced() {
    let mut scene = Scene::pair();
    scene.pass(9);
    assert_eq!(scene.beat("b", 1), Ok(()));
    scene.pass(1);
    assert_eq!(scene.beat("b", 1), Err(RebalanceInProgress));
    let mut commit = |id, generation| {
        scene
            .group
            .admit_commit(scene.now, caller(id, generation), false)
    };
    assert_eq!(commit("b", 1), Ok(()));
    assert_eq!(commit("a", 1), Err(UnknownMemberId));
    assert_eq!(commit("", -1), Err(UnknownMemberId));
    assert_eq!(done(&mut scene.join(returning("b"))).leader, "b");
    assert_eq!(scene.beat("b", 1), Err(IllegalGeneration));

    scene.group.leave(scene.now, "b", None).unwrap();
    let empty = scene.group.take_snapshot().unwrap();
    assert_eq!((empty.generation, empty.members.len()), (3, 0));
    assert_eq!(scene.group.next_deadline(), None);
}

#[test]
fn heartbeats_alone_cannot_hold_up_a_rebalance() {
    let mut scene = Scene::pair();
    let mut a = scene.join(returning("a"));
    for _ in 0..6 {
        assert_eq!(scene.beat("b", 1), Err(RebalanceInProgress));
        assert_eq!(a.peek(), None);
        scene.pass(5);
    }
    assert_eq!(done(&mut a).members.len(), 1);

    // And now the leader never brings the assignments.
    for _ in 0..6 {
        assert_eq!(scene.beat("a", 2), Ok(()));
        scene.pass(5);
    }
    assert!(scene.group.is_empty());
}

#[test]
fn a_follower_that_joins_again_unchanged_disturbs_nobody() {
    let mut scene = Scene::pair();
    assert_eq!(done(&mut scene.join(returning("b"))).generation, 1);
    assert_eq!(scene.beat("a", 1), Ok(()));
    let mut changed = returning("b");
    changed.profile.protocols[0].metadata = subscription(b'u');
    assert_eq!(scene.join(changed).peek(), None);
    assert_eq!(scene.beat("a", 1), Err(RebalanceInProgress));
}

#[test]
fn a_promised_id_holds_a_place_until_it_lapses() {
    let mut scene = Scene::pair();
    let mut ask = |id| {
        let mut join = newcomer(id, &["range"]);
        join.can_return_with_id = true;
        scene.try_join(join)
    };
    assert!(matches!(ask("c"), Ok(Admission::IdRequired(id)) if id == "c"));
    assert!(ask("d").is_ok());
    assert_eq!(ask("e").err(), Some(GroupMaxSizeReached));
    assert_eq!(scene.beat("a", 1), Ok(()));

    let mut answers = ["c", "a", "b"].map(|id| scene.join(returning(id)));
    assert_eq!(answers[0].peek(), None);
    scene.pass(10);
    assert_eq!(done(&mut answers[1]).members.len(), 3);
    assert_eq!(scene.try_join(returning("d")).err(), Some(UnknownMemberId));
}

#[test]
fn a_static_member_restarts_without_a_rebalance() {
    let mut scene = Scene::stable(["a1", "b1"].map(instance));
    let joined = done(&mut scene.join(instance("a2")));
    assert_eq!((joined.generation, &*joined.leader), (1, "a1"));
    assert_eq!(done(&mut scene.sync("a2", 1).unwrap()), "a1");
    assert_eq!(scene.beat("a1", 1), Err(FencedInstanceId));
    assert_eq!(scene.beat("b1", 1), Ok(()));
    assert_eq!(scene.group.take_snapshot().unwrap().leader.unwrap(), "a2");

    let mut resubscribed = instance("b2");
    resubscribed.profile.protocols[0].metadata = subscription(b'u');
    let mut b2 = scene.join(resubscribed);
    assert_eq!(scene.beat("a2", 1), Err(RebalanceInProgress));
    let mut b3 = scene.join(instance("b3"));
    assert_eq!(b2.peek(), Some(Err(FencedInstanceId)));

    assert_eq!(scene.group.leave(scene.now, "", Some("a")), Ok(()));
    assert_eq!(done(&mut b3).leader, "b3");
    assert_eq!(scene.members(), ["b3"]);
}

#[test]
fn members_carry_on_under_the_next_coordinator() {
    let mut scene = Scene::stable([instance("a1"), newcomer("b", &["range"])]);
    let saved = scene.group.snapshot();
    scene.now += 100 * SECOND;
    scene.group = ClassicGroup::restore(scene.now, saved.clone());
    assert_eq!(scene.group.snapshot(), saved);
    scene.pass(9);
    assert_eq!(done(&mut scene.sync("b", 1).unwrap()), "b");
    // A restart that the log never heard of is asked to join again, not fenced.
    assert_eq!(scene.beat("a2", 1), Err(UnknownMemberId));
    scene.pass(1);
    assert_eq!(scene.members(), ["b"]);
}

#[test]
fn a_refused_join_changes_nothing() {
    let mut scene = Scene::pair();
    let mut error = |change: fn(&mut Join)| {
        let mut join = newcomer("c", &["range"]);
        change(&mut join);
        scene.try_join(join).err().unwrap()
    };
    let brief = error(|join| join.profile.session_timeout = SECOND);
    assert_eq!(brief, InvalidSessionTimeout);
    let large = error(|join| join.profile.protocols[0].metadata = vec![0; 1 << 20].into());
    assert_eq!(large, MessageTooLarge);
    let misfits: [fn(&mut Join); 3] = [
        |join| join.protocol_type = "connect".into(),
        |join| join.profile.protocols.clear(),
        |join| join.profile.protocols[0].name = "sticky".into(),
    ];
    assert_eq!(misfits.map(error), [InconsistentGroupProtocol; 3]);
    let roomless = (scene.group).join(scene.now, newcomer("c", &["range"]), &LIMITS, 100);
    assert_eq!(roomless.err(), Some(GroupMaxSizeReached));
    assert!(scene.group.is_stable());
    assert_eq!(scene.members(), ["a", "b"]);
}

#[test]
fn whatever_members_do_everyone_is_answered_and_the_group_ends_empty() {
    let mut stable_steps = 0;
    for seed in 0..200 {
        let (mut random, mut scene) = (Rng::with_seed(seed), Scene::new());
        let (mut joins, mut syncs) = (Vec::new(), Vec::new());
        for step in 0..200 {
            let known = random.choice(scene.members()).unwrap_or("z").to_owned();
            let generation = scene.group.generation - i32::from(random.u8(..8) == 0);
            let join = match random.u8(..16) {
                0 => Some(newcomer(&format!("{step}x"), &["range", "sticky"])),
                1 => Some(instance(&format!("{}{step}", random.char('a'..='b')))),
                2..=5 => Some(returning(&known)),
                action => {
                    match action {
                        6..=9 => syncs.extend(scene.sync(&known, generation)),
                        10 => drop(scene.group.leave(scene.now, &known, None)),
                        11 => drop(scene.beat(&known, generation)),
                        12 => scene.pass(random.u32(..12)),
                        _ => scene.commit(),
                    }
                    None
                }
            };
            if let Some(Ok(Admission::Admitted(answer))) = join.map(|join| scene.try_join(join)) {
                joins.push(answer);
            }
            let group = &mut scene.group;
            assert!(group.members.len() <= LIMITS.max_members, "seed {seed}");
            assert_eq!(group.is_empty(), group.members.is_empty(), "seed {seed}");
            assert!(
                group
                    .instances
                    .values()
                    .all(|id| group.members.contains_key(id))
            );
            if group.is_stable() {
                assert!(group.members.contains_key(group.leader.as_ref().unwrap()));
                assert!(group.members.values().all(|m| !m.assignment.is_empty()));
                stable_steps += 1;
            }
        }
        scene.commit();
        scene.pass(1000);
        assert!(scene.group.is_deserted(), "seed {seed}");
        assert!(joins.iter_mut().all(|a| a.peek().is_some()), "seed {seed}");
        assert!(syncs.iter_mut().all(|a| a.peek().is_some()), "seed {seed}");
    }
    assert!(stable_steps > 1000, "{stable_steps}");
}
