//! Far more partitions than descriptors.

use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use rustix::fs::statvfs;
use rustix::process::{Resource, Rlimit, setrlimit};
use strandline_engine::{Offset, PartitionName};
use strandline_replicator::{Acks, Fetch, Partition, PartitionSpec, Role, Ticket};
use tempfile::TempDir;

use crate::harness::{Cluster, batch, id};

const PARTITIONS: u32 = 10_000;
const IS_CHILD: &str = "STRANDLINE_TEST_CHILD";
const WAIT_LIMIT: Duration = Duration::from_secs(300);

/// Runs the calling test again in a child that may open 1,024 files, and `body` only there.
fn with_few_descriptors(body: impl FnOnce()) {
    if env::var_os(IS_CHILD).is_some() {
        let (current, maximum) = (Some(1024), Some(1024));
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
        return body();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([
        thread::current().name().unwrap(),
        "--exact",
        "--include-ignored",
    ]);
    let output = command.env(IS_CHILD, "1").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && text.contains(" 1 passed"),
        "{text}"
    );
}

/// In memory if there is room. A disk that discards freed blocks takes minutes over this many files.
fn roomy_dir() -> TempDir {
    let free = statvfs("/dev/shm").map_or(0, |shm| shm.f_bavail * shm.f_frsize);
    match free > 4 << 30 {
        true => TempDir::new_in("/dev/shm").unwrap(),
        false => TempDir::new().unwrap(),
    }
}

/// Starts them all before it waits for any, so that they share their syncs.
fn finish<T>(tickets: impl Iterator<Item = Ticket<T>>) -> Vec<T> {
    let tickets = Vec::from_iter(tickets).into_iter();
    let results = tickets.map(|ticket| ticket.timeout(WAIT_LIMIT).blocking().unwrap());
    results.collect()
}

fn from(partitions: &[Partition], offset: u64) -> Fetch {
    let add = |fetch: Fetch, partition| fetch.partition(partition, Offset::new(offset), 1024);
    partitions
        .iter()
        .fold(Fetch::new().max_wait(WAIT_LIMIT), add)
}

fn assert_each_holds_its_name(cluster: &Cluster, partitions: &[Partition]) {
    assert_eq!(partitions.len(), PARTITIONS as usize);
    let found = cluster
        .node(1)
        .fetch(from(partitions, 0))
        .blocking()
        .unwrap();
    for (partition, records) in partitions.iter().zip(found) {
        let first = records.unwrap().data().next().unwrap().unwrap();
        assert_eq!(first.value().unwrap(), &partition.name().to_string());
    }
}

#[test]
#[ignore = "takes too long for every run"]
fn ten_thousand_partitions_work_with_a_thousand_descriptors() {
    with_few_descriptors(|| {
        let mut cluster = Cluster::within(roomy_dir(), 1, |builder| {
            builder.lag_limit(WAIT_LIMIT).lease(WAIT_LIMIT)
        });
        let partitions = finish((0..PARTITIONS).map(|index| {
            let spec = PartitionSpec::new(PartitionName::new("many", index).unwrap(), [id(1)]);
            cluster.node(1).create_partition(spec)
        }));
        finish(partitions.iter().map(|partition| {
            let submit = partition.submit(batch(&partition.name().to_string()), Acks::All);
            submit.blocking().unwrap()
        }));
        assert_each_holds_its_name(&cluster, &partitions);

        let mut poll = cluster.node(1).fetch(from(&partitions, 1));
        assert!(poll.try_take().is_none());
        partitions[7777].append(batch("more"), Acks::All).unwrap();
        let found = poll.blocking().unwrap().into_iter().enumerate();
        let filled = found.filter(|(_, records)| !records.as_ref().unwrap().is_empty());
        assert_eq!(Vec::from_iter(filled.map(|(index, _)| index)), [7777]);

        cluster.stop(1);
        cluster.start(1);
        let partitions = cluster.node(1).partitions();
        let leads = |partition: &Partition| partition.wait_until(|now| now.role == Role::Leader);
        finish(partitions.iter().map(leads));
        assert_each_holds_its_name(&cluster, &partitions);
    });
}
