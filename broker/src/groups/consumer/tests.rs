use fastrand::Rng;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::consumer_protocol_subscription::TopicPartition as OwnedTopic;
use kafka_protocol::messages::{ConsumerProtocolSubscription, TopicName};
use kafka_protocol::protocol::Encodable;

use super::*;
use crate::groups::Group;
use crate::groups::classic::{Profile, Protocol};
use crate::groups::loader::Loader;
use crate::groups::tests::{RULES, Shapes};

const SECOND: Duration = Duration::from_secs(1);

/// A group, the log of its records, and what each of its clients believes.
struct Scene {
    group: Group,
    log: Vec<Change>,
    topics: Shapes,
    now: Duration,
    spare_bytes: usize,
    clients: BTreeMap<String, (i32, Partitions)>,
}

impl Scene {
    fn new(partitions: i32) -> Self {
        let (group, log, now, clients) = Default::default();
        Self {
            group,
            log,
            topics: Shapes::of(&[("t", partitions)]),
            now,
            spare_bytes: 1 << 30,
            clients,
        }
    }

    fn step<T>(&mut self, step: impl FnOnce(&mut Group, GroupContext) -> T) -> T {
        let around = GroupContext {
            now: self.now,
            rules: &RULES,
            topics: &self.topics,
            spare_bytes: self.spare_bytes,
        };
        self.group.tick(self.now);
        let outcome = step(&mut self.group, around);
        if let Group::Consumer(group) = &mut self.group {
            self.log.extend(group.take_changes(0));
        }
        outcome
    }

    fn request(&self, id: &str) -> Heartbeat {
        let (epoch, owned) = self.clients.get(id).cloned().unwrap_or_default();
        Heartbeat {
            member_id: id.into(),
            epoch,
            rebalance_timeout: Some(20 * SECOND),
            topics: Some(["t".into()].into()),
            owned: Some(owned),
            ..Heartbeat::default()
        }
    }

    fn send(&mut self, beat: Heartbeat) -> Outcome<Assignment> {
        self.step(|group, around| group.consumer_heartbeat(beat, around))
    }

    /// The client does as it is told, and returns the indexes that it then reads.
    fn obey(&mut self, beat: Heartbeat) -> Outcome<Vec<i32>> {
        let id = beat.member_id.clone();
        let told = self
            .send(beat)
            .inspect_err(|_| drop(self.clients.remove(&id)))?;
        let client = self.clients.entry(id).or_default();
        *client = (told.epoch, told.partitions.unwrap_or(client.1.clone()));
        Ok(client.1.iter().map(|it| it.index()).collect())
    }

    fn beat(&mut self, id: &str) -> Outcome<Vec<i32>> {
        self.obey(self.request(id))
    }

    /// That of a cooperative consumer of the classic protocol.
    fn classic_request(&self, id: &str) -> Join {
        let owned = self
            .clients
            .get(id)
            .into_iter()
            .flat_map(|(_, owned)| owned.iter().map(|it| it.index()));
        let owned = OwnedTopic::default()
            .with_topic(TopicName("t".into()))
            .with_partitions(owned.collect());
        let subscription = ConsumerProtocolSubscription::default().with_topics(vec!["t".into()]);
        let mut metadata = vec![0, 1];
        subscription
            .with_owned_partitions(vec![owned])
            .encode(&mut metadata, 1)
            .unwrap();
        Join {
            member_id: if self.clients.contains_key(id) {
                id.into()
            } else {
                String::new()
            },
            fresh_id: id.into(),
            can_return_with_id: false,
            protocol_type: CONSUMER.into(),
            profile: Profile {
                instance_id: None,
                client_id: String::new(),
                client_host: String::new(),
                session_timeout: 30 * SECOND,
                rebalance_timeout: 20 * SECOND,
                protocols: vec![Protocol {
                    name: "sticky".into(),
                    metadata: metadata.into(),
                }],
            },
        }
    }

    /// Such a consumer joins and syncs.
    fn rejoin_classic(&mut self, id: &str) -> Outcome<Vec<i32>> {
        let join = self.classic_request(id);
        let Admission::Admitted(mut joined) =
            self.step(|group, around| group.join(join, around))?
        else {
            unreachable!();
        };
        let generation = joined.peek().unwrap()?.generation;
        let all = self.topics.partitions("t");
        let all = embedded::encode_assignment(&all, &["t".to_owned()], &self.topics);
        let mut synced = self.step(|group, around| {
            group.sync(caller(id, generation), &[(id, &all[..])].into(), around)
        })?;
        let assigned =
            embedded::assignment(&synced.peek().map_or(all, Result::unwrap), &self.topics).unwrap();
        self.clients
            .insert(id.into(), (generation, assigned.clone()));
        Ok(assigned.iter().map(|it| it.index()).collect())
    }

