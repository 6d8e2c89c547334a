//! What every store must do. Each case is given an empty store.

use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use strandline_replicator::store::{
    Change, Entry, MetadataStore, StoreError, Swap, SwapOutcome, Version,
};

use crate::calls::{
    WAIT_LIMIT, apply, apply_all, bytes, create, keys, swap, take, value, watch_from_now,
};

/// Makes a test of every case. `$open` gives a store and whatever must outlive it.
macro_rules! conformance_suite {
    ($(#[$attribute:meta])? $open:ident) => {
        conformance_suite!(@each [$(#[$attribute])?] $open:
            a_swap_needs_the_current_version
            versions_rise_across_a_deletion
            values_are_opaque_bytes
            a_listing_is_sorted_and_keeps_to_its_prefix
            a_long_listing_is_of_one_moment
            many_swaps_are_independent
            values_of_the_largest_size_fit
            bad_requests_are_refused_and_change_nothing
            racing_swaps_lose_no_update
            a_watch_gives_later_changes_under_its_prefix
            a_watch_never_splits_a_version_between_calls
            a_waiting_watch_is_woken
            a_registration_lives_while_it_is_renewed
            revoking_spares_a_later_write
        );
    };
    (@each $attributes:tt $open:ident: $($case:ident)*) => {
        $(conformance_suite!(@one $attributes $open $case);)*
    };
    (@one [$($attribute:tt)*] $open:ident $case:ident) => {
        #[test]
        $($attribute)*
        fn $case() {
            let (store, _surroundings) = $open();
            crate::conformance::$case(&store);
        }
    };
}

const MIB: usize = 1 << 20;

pub fn a_swap_needs_the_current_version(store: &impl MetadataStore) {
    assert_eq!(store.get("k"), Ok(None));
    for never in [0, 1, u64::MAX].map(Version::new) {
        let put = Swap::put("k", Some(never), bytes("x"));
        assert_eq!(swap(store, put), SwapOutcome::Conflict(None));
    }
    let first = create(store, "k", "one");
    let second = apply(store, Swap::put("k", Some(first), bytes("two")));
    let current = Some(Entry::new("k", bytes("two"), second));
    for stale in [
        Swap::put("k", None, bytes("x")),
        Swap::put("k", Some(first), bytes("x")),
        Swap::delete("k", first),
    ] {
        assert_eq!(swap(store, stale), SwapOutcome::Conflict(current.clone()));
    }
    assert_eq!(store.get("k"), Ok(current));
}

pub fn versions_rise_across_a_deletion(store: &impl MetadataStore) {
    let created = create(store, "k", "v");
    let deleted = apply(store, Swap::delete("k", created));
    assert_eq!(store.get("k"), Ok(None));
    let recreated = create(store, "k", "v");
    assert!(created < deleted && deleted < recreated);
}

pub fn values_are_opaque_bytes(store: &impl MetadataStore) {
    let mut watch = watch_from_now(store, "");
    for (key, content) in [("empty", Bytes::new()), ("ü \"\0\n", (0..=255).collect())] {
        let version = apply(store, Swap::put(key, None, content.clone()));
        assert_eq!(value(store, key), Some(content.clone()));
        assert_eq!(
            take(&mut watch, 1),
            [Change::new(key, Some(content), version)]
        );
    }
}

pub fn a_listing_is_sorted_and_keeps_to_its_prefix(store: &impl MetadataStore) {
    let all = ["a", "a/", "a/1", "a/2", "a/\u{10ffff}", "a0", "b"];
    let versions = all.iter().rev().map(|key| create(store, key, "v"));
    let latest = versions.max().unwrap();
    assert_eq!(keys(store, "a/"), all[1..5]);
    assert_eq!(keys(store, ""), all);
    let none = store.list("c").unwrap();
    assert_eq!((none.entries, none.version), (vec![], latest));
}

pub fn a_long_listing_is_of_one_moment(store: &impl MetadataStore) {
    let put = |index| Swap::put(format!("k/{index:04}"), None, bytes("v"));
    apply_all(store, &(0..2500).map(put).collect::<Vec<_>>());
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut version = create(store, "k/last", "v");
            for _ in 0..100 {
                version = apply(store, Swap::put("k/last", Some(version), bytes("v")));
            }
        });
        let mut finished = false;
        while !finished {
            finished = writer.is_finished();
            let listing = store.list("k/").unwrap();
            assert!(listing.entries.is_sorted_by(|a, b| a.key < b.key));
            assert_eq!(listing.entries[2499].key, "k/2499");
            let newest = listing.entries.iter().map(|entry| entry.version).max();
            assert_eq!(newest, Some(listing.version));
        }
    });
}

