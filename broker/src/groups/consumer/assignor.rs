//! Divides the partitions of a group's topics among its members.

use std::collections::{BTreeMap, BTreeSet};

use super::member::{Partitions, TopicPartition};
use crate::groups::rules::TopicShape;

/// A way to do so, by Kafka's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assignor {
    /// Each member gets a run of each topic, and so the same partitions of topics of one size.
    Range,
    /// The members get even shares, and keep what they can of their last.
    #[default]
    Uniform,
}

/// One member, for an assignor.
pub struct Subscriber<'a> {
    pub topics: Vec<TopicShape>,
    pub former: &'a Partitions,
}

impl Assignor {
    /// The one of that name.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Range, Self::Uniform]
            .into_iter()
            .find(|it| it.name() == name)
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::Uniform => "uniform",
        }
    }

    /// A share for each of `members`.
    pub(super) fn assign(self, members: &[Subscriber]) -> Vec<Partitions> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for (member, subscriber) in members.iter().enumerate() {
            for &topic in &subscriber.topics {
                topics.entry(topic).or_default().push(member);
            }
        }
        match self {
            Self::Range => in_ranges(&topics, members.len()),
            Self::Uniform => Balance::new(topics, members).into_shares(),
        }
    }
}

fn in_ranges(topics: &BTreeMap<TopicShape, Vec<usize>>, members: usize) -> Vec<Partitions> {
    let mut shares = vec![Partitions::new(); members];
    for (topic, readers) in topics {
        let mut indexes = 0..topic.partitions;
        for (served, &member) in readers.iter().enumerate() {
            let count = indexes.len().div_ceil(readers.len() - served);
            let run = indexes.by_ref().take(count);
            shares[member].extend(run.map(|index| TopicPartition::new(topic.id, index)));
        }
    }
    shares
}

/// The uniform assignor at work.
struct Balance {
    /// Each topic, with the indexes that each of its subscribers holds.
    topics: Vec<(TopicShape, BTreeMap<usize, Vec<i32>>)>,
    loads: Vec<usize>,
}

impl Balance {
    /// Each member keeps up to an even share of what it had.
    fn new(topics: BTreeMap<TopicShape, Vec<usize>>, members: &[Subscriber]) -> Self {
        let total: usize = topics.keys().map(|topic| topic.partitions as usize).sum();
        let (even, mut loads) = (total.div_ceil(members.len().max(1)), vec![0; members.len()]);
        let mut keep = |topic: TopicShape, member: usize, taken: &mut BTreeSet<i32>| {
            let [first, end] = [0, topic.partitions].map(|it| TopicPartition::new(topic.id, it));
            let had = members[member]
                .former
                .range(first..end)
                .map(|it| it.index());
            let kept = had
                .filter(|&index| taken.insert(index))
                .take(even - loads[member]);
            let kept = Vec::from_iter(kept);
            loads[member] += kept.len();
            (member, kept)
        };
        let mut topics = Vec::from_iter(topics.into_iter().map(|(topic, readers)| {
            let mut taken = BTreeSet::new();
            let held = readers
                .into_iter()
                .map(|member| keep(topic, member, &mut taken));
            (topic, BTreeMap::from_iter(held))
        }));
        // A topic that few can take goes first, so that the others can make up for it.
        topics.sort_by_key(|(_, held)| held.len());
        Self { topics, loads }
    }

    fn into_shares(mut self) -> Vec<Partitions> {
        (0..self.topics.len()).for_each(|topic| self.give_out_rest(topic));
        // Each move lowers the sum of the loads' squares, so this ends.
        while (0..self.topics.len())
            .map(|topic| self.level(topic))
            .sum::<usize>()
            > 0
        {}

        let mut shares = vec![Partitions::new(); self.loads.len()];
        for (topic, held) in self.topics {
            for (member, indexes) in held {
                shares[member].extend(
                    indexes
                        .into_iter()
                        .map(|it| TopicPartition::new(topic.id, it)),
                );
            }
        }
        shares
    }

    fn give_out_rest(&mut self, topic: usize) {
        let (topic, held) = &mut self.topics[topic];
        let taken = BTreeSet::from_iter(held.values().flatten().copied());
        let mut takers = BTreeSet::from_iter(held.keys().map(|&it| (self.loads[it], it)));
        for index in (0..topic.partitions).filter(|index| !taken.contains(index)) {
            let Some((load, member)) = takers.pop_first() else {
                return;
            };
            held.entry(member).or_default().push(index);
            self.loads[member] += 1;
            takers.insert((load + 1, member));
        }
    }

