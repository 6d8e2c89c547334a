use std::time::{Duration, Instant};

use bytes::Bytes;
use strandline_replicator::store::{EtcdStore, MetadataStore, StoreError, Swap, Watch};

use crate::calls::{
    WAIT_LIMIT, apply, apply_all, bytes, create, keys, take, value, watch_from_now,
};
use crate::etcd_server::EtcdCluster;

const SHORTEST_TTL: Duration = Duration::from_secs(2);

fn open() -> (EtcdStore, EtcdCluster) {
    let etcd = EtcdCluster::start(1);
    (EtcdStore::new(etcd.endpoints()).unwrap(), etcd)
}

conformance_suite!(
    #[ignore = "needs etcd"]
    open
);

/// Repeats `call` while the store is unavailable.
fn eventually<T>(mut call: impl FnMut() -> Result<T, StoreError>) -> T {
    let start = Instant::now();
    loop {
        match call() {
            Err(StoreError::Unavailable(_)) if start.elapsed() < WAIT_LIMIT => {
                std::thread::sleep(Duration::from_millis(20));
            }
            result => return result.unwrap(),
        }
    }
}

fn assert_unavailable<T>(result: Result<T, StoreError>) {
    let error = result.err();
    assert!(
        matches!(error, Some(StoreError::Unavailable(_))),
        "{error:?}"
    );
}

fn assert_broken(watch: &mut Box<dyn Watch>) {
    assert_unavailable(watch.next(WAIT_LIMIT));
    assert_unavailable(watch.next(WAIT_LIMIT));
}