pub fn many_swaps_are_independent(store: &impl MetadataStore) {
    assert_eq!(store.compare_and_swap(&[]), []);
    let put = |index, text| Swap::put(format!("k/{index:04}"), None, bytes(text));
    let taken: Vec<_> = (0..1000).step_by(3).map(|it| put(it, "old")).collect();
    apply_all(store, &taken);
    let mut watch = watch_from_now(store, "k/");

    let swaps: Vec<_> = (0..1000).map(|index| put(index, "new")).collect();
    let results = store.compare_and_swap(&swaps);
    let entries = store.list("k/").unwrap().entries;
    assert_eq!((results.len(), entries.len()), (1000, 1000));
    for (index, (result, entry)) in results.into_iter().zip(entries).enumerate() {
        if index % 3 == 0 {
            assert_eq!(entry.value, "old");
            assert_eq!(result, Ok(SwapOutcome::Conflict(Some(entry))));
        } else {
            assert_eq!(entry.value, "new");
            assert_eq!(result, Ok(SwapOutcome::Applied(entry.version)));
        }
    }
    let changes = take(&mut watch, 1000 - taken.len());
    assert!(changes.is_sorted_by_key(|change| change.version));
}

pub fn values_of_the_largest_size_fit(store: &impl MetadataStore) {
    let largest = Bytes::from(vec![7; MIB]);
    let put = |index| Swap::put(format!("{index:01024}"), None, largest.clone());
    let mut watch = watch_from_now(store, "");
    apply_all(store, &[put(0), put(1), put(2)]);
    let listed = store.list("").unwrap().entries;
    assert_eq!(listed.iter().filter(|it| it.value == largest).count(), 3);
    assert!(
        take(&mut watch, 3)
            .iter()
            .all(|it| it.value.as_ref() == Some(&largest))
    );
}

pub fn bad_requests_are_refused_and_change_nothing(store: &impl MetadataStore) {
    let results = store.compare_and_swap(&[
        Swap::put("", None, bytes("v")),
        Swap::put("k".repeat(1025), None, bytes("v")),
        Swap::put("huge", None, vec![0; MIB + 1].into()),
        Swap::put("twice", None, bytes("1")),
        Swap::put("twice", None, bytes("2")),
        Swap::put("good", None, bytes("v")),
    ]);
    for result in &results[..5] {
        assert!(matches!(result, Err(StoreError::Refused(_))), "{result:?}");
    }
    assert!(matches!(results[5], Ok(SwapOutcome::Applied(_))));
    assert!(matches!(store.get(""), Err(StoreError::Refused(_))));
    for (key, ttl) in [
        ("", WAIT_LIMIT),
        ("n", Duration::ZERO),
        ("n", Duration::MAX),
    ] {
        let result = store.register(key, bytes("v"), ttl);
        assert!(matches!(result, Err(StoreError::Refused(_))));
    }
    assert_eq!(keys(store, ""), ["good"]);
}

pub fn racing_swaps_lose_no_update(store: &impl MetadataStore) {
    create(store, "tally", "");
    let add_one = || {
        let mut seen = store.get("tally").unwrap().unwrap();
        loop {
            let longer = [&seen.value[..], b"|"].concat().into();
            match swap(store, Swap::put("tally", Some(seen.version), longer)) {
                SwapOutcome::Applied(_) => return,
                SwapOutcome::Conflict(current) => seen = current.unwrap(),
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..25).for_each(|_| add_one()));
        }
    });
    assert_eq!(value(store, "tally").unwrap().len(), 100);
}