    fn beat_classic(&mut self, id: &str) -> Outcome<()> {
        let caller = caller(id, self.clients[id].0);
        self.step(|group, around| group.classic_heartbeat(caller, around))
    }

    fn commit(&mut self, id: &str, epoch: i32, index: u32) -> Outcome<()> {
        let name = [PartitionName::new("t", index).unwrap()];
        self.step(|group, around| group.admit_commit(caller(id, epoch), name.iter(), false, around))
    }

    fn fail_over(&mut self) {
        let mut loader = Loader::default();
        (self.log.iter()).for_each(|change| loader.take_in("g".into(), change.clone()));
        self.step(|group, around| {
            *group = loader
                .into_groups(around)
                .next()
                .map(|it| it.1)
                .unwrap_or_default()
        });
    }

    fn state(&self) -> &'static str {
        self.group.summary().2
    }
}

fn caller(member_id: &str, generation: i32) -> Caller<'_> {
    Caller {
        member_id,
        instance_id: None,
        generation,
    }
}

#[test]
fn a_partition_moves_only_once_its_owner_has_given_it_up() {
    let mut scene = Scene::new(2);
    assert_eq!(
        [scene.beat("a"), scene.beat("b")],
        [Ok(vec![0, 1]), Ok(vec![])]
    );
    let stubborn = scene.request("a");
    assert_eq!(scene.beat("a"), Ok(vec![0]));
    scene.send(stubborn).unwrap();
    assert_eq!(
        (scene.beat("b"), scene.state()),
        (Ok(vec![]), "Reconciling")
    );
    assert_eq!(scene.commit("a", 1, 1), Ok(()));

    assert_eq!(
        [scene.beat("a"), scene.beat("b")],
        [Ok(vec![0]), Ok(vec![1])]
    );
    assert_eq!(scene.state(), "Stable");
    assert_eq!(
        [0, 1].map(|index| scene.commit("a", 1, index)),
        [Ok(()), Err(StaleMemberEpoch)]
    );
    assert_eq!(scene.commit("c", 2, 0), Err(UnknownMemberId));
}

#[test]
fn a_member_that_will_not_give_up_a_partition_is_removed() {
    let mut scene = Scene::new(2);
    drop([scene.beat("a"), scene.beat("b")]);
    for _ in 0..4 {
        scene.send(scene.request("a")).unwrap();
        assert_eq!(scene.beat("b"), Ok(vec![]));
        scene.now += 5 * SECOND;
    }
    assert_eq!(
        [scene.beat("b"), scene.beat("a")],
        [Ok(vec![0, 1]), Err(UnknownMemberId)]
    );
}

#[test]
fn a_lost_reply_is_given_again_but_an_older_epoch_is_fenced() {
    let mut scene = Scene::new(1);
    scene.beat("a").unwrap();
    let old = scene.request("a");
    for (partitions, expected) in [
        (2, Ok(2)),
        (2, Ok(2)),
        (3, Ok(3)),
        (3, Err(FencedMemberEpoch)),
    ] {
        scene.topics.set("t", partitions);
        assert_eq!(scene.send(old.clone()).map(|told| told.epoch), expected);
    }
}

#[test]
fn a_static_member_keeps_its_partitions_while_it_restarts() {
    let mut scene = Scene::new(2);
    let of_instance = |beat| Heartbeat {
        instance_id: Some("i".into()),
        ..beat
    };
    for _ in 0..3 {
        drop([scene.obey(of_instance(scene.request("a"))), scene.beat("b")]);
    }
    assert_eq!(
        scene.obey(of_instance(scene.request("twin"))),
        Err(UnreleasedInstanceId)
    );
    let farewell = Heartbeat {
        epoch: AWAY,
        ..of_instance(scene.request("a"))
    };
    scene.send(farewell).unwrap();
    scene.fail_over();
    let before = scene.clients["b"].clone();
    assert_eq!(
        [
            scene.beat("b"),
            scene.obey(of_instance(scene.request("next")))
        ],
        [Ok(vec![1]), Ok(vec![0])]
    );
    assert_eq!(
        scene.obey(of_instance(scene.request("a"))),
        Err(FencedInstanceId)
    );
    assert_eq!(
        (scene.clients["next"].0, &scene.clients["b"]),
        (before.0, &before)
    );
}

