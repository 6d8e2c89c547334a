use std::collections::BTreeMap;

use bytes::Bytes;
use strandline_engine::{DiskId, Epoch, LogConfig, LogId, Offset};

use super::*;
use crate::NodeId;
use crate::protocol::{
    Incarnation, Leadership, LogEndInfo, Reach, Seat, Shortfall, Successor, Token,
};
use crate::store::MemoryStore;
use crate::store::testing::{at_every_write, contents, set};
use crate::wire::ClusterId;

pub fn sealed(body: &[u8]) -> Bytes {
    [&[1][..], &crc32c::crc32c(body).to_le_bytes(), body]
        .concat()
        .into()
}

/// A state with the fields that only a failure or a reassignment fills. Never change these bytes.
pub fn old_state() -> Bytes {
    let mut body = vec![20];
    body.extend([0, 101, 4, 103, 4, 0, 0, 0, 16, 0, 0, 11, 0, 0, 0, 30]); // The settings.
    body.extend([1, 1, 21, 1, 22, 1, 19]); // The leader, and the two epochs.
    body.extend([4, 1, 2, 3, 4, 1, 1, 1, 2]); // The replicas, the ISR and the ELR.
    body.extend([1, 3, 1, 18, 23, 1, 0, 0]); // The list.
    body.extend([1, 1, 24, 25, 1, 2, 1, 2, 1]); // The seats, min ISR and the successor.
    body.extend([1, 2, 1, 4, 1, 4, 1, 5, 26]); // The reassignment, and who is retiring.
    sealed(&body)
}

fn fill(store: &dyn MetadataStore) {
    set(store, "strandline/cluster", Some(sealed(&[7])));
    set(store, "strandline/partitions/a-0", Some(old_state()));
    set(store, "strandline/partitions/a-1", Some(old_state()));
    set(store, "strandline/partitions/bad-0", Some(sealed(&[20])));
    set(store, "strandline/rebuild/nodes/1", Some(sealed(&[0])));
    set(store, "app/key", Some(sealed(&[1])));
}

fn old_store() -> MemoryStore {
    let store = MemoryStore::new();
    fill(&store);
    store
}

fn upgraded() -> BTreeMap<String, Bytes> {
    let state = encode_state(&read_partition(&old_state()).unwrap());
    let entries = [
        (
            "strandline/cluster",
            seal(&ClusterEntry::open(ClusterId(7))),
        ),
        ("strandline/partitions/a-0", state.clone()),
        ("strandline/partitions/a-1", state),
        ("strandline/partitions/bad-0", sealed(&[20])),
        ("app/key", sealed(&[1])),
    ];
    entries.map(|(key, value)| (key.to_owned(), value)).into()
}

#[test]
fn every_field_of_a_partition_is_carried_over() {
    let [one, two, three, four, five] = [1, 2, 3, 4, 5].map(NodeId::new);
    let ms = Duration::from_millis;
    let config = LogConfig::default()
        .segment_bytes(101)
        .segment_age(ms(2))
        .max_batch_bytes(103)
        .index_interval_bytes(4)
        .tombstone_retention(ms(8))
        .min_dirty_ratio(0.000_011)
        .producer_expiry(ms(15));
    let log_end_info = LogEndInfo {
        reach: Reach {
            epoch: Some(Epoch::new(18)),
            end: Offset::new(23),
        },
        shortfall: Shortfall::Torn,
        page_cache: false,
        former_disk: None,
        withheld: false,
        unopened: false,
    };
    let seat = Seat {
        token: Token::new(24),
        disk: DiskId::new(25),
    };
    let expected = PartitionState {
        log_id: LogId::new(20),
        config,
        leader: Some(Leadership {
            node: one,
            incarnation: Incarnation::new(21),
        }),
        epoch: Some(Epoch::new(22)),
        history: Some(Epoch::new(22)).into_iter().collect(),
        commit_end: None,
        unclean_elections: false,
        unclean_epoch: Some(Epoch::new(19)),
        replicas: vec![one, two, three, four],
        isr: [one].into(),
        elr: [two].into(),
        listed: [(three, log_end_info)].into(),
        seats: [(one, seat)].into(),
        min_isr_setting: Some(2),
        successor: Some(Successor {
            node: two,
            forced: true,
        }),
        target: Some(vec![one, four]),
        adding: [four].into(),
        retiring: [(five, LogId::new(26))].into(),
        stranded: Default::default(),
        unknown: Default::default(),
    };
    let state = &upgraded()["strandline/partitions/a-0"];
    assert_eq!(decode_state(state), Ok(expected));
}

#[test]
fn an_upgrade_that_is_killed_after_any_write_is_finished_by_the_next() {
    let failures = at_every_write(|dying| {
        fill(&dying.store);
        let before = contents(&dying.store);
        let is_done = upgrade(&dying, Duration::ZERO).is_ok();
        let left = contents(&dying.store);
        let cluster = &left["strandline/cluster"];
        assert!(!is_version_1(cluster) || left == before);
        let is_open = matches!(read_cluster(cluster), Ok(ClusterEntry::Open { .. }));
        assert!(!is_open || left == upgraded());

        upgrade(&dying.store, Duration::ZERO).unwrap();
        assert_eq!(contents(&dying.store), upgraded());
        is_done
    });
    assert_eq!(failures, 2 * 5);
}

#[test]
fn several_nodes_upgrade_at_once() {
    for _ in 0..20 {
        let store = old_store();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| upgrade(&store, Duration::ZERO).unwrap());
            }
        });
        assert_eq!(contents(&store), upgraded());
    }
}

#[test]
fn an_upgrade_waits_until_no_version_1_node_is_registered() {
    let store = old_store();
    let register = |ttl| {
        store
            .register("strandline/nodes/3", sealed(&[1]), ttl)
            .unwrap()
    };
    let _running = register(Duration::from_secs(3600));
    let before = contents(&store);
    let refusal = upgrade(&store, POLL_INTERVAL).unwrap_err().to_string();
    assert!(refusal.contains("nodes 3 still run"), "{refusal}");
    assert_eq!(contents(&store), before);

    let _killed = register(POLL_INTERVAL);
    upgrade(&store, Duration::from_secs(60)).unwrap();
    assert_eq!(contents(&store), upgraded());
}