pub fn a_watch_gives_later_changes_under_its_prefix(store: &impl MetadataStore) {
    let start = create(store, "w/a", "before");
    let missed = create(store, "w/b", "missed");
    let mut watch = store.watch("w/", start).unwrap();
    create(store, "w0", "elsewhere");
    let deleted = apply(store, Swap::delete("w/a", start));
    let expected = [
        Change::new("w/b", Some(bytes("missed")), missed),
        Change::new("w/a", None, deleted),
    ];
    assert_eq!(take(&mut watch, 2), expected);

    let (start, timeout) = (Instant::now(), Duration::from_millis(50));
    assert_eq!(watch.next(timeout), Ok(vec![]));
    assert!(start.elapsed() >= timeout);
    assert_eq!(watch.next(Duration::ZERO), Ok(vec![]));
}

/// A watch resumes after the last version that came, so the rest of that version would be lost.
pub fn a_watch_never_splits_a_version_between_calls(store: &impl MetadataStore) {
    const COUNT: usize = 3000;
    let start = create(store, "w/start", "v");
    let live = store.watch("w/", start).unwrap();
    let put = |index| Swap::put(format!("w/{index}"), None, vec![0; 1024].into());
    let swaps = Vec::from_iter((0..COUNT).map(put));
    for result in store.compare_and_swap(&swaps) {
        assert!(matches!(result, Ok(SwapOutcome::Applied(_))), "{result:?}");
    }
    for mut watch in [live, store.watch("w/", start).unwrap()] {
        let (mut seen, mut count) = (start, 0);
        while count < COUNT {
            let changes = watch.next(WAIT_LIMIT).unwrap();
            let first = changes.first().expect("changes are missing").version;
            assert!(first > seen, "{first:?} came in two calls");
            assert!(changes.is_sorted_by_key(|change| change.version));
            (seen, count) = (changes[changes.len() - 1].version, count + changes.len());
        }
        assert_eq!(count, COUNT);
    }
}

pub fn a_waiting_watch_is_woken(store: &impl MetadataStore) {
    let mut watch = watch_from_now(store, "w/");
    let waiter = thread::spawn(move || watch.next(Duration::MAX));
    let version = create(store, "w/a", "v");
    let expected = Change::new("w/a", Some(bytes("v")), version);
    assert_eq!(waiter.join().unwrap(), Ok(vec![expected]));
}

pub fn a_registration_lives_while_it_is_renewed(store: &impl MetadataStore) {
    let ttl = Duration::from_secs(2);
    let mut watch = watch_from_now(store, "n/");
    let mut renewed = store.register("n/renewed", bytes("v"), ttl).unwrap();
    drop(store.register("n/dropped", bytes("v"), ttl).unwrap());
    assert_eq!(take(&mut watch, 2)[0].value, Some(bytes("v")));

    let start = Instant::now();
    let lapsed = loop {
        assert!(start.elapsed() < WAIT_LIMIT);
        renewed.renew().unwrap();
        if let Some(change) = watch.next(ttl / 10).unwrap().pop() {
            break change;
        }
    };
    assert_eq!((lapsed.key.as_str(), lapsed.value), ("n/dropped", None));
    assert_eq!(keys(store, "n/"), ["n/renewed"]);

    // Nothing but the waiting watch touches the store now.
    assert_eq!(take(&mut watch, 1)[0].value, None);
    assert_eq!(renewed.renew(), Err(StoreError::Lapsed));
    assert_eq!(renewed.revoke(), Ok(()));
    assert_eq!(store.get("n/renewed"), Ok(None));
}

pub fn revoking_spares_a_later_write(store: &impl MetadataStore) {
    create(store, "n", "plain");
    let mut first = store.register("n", bytes("first"), WAIT_LIMIT).unwrap();
    let second = store.register("n", bytes("second"), WAIT_LIMIT).unwrap();
    first.renew().unwrap();
    first.revoke().unwrap();
    assert_eq!(value(store, "n"), Some(bytes("second")));
    let mut watch = watch_from_now(store, "n");
    second.revoke().unwrap();
    assert_eq!(value(store, "n"), None);
    assert_eq!(take(&mut watch, 1)[0].value, None);

    let third = store.register("n", bytes("third"), WAIT_LIMIT).unwrap();
    let version = store.get("n").unwrap().unwrap().version;
    apply(store, Swap::put("n", Some(version), bytes("swapped")));
    third.revoke().unwrap();
    assert_eq!(value(store, "n"), Some(bytes("swapped")));
}
