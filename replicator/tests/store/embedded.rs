use std::fs;
use std::time::Duration;

use strandline_replicator::store::{EmbeddedStore, MetadataStore, StoreError, Swap};
use tempfile::TempDir;

use crate::calls::{WAIT_LIMIT, apply, bytes, create, keys, watch_from_now};

const FILE_NAME: &str = "metadata.redb";

fn open() -> (EmbeddedStore, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    (EmbeddedStore::open(&directory).unwrap(), directory)
}

conformance_suite!(open);

#[test]
fn reopening_keeps_entries_but_not_registrations() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("not/there/yet");
    let store = EmbeddedStore::open(&directory).unwrap();
    create(&store, "kept", "v");
    let kept = store.list("").unwrap().entries;
    apply(
        &store,
        Swap::delete("deleted", create(&store, "deleted", "v")),
    );
    create(&store, "node", "replaced");
    let _registration = store.register("node", bytes("v"), WAIT_LIMIT).unwrap();
    drop(store);

    let store = EmbeddedStore::open(&directory).unwrap();
    assert_eq!(store.list("").unwrap().entries, kept);
}

#[test]
fn versions_rise_across_reopening() {
    let (mut store, directory) = open();
    for _ in 0..3 {
        let registration = store.register("node", bytes("v"), WAIT_LIMIT).unwrap();
        registration.revoke().unwrap();
        let before = store.list("").unwrap().version;
        drop(store);

        store = EmbeddedStore::open(&directory).unwrap();
        assert!(store.list("").unwrap().version > before);
        let mut stale = store.watch("", before).unwrap();
        assert_eq!(stale.next(Duration::ZERO), Err(StoreError::Compacted));
    }
}

#[test]
fn a_copy_taken_while_open_holds_every_applied_swap() {
    let (store, directory) = open();
    create(&store, "k", "v");
    let crashed = tempfile::tempdir().unwrap();
    fs::copy(
        directory.path().join(FILE_NAME),
        crashed.path().join(FILE_NAME),
    )
    .unwrap();
    assert_eq!(keys(&EmbeddedStore::open(&crashed).unwrap(), ""), ["k"]);
}

#[test]
fn the_directory_is_locked_until_the_last_clone_goes() {
    let (store, directory) = open();
    let clone = store.clone();
    let _watch = watch_from_now(&store, "");
    drop(store);
    let error = EmbeddedStore::open(&directory).unwrap_err();
    assert!(error.to_string().contains("is in use"), "{error}");
    create(&clone, "k", "v");
    drop(clone);
    assert_eq!(keys(&EmbeddedStore::open(&directory).unwrap(), ""), ["k"]);
}

#[test]
fn a_file_in_place_of_the_directory_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = EmbeddedStore::open(&file).unwrap_err().to_string();
    assert!(error.contains(file.path().to_str().unwrap()), "{error}");
}

#[test]
fn damage_is_reported_or_harmless() {
    let (store, directory) = open();
    for index in 0..20 {
        create(&store, &format!("k/{index}"), &"v".repeat(500));
    }
    let entries = store.list("").unwrap().entries;
    drop(store);
    let path = directory.path().join(FILE_NAME);
    let intact = fs::read(&path).unwrap();

    let is_refused = |content: &[u8]| {
        fs::write(&path, content).unwrap();
        match EmbeddedStore::open(&directory) {
            Ok(store) => {
                assert_eq!(store.list("").unwrap().entries, entries);
                false
            }
            Err(error) => {
                assert!(error.to_string().contains("is damaged"), "{error}");
                true
            }
        }
    };
    for content in [&[], &intact[..100], &intact[..4096], b"not a database"] {
        assert!(is_refused(content));
    }
    let header = (0..320).step_by(3);
    let pages = (4096..intact.len()).step_by(4096).map(|page| page + 2);
    let refusals = header.chain(pages).filter(|&position| {
        let mut flipped = intact.clone();
        flipped[position] ^= 0x41;
        is_refused(&flipped)
    });
    assert!(refusals.count() > 0);
}
