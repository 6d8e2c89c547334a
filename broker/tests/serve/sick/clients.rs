//! Stock clients that work on the topic `t` through a fault.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use super::assert_within;
use super::site::Site;
use crate::harness::{eventually_eq, eventually_within};
use crate::stock::program::{Program, WAIT_LIMIT, confluent, kafka_python};

/// A producer and a consumer of librdkafka and of kafka-python, which know only node 1 at first.
pub struct Clients {
    producers: [Program; 2],
    consumers: [Program; 2],
    /// What each producer has sent. A value is its producer's index and a serial number.
    count: usize,
}

impl Clients {
    /// Returns once all are served.
    pub fn start(site: &Site) -> Self {
        let node = site.address(1);
        let mut clients = Self {
            producers: [
                confluent(node, "produce t enable.idempotence=true"),
                kafka_python(node, "produce t"),
            ],
            consumers: [
                confluent(node, "consume t all group.id=librdkafka"),
                kafka_python(node, "consume t all group.id=python"),
            ],
            count: 0,
        };
        clients.wait_until_all_are_served();
        clients
    }

    /// Keeps writing until node 1 has a successor and both consumers have read what both producers
    /// sent after that. Each must happen within its limit of `start`.
    #[track_caller]
    pub fn follow_failover(
        &mut self,
        site: &Site,
        start: Instant,
        [elected, moved]: [Duration; 2],
    ) {
        let has_successor = |_: &_| matches!(site.leader_seen_by(2), Some((2 | 3, _)));
        self.send_until("node 1 still leads", has_successor);
        assert_within(elected, start, "another node led");
        self.wait_until_all_are_served();
        assert_within(moved, start, "the clients had moved");
    }

    /// Has each producer send one more, and returns those values.
    fn send(&mut self) -> [String; 2] {
        self.count += 1;
        let values = [0, 1].map(|producer| format!("{producer} {}", self.count));
        for (producer, value) in self.producers.iter_mut().zip(&values) {
            producer.feed(&[value]);
        }
        values
    }

    /// Keeps up ten records a second.
    #[track_caller]
    fn send_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) {
        eventually_within(WAIT_LIMIT, || {
            self.send();
            thread::sleep(Duration::from_millis(90));
            is_done(self).then_some(()).ok_or(what)
        });
    }

    fn wait_until_all_are_served(&mut self) {
        let values = self.send();
        let has_read = |consumer: &Program| values.iter().all(|it| consumer.lines().contains(it));
        self.send_until("a client is stranded", |it| {
            it.consumers.iter().all(has_read)
        });
    }

    /// Every record must have been acknowledged, and read in order. A consumer whose coordinator
    /// has moved may read some twice.
    pub fn finish(mut self) {
        for producer in &mut self.producers {
            assert_eq!(producer.succeeds().len(), self.count);
        }
        for consumer in &self.consumers {
            for prefix in ["0 ", "1 "] {
                let serials = || {
                    let (lines, mut seen) = (consumer.lines(), BTreeSet::new());
                    let own = lines.iter().filter_map(|line| line.strip_prefix(prefix));
                    let serials = own.map(|serial| serial.parse().unwrap());
                    Vec::from_iter(serials.filter(|&serial: &usize| seen.insert(serial)))
                };
                eventually_eq(serials, Vec::from_iter(1..=self.count));
            }
        }
    }
}