#[test]
#[ignore = "needs etcd"]
fn prefixes_keep_clusters_apart() {
    let (whole, _etcd) = open();
    let one = whole.clone().with_prefix("orders");
    let other = whole.clone().with_prefix("orders-test/");
    let mut watch = watch_from_now(&one, "");
    create(&other, "k", "other");
    create(&one, "k", "one");
    let _node = one.register("n", bytes("v"), WAIT_LIMIT).unwrap();

    assert_eq!(value(&one, "k"), Some(bytes("one")));
    assert_eq!(keys(&one, ""), ["k", "n"]);
    assert_eq!(keys(&whole, ""), ["orders-test/k", "orders/k", "orders/n"]);
    let changes = take(&mut watch, 2);
    assert_eq!([&changes[0].key, &changes[1].key], ["k", "n"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_listing_may_be_larger_than_any_reply() {
    let (store, _etcd) = open();
    let large = Bytes::from(vec![7; 1 << 20]);
    let put = |index| Swap::put(format!("k/{index:02}"), None, large.clone());
    apply_all(&store, &(0..34).map(put).collect::<Vec<_>>());
    assert_eq!(eventually(|| store.list("k/")).entries.len(), 34);
}

#[test]
#[ignore = "needs etcd"]
fn the_store_and_its_registrations_survive_a_restart() {
    let (store, mut etcd) = open();
    let mut node = store.register("n", bytes("v"), WAIT_LIMIT).unwrap();
    let before = create(&store, "k", "before");
    let mut watch = store.watch("", before).unwrap();

    etcd.kill(0);
    assert_broken(&mut watch);
    assert_unavailable(store.get("k"));
    assert_unavailable(node.renew());

    etcd.restart(0);
    node.renew().unwrap();
    let after = apply(&store, Swap::put("k", Some(before), bytes("after")));
    let mut watch = store.watch("", before).unwrap();
    assert_eq!(take(&mut watch, 1)[0].version, after);
}

#[test]
#[ignore = "needs etcd"]
fn a_compacted_watch_says_so() {
    let (store, etcd) = open();
    let first = create(&store, "a", "v");
    let second = create(&store, "b", "v");
    let deleted = apply(&store, Swap::delete("a", first));
    etcd.compact(deleted.get());
    for version in [first, second] {
        let mut watch = store.watch("", version).unwrap();
        assert_eq!(watch.next(WAIT_LIMIT), Err(StoreError::Compacted));
        assert_eq!(watch.next(WAIT_LIMIT), Err(StoreError::Compacted));
    }
    let mut watch = watch_from_now(&store, "");
    create(&store, "c", "v");
    assert_eq!(take(&mut watch, 1)[0].key, "c");
}

#[test]
#[ignore = "needs etcd"]
fn a_watch_outlasts_silence_and_a_slow_reader() {
    let (store, _etcd) = open();
    let mut watch = watch_from_now(&store, "");
    assert_eq!(watch.next(Duration::from_millis(2500)), Ok(vec![]));
    let written: Vec<_> = (0..100)
        .map(|it| create(&store, &it.to_string(), "v"))
        .collect();
    let seen: Vec<_> = take(&mut watch, 100).iter().map(|it| it.version).collect();
    assert_eq!(seen, written);
}

#[test]
#[ignore = "needs etcd"]
fn a_lapsed_registration_can_be_made_again() {
    let (store, _etcd) = open();
    let mut watch = watch_from_now(&store, "");
    let mut node = store
        .register("n", bytes("old"), Duration::from_millis(1))
        .unwrap();
    assert_eq!(take(&mut watch, 2)[1].value, None);
    assert_eq!(node.renew(), Err(StoreError::Lapsed));

    let mut again = store.register("n", bytes("new"), WAIT_LIMIT).unwrap();
    node.revoke().unwrap();
    again.renew().unwrap();
    assert_eq!(value(&store, "n"), Some(bytes("new")));
}

#[test]
#[ignore = "needs etcd"]
fn a_killed_member_costs_no_swap() {
    let mut etcd = EtcdCluster::start(3);
    let victim = (etcd.leader() + 1) % 3;
    let watcher = EtcdStore::new(etcd.endpoints_from(victim)).unwrap();
    let writer = EtcdStore::new(etcd.endpoints_from(victim)).unwrap();
    let before = create(&writer, "before", "v");
    let mut watch = watcher.watch("", before).unwrap();

    etcd.kill(victim);
    create(&writer, "after", "v");
    assert_broken(&mut watch);
    let mut watch = watcher.watch("", before).unwrap();
    assert_eq!(take(&mut watch, 1)[0].key, "after");
}

#[test]
#[ignore = "needs etcd"]
fn a_frozen_follower_costs_no_registration() {
    let etcd = EtcdCluster::start(3);
    renew_past_frozen_member(&etcd, (etcd.leader() + 1) % 3);
}

#[test]
#[ignore = "needs etcd"]
fn a_frozen_leader_costs_no_registration() {
    let etcd = EtcdCluster::start(3);
    renew_past_frozen_member(&etcd, etcd.leader());
}

fn renew_past_frozen_member(etcd: &EtcdCluster, victim: usize) {
    let connect = || EtcdStore::new(etcd.endpoints_from(victim)).unwrap();
    let mut watch = watch_from_now(&connect(), "unwritten/");
    let store = connect();
    let mut node = store.register("n", bytes("v"), SHORTEST_TTL).unwrap();

    etcd.freeze(victim);
    let start = Instant::now();
    while start.elapsed() < 2 * SHORTEST_TTL {
        std::thread::sleep(SHORTEST_TTL / 4);
        eventually(|| node.renew());
    }
    // A swap is never sent twice, so this works only if the good endpoint was remembered.
    create(&store, "k", "v");
    assert_eq!(keys(&connect(), ""), ["k", "n"]);
    assert_broken(&mut watch);
}

#[test]
#[ignore = "needs etcd"]
fn a_swap_sent_to_a_frozen_leader_has_an_unknown_outcome() {
    let etcd = EtcdCluster::start(3);
    let leader = etcd.leader();
    let store = EtcdStore::new(etcd.endpoints_from(leader)).unwrap();
    let version = create(&store, "k", "old");
    let put = |text| [Swap::put("k", Some(version), bytes(text))];

    etcd.freeze(leader);
    assert_unavailable(store.compare_and_swap(&put("late")).remove(0));
    eventually(|| store.compare_and_swap(&put("new")).remove(0));

    etcd.thaw(leader);
    let thawed = EtcdStore::new(etcd.endpoint(leader)).unwrap();
    assert_eq!(eventually(|| thawed.get("k")).unwrap().value, "new");
}

#[test]
#[ignore = "needs etcd"]
fn a_member_without_a_quorum_serves_nothing() {
    let mut etcd = EtcdCluster::start(3);
    let store = EtcdStore::new(etcd.endpoints()).unwrap();
    create(&store, "k", "v");
    let mut watch = watch_from_now(&store, "");
    let mut node = store.register("n", bytes("v"), 10 * WAIT_LIMIT).unwrap();
    take(&mut watch, 1);

    etcd.kill(1);
    etcd.kill(2);
    assert_broken(&mut watch);
    assert_unavailable(store.get("k"));
    // The member takes an election time-out to learn that it has no leader.
    let start = Instant::now();
    while store.watch("", Default::default()).is_ok() {
        assert!(start.elapsed() < WAIT_LIMIT);
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_unavailable(node.renew());

    etcd.restart(1);
    assert_eq!(eventually(|| store.get("k")).unwrap().value, "v");
    eventually(|| node.renew());
}

#[test]
#[ignore = "needs etcd"]
fn the_json_gateway_is_not_needed() {
    let (store, mut etcd) = open();
    create(&store, "k", "v");
    etcd.restart_without_gateway(0);
    assert_eq!(eventually(|| store.get("k")).unwrap().value, "v");
}