#[test]
fn a_regular_expression_follows_the_topics_whose_whole_names_match() {
    let mut scene = Scene::new(1);
    let mut beat = |topic: &str| {
        scene.topics.set(topic, 1);
        let request = Heartbeat {
            topics: Some([].into()),
            regex: Some("a|b.".into()),
            ..scene.request("m")
        };
        scene.obey(request).unwrap().len()
    };
    assert_eq!(["ax", "a", "bcd", "bc"].map(&mut beat), [0, 1, 1, 2]);
    assert!(compile("a)|(b").is_err() && compile("(a{1000}){1000}").is_err());
}

#[test]
fn a_joiner_whose_partitions_do_not_fit_harms_no_other_member() {
    let mut scene = Scene::new(1);
    scene.topics = Shapes::of(&[("t", 1), ("wide", 1000)]);
    assert_eq!(scene.beat("a"), Ok(vec![0]));
    scene.spare_bytes = 10_000;
    let topics = Some(["wide".into()].into());
    assert_eq!(
        scene.obey(Heartbeat {
            topics,
            ..scene.request("b")
        }),
        Err(GroupMaxSizeReached)
    );
    assert_eq!((scene.beat("a"), scene.state()), (Ok(vec![0]), "Stable"));
}

#[test]
fn a_long_run_of_word_characters_is_a_valid_pattern() {
    assert!(
        super::subscriptions::compile(r"orders-\w{1,249}")
            .unwrap()
            .is_match(b"orders-7")
    );
}

#[test]
fn a_classic_group_can_change_over_before_its_first_generation() {
    let mut scene = Scene::new(2);
    let (join, mut rules) = (scene.classic_request("old"), RULES);
    rules.initial_delay = SECOND;
    let waiting = scene.step(|group, around| {
        group.join(
            join,
            GroupContext {
                rules: &rules,
                ..around
            },
        )
    });
    assert!(waiting.is_ok());
    assert_eq!(scene.beat("new").map(|held| held.len()), Ok(1));
}

#[test]
fn a_classic_group_changes_over_one_member_at_a_time() {
    let mut scene = Scene::new(2);
    assert_eq!(scene.rejoin_classic("old"), Ok(vec![0, 1]));
    assert_eq!(scene.beat("new"), Ok(vec![]));
    scene.fail_over();
    assert_eq!(scene.commit("old", 1, 1), Ok(()));
    assert_eq!(scene.beat_classic("old"), Err(RebalanceInProgress));
    assert_eq!(
        [scene.rejoin_classic("old"), scene.beat("new")],
        [Ok(vec![0]), Ok(vec![])]
    );
    assert_eq!(
        [scene.rejoin_classic("old"), scene.beat("new")],
        [Ok(vec![0]), Ok(vec![1])]
    );
    assert_eq!(
        (scene.beat_classic("old"), scene.state()),
        (Ok(()), "Stable")
    );

    scene
        .step(|group, around| group.leave(around.now, "old", None))
        .unwrap();
    assert_eq!(scene.beat("new"), Ok(vec![0, 1]));
}

#[test]
fn through_lost_replies_and_failovers_no_partition_has_two_readers() {
    for seed in 0..300 {
        let (mut random, mut scene) = (Rng::with_seed(seed), Scene::new(3));
        scene.beat("a").unwrap();
        let take_turn = |scene: &mut Scene, id: &str| match id {
            "classic" if scene.clients.contains_key(id) && scene.beat_classic(id).is_ok() => {}
            "classic" => drop(scene.rejoin_classic(id).unwrap()),
            _ => drop(scene.beat(id)),
        };
        for _ in 0..100 {
            let id = random.choice(["b", "c", "d"]).unwrap();
            match random.u8(..12) {
                0 => drop(scene.send(scene.request(id))),
                1 => scene.fail_over(),
                2 => scene
                    .topics
                    .set("t", scene.topics.partitions("t").len() as i32 + 1),
                3 => {
                    scene.clients.remove(id);
                    drop(scene.send(Heartbeat {
                        epoch: LEAVING,
                        ..scene.request(id)
                    }));
                }
                4 | 5 => take_turn(&mut scene, "classic"),
                6 => take_turn(&mut scene, "a"),
                _ => take_turn(&mut scene, id),
            }
            let read = Vec::from_iter(scene.clients.values().flat_map(|(_, owned)| owned));
            assert_eq!(BTreeSet::from_iter(&read).len(), read.len(), "seed {seed}");
        }
        for _ in 0..5 {
            ["a", "b", "c", "d", "classic"]
                .iter()
                .for_each(|id| take_turn(&mut scene, id));
        }
        let read = scene
            .clients
            .values()
            .flat_map(|(_, owned)| owned.iter().copied());
        assert_eq!(
            (scene.state(), read.collect()),
            ("Stable", scene.topics.partitions("t")),
            "seed {seed}"
        );
    }
}
