//! Idempotent producers and consumer groups, while leaders and the coordinator die.

use std::collections::BTreeSet;
use std::slice;

use kafka_protocol::messages::{DescribeGroupsRequest, GroupId};
use rustix::process::Signal;

use super::observe::{NODES, all_but, values_on_disk};
use super::program::{Program, WAIT_LIMIT, confluent, java, kafka_python};
use super::{QUICK_FAILOVER, QUICK_GROUPS};
use crate::harness::{eventually_eq, eventually_within};
use crate::processes::Processes;
use crate::requests::text;

const OFFSETS: &str = "__consumer_offsets";
const PARTITIONS: usize = 3;
/// What each producer writes at a time. Every client's hash spreads this many keys over all partitions.
const BURST: usize = 50;

/// One idempotent producer of each kind. A value is its producer's index and a serial number.
struct Producers {
    programs: [Program; 3],
    each_sent: usize,
}

impl Producers {
    fn start(cluster: &Processes) -> Self {
        // The console producer's own defaults give up before any failover could end.
        let console = "console-producer --topic events --reader-property parse.key=true \
                       --timeout 5 --request-timeout-ms 30000 --message-send-max-retries 100000";
        let programs = [
            java(cluster.address(1), console),
            confluent(cluster.address(2), "produce events enable.idempotence=true"),
            kafka_python(cluster.address(3), "produce events"),
        ];
        Self {
            programs,
            each_sent: 0,
        }
    }

    fn send_burst(&mut self) {
        for (producer, program) in self.programs.iter_mut().enumerate() {
            let line = |key| format!("{key}\t{producer} {:06}", self.each_sent + key);
            program.feed(&Vec::from_iter((0..BURST).map(line)));
        }
        self.each_sent += BURST;
    }

    fn sent(&self) -> usize {
        self.each_sent * self.programs.len()
    }

    /// Returns every value that was sent, sorted.
    fn finish(mut self) -> Vec<String> {
        let mut values = Vec::new();
        for (producer, program) in self.programs.iter_mut().enumerate() {
            program.succeeds();
            values.extend((0..self.each_sent).map(|serial| format!("{producer} {serial:06}")));
        }
        values
    }
}

/// What a group's members have read, once that is at least `count` records.
#[track_caller]
fn read_by(members: &[Program], count: usize) -> Vec<String> {
    eventually_within(WAIT_LIMIT, || {
        let values = Vec::from_iter(members.iter().flat_map(Program::lines));
        let found = values.len();
        (found >= count).then_some(values).ok_or((found, count))
    })
}

fn wait_until_stable(cluster: &Processes, group: &str, members: usize) {
    let request = DescribeGroupsRequest::default().with_groups(vec![GroupId(text(group))]);
    let is_stable_on = |node| {
        let group = cluster.connect(node).call(5, &request).groups.remove(0);
        &*group.group_state == "Stable" && group.members.len() == members
    };
    eventually_eq(|| NODES.into_iter().any(is_stable_on), true);
}

fn log(cluster: &Processes, node: i32, partition: usize) -> Vec<String> {
    values_on_disk(cluster.dir(node), &format!("events-{partition}"))
}

/// Kills a node while writes that it took are on another's disk, and cannot be acknowledged because
/// the third is frozen. Their producers must send them again.
fn kill_with_writes_in_doubt(cluster: &mut Processes, victim: i32, producers: &mut Producers) {
    let [witness, frozen] = all_but(victim);
    let leaders = cluster.leaders_once_in_sync("events", &NODES);
    let led = (0..PARTITIONS).filter(|&partition| leaders[partition] == victim);
    let lengths = Vec::from_iter(led.map(|index| (index, log(cluster, victim, index).len())));

    cluster.node(frozen).freeze();
    producers.send_burst();
    for (partition, length) in lengths {
        eventually_eq(|| log(cluster, witness, partition).len() > length, true);
    }
    cluster.kill(victim);
    cluster.node(frozen).signal(Signal::CONT);
}

#[test]
#[ignore = "needs etcd, Kafka's tools, confluent-kafka and kafka-python"]
fn every_record_arrives_once_and_in_order_through_leader_kills() {
    let mut cluster = Processes::start(&[QUICK_FAILOVER, QUICK_GROUPS].concat());
    cluster.connect(3).create("events", PARTITIONS as i32, &[]);
    cluster.leaders_once_in_sync("events", &NODES);
    let node = cluster.address(3);

    let pair = [(); 2].map(|()| confluent(node, "consume events all group.id=pair"));
    wait_until_stable(&cluster, "pair", 2);
    let console = java(node, "console-consumer --topic events --from-beginning");
    let python = kafka_python(node, "consume events all group.id=python");
    let groups = [&pair, slice::from_ref(&console), slice::from_ref(&python)];
    // Each member of this group starts from what the one before committed ahead of a kill.
    let mut relayed = Vec::new();
    let mut catch_up = |sent: usize| {
        let read = groups.map(|members| read_by(members, sent));
        let line = format!("consume events {} group.id=relay", sent - relayed.len());
        relayed.extend(confluent(node, &line).succeeds());
        read
    };

    let mut producers = Producers::start(&cluster);
    producers.send_burst();
    let mut read = catch_up(producers.sent());
    for (topic, partition) in [("events", 0), (OFFSETS, 0), ("events", 1), (OFFSETS, 0)] {
        let victim = cluster.leaders_once_in_sync(topic, &NODES)[partition];
        kill_with_writes_in_doubt(&mut cluster, victim, &mut producers);
        producers.send_burst();
        for topic in ["events", OFFSETS] {
            cluster.leaders_once_in_sync(topic, &all_but(victim));
        }
        cluster.start_again(victim);
        read = catch_up(producers.sent());
        cluster.leaders_once_in_sync(OFFSETS, &NODES);
    }
    let sent = producers.finish();

    cluster.leaders_once_in_sync("events", &NODES);
    let logs = Vec::from_iter((0..PARTITIONS).map(|partition| log(&cluster, 1, partition)));
    let mut stored = logs.concat();
    stored.sort();
    assert_eq!(stored, sent);
    for (partition, values) in logs.iter().enumerate() {
        for node in all_but(1) {
            assert_eq!(log(&cluster, node, partition), *values);
        }
        for producer in ['0', '1', '2'] {
            let own = values.iter().filter(|value| value.starts_with(producer));
            assert!(own.is_sorted(), "{values:?}");
        }
        let held = BTreeSet::from_iter(values);
        for read in read.iter().chain([&relayed]) {
            let own = Vec::from_iter(read.iter().filter(|value| held.contains(value)));
            assert_eq!(own, Vec::from_iter(values));
        }
    }
}