    /// Moves a topic's partitions from the fullest of their holders to the emptiest of its
    /// subscribers, while that makes them more even. Returns how many it has moved.
    fn level(&mut self, topic: usize) -> usize {
        let (held, mut moved) = (&mut self.topics[topic].1, 0);
        let mut by_load = BTreeSet::from_iter(held.keys().map(|&it| (self.loads[it], it)));
        while let Some((most, giver)) = by_load.pop_last()
            && let Some(&(least, taker)) = by_load.first()
            && most > least + 1
        {
            if let Some(index) = held.entry(giver).or_default().pop() {
                held.entry(taker).or_default().push(index);
                (self.loads[giver], self.loads[taker]) = (most - 1, least + 1);
                by_load.pop_first();
                by_load.extend([(most - 1, giver), (least + 1, taker)]);
                moved += 1;
            }
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use uuid::Uuid;

    use super::*;

    fn topics(sizes: impl IntoIterator<Item = i32>) -> Vec<TopicShape> {
        let shape = |(id, partitions)| TopicShape {
            id: Uuid::from_u128(id),
            partitions,
        };
        (0..).zip(sizes).map(shape).collect()
    }

    fn assign(
        assignor: Assignor,
        wanted: &[Vec<TopicShape>],
        former: &[Partitions],
    ) -> Vec<Partitions> {
        let none = Partitions::new();
        let members = wanted
            .iter()
            .enumerate()
            .map(|(member, topics)| Subscriber {
                topics: topics.clone(),
                former: former.get(member).unwrap_or(&none),
            });
        let shares = assignor.assign(&Vec::from_iter(members));
        let mut given = Vec::from_iter(shares.iter().flatten().copied());
        given.sort();
        let all = BTreeSet::from_iter(wanted.iter().flatten()).into_iter();
        let all =
            all.flat_map(|it| (0..it.partitions).map(|index| TopicPartition::new(it.id, index)));
        assert_eq!(given, Vec::from_iter(all));
        for (share, wanted) in shares.iter().zip(wanted) {
            assert!(
                share
                    .iter()
                    .all(|it| wanted.iter().any(|topic| topic.id == it.topic()))
            );
        }
        shares
    }

    #[test]
    fn ranges_are_the_same_in_topics_of_one_size() {
        let shares = assign(Assignor::Range, &vec![topics([5, 5]); 3], &[]);
        let indexes = shares
            .iter()
            .map(|share| Vec::from_iter(share.iter().map(|it| it.index())));
        assert!(indexes.eq([vec![0, 1, 0, 1], vec![2, 3, 2, 3], vec![4, 4]]));
    }

    #[test]
    fn uniform_shares_are_even_and_a_departure_moves_only_what_it_held() {
        for seed in 0..200 {
            let mut random = Rng::with_seed(seed);
            let topics = topics((0..random.u8(1..5)).map(|_| random.i32(1..40)));
            let mut shares = Vec::new();
            for members in (1..10).chain((1..9).rev()) {
                let next = assign(Assignor::Uniform, &vec![topics.clone(); members], &shares);
                let loads = BTreeSet::from_iter(next.iter().map(Partitions::len));
                assert!(
                    loads.last().unwrap() - loads.first().unwrap() <= 1,
                    "seed {seed}"
                );
                if members < shares.len() {
                    assert!(
                        shares
                            .iter()
                            .zip(&next)
                            .all(|(old, new)| old.is_subset(new)),
                        "seed {seed}"
                    );
                }
                shares = next;
            }
            assert_eq!(assign(Assignor::Uniform, &[topics], &shares), shares);
        }
    }

    #[test]
    fn with_different_subscriptions_no_single_move_would_be_more_even() {
        for seed in 0..200 {
            let mut random = Rng::with_seed(seed);
            let (topics, mut shares) = (topics((0..5).map(|_| random.i32(1..20))), Vec::new());
            for _ in 0..3 {
                let mut some = || Vec::from_iter(topics.iter().copied().filter(|_| random.bool()));
                let wanted = [some(), some(), some(), some()];
                assign(Assignor::Range, &wanted, &[]);
                shares = assign(Assignor::Uniform, &wanted, &shares);
                for (emptier, wanted) in shares.iter().zip(&wanted) {
                    let mut surplus = shares
                        .iter()
                        .filter(|it| it.len() > emptier.len() + 1)
                        .flatten();
                    assert!(!surplus.any(|it| wanted.iter().any(|topic| topic.id == it.topic())));
                }
            }
        }
    }
}
