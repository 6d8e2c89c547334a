//! One suite that every back end must pass, so that the simulated disk stands for the real ones.

use std::io::{self, ErrorKind, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use crate::fs::seam::SYNC_WIDTH;
use crate::fs::sim::SimDisk;
use crate::fs::{Access, AlignedBuffer, BLOCK, Backend, IoMode, RawFile, select};

/// An empty directory on some back end.
pub(super) struct Fixture {
    pub disk: Arc<dyn Backend>,
    pub root: PathBuf,
    _temporary: Option<tempfile::TempDir>,
}

impl Fixture {
    pub fn real(mode: IoMode) -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self {
            disk: select(mode).unwrap().backend,
            root: dir.path().to_owned(),
            _temporary: Some(dir),
        }
    }

    pub fn simulated(disk: &SimDisk) -> Self {
        Self {
            disk: disk.backend(),
            root: "/".into(),
            _temporary: None,
        }
    }

    pub fn sync(&self, file: &dyn RawFile) -> io::Result<()> {
        self.disk.sync(&[file]).remove(0)
    }

    pub fn sync_root(&self) {
        self.sync(&*self.open("", Access::Directory).unwrap())
            .unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn RawFile>> {
        self.disk.open(&self.path(name), access)
    }

    pub fn create(&self, name: &str, bytes: &[u8]) -> Arc<dyn RawFile> {
        let file = self.open(name, Access::Create).unwrap();
        write(&*file, bytes, 0);
        file
    }

    pub fn list(&self) -> Vec<String> {
        let entries = self.disk.list(&self.root).unwrap().into_iter();
        entries
            .map(|entry| {
                let slash = if entry.is_dir { "/" } else { "" };
                format!("{}{slash} {}", entry.name.display(), entry.len)
            })
            .collect()
    }
}

pub(super) fn write(file: &dyn RawFile, bytes: &[u8], position: u64) {
    assert_eq!(
        file.write_at(&[IoSlice::new(bytes)], position).unwrap(),
        bytes.len()
    );
}

pub(super) fn contents(file: &dyn RawFile) -> Vec<u8> {
    let mut bytes = vec![0xEE; file.len().unwrap() as usize];
    assert_eq!(file.read_at(&mut bytes, 0).unwrap(), bytes.len());
    bytes
}

pub(super) fn blocks(count: usize, byte: u8) -> AlignedBuffer {
    let mut buffer = AlignedBuffer::new(count * BLOCK).unwrap();
    buffer.fill(byte);
    buffer
}

#[track_caller]
pub(super) fn refusal<T>(result: io::Result<T>) -> ErrorKind {
    result.err().expect("should have been refused").kind()
}

macro_rules! on_every_back_end {
    ($($case:ident),* $(,)?) => {
        on_every_back_end!(plain: Fixture::real(IoMode::Plain) => $($case)*);
        on_every_back_end!(uring: Fixture::real(IoMode::Uring) => $($case)*);
        on_every_back_end!(simulated: Fixture::simulated(&SimDisk::new(0)) => $($case)*);
    };
    ($back_end:ident: $fixture:expr => $($case:ident)*) => {
        mod $back_end {
            use super::*;
            $(#[test] fn $case() { super::$case(&$fixture); })*
        }
    };
}

on_every_back_end!(
    writes_gather_overwrite_and_leave_holes,
    reads_stop_at_the_end,
    reads_from_the_device_need_no_alignment,
    random_edits_match_a_vector,
    reserving_keeps_the_length,
    access_is_enforced,
    listings_are_sorted_and_shallow,
    directories_come_and_go,
    renames_replace_files_and_move_directories,
    a_removed_file_stays_open,
    a_lock_is_exclusive_until_released_or_dropped,
    a_mapping_follows_the_file_as_it_grows,
    a_view_outlives_its_file_and_holds_the_lock,
    durable_writes_are_seen_by_readers,
    unaligned_durable_writes_are_refused,
    many_threads_sync_many_files,
);

fn writes_gather_overwrite_and_leave_holes(on: &Fixture) {
    let file = on.create("a", b"");
    let pieces = [b"ab".as_slice(), b"", b"cd"].map(IoSlice::new);
    assert_eq!(file.write_at(&pieces, 2).unwrap(), 4);
    write(&*file, b"X", 3);
    write(&*file, b"", 100);
    file.start_writeback(0..6);
    assert_eq!(contents(&*file), b"\0\0aXcd");
}

fn reads_stop_at_the_end(on: &Fixture) {
    let file = on.create("a", b"hello");
    let mut buffer = [b'.'; 4];
    assert_eq!(file.read_at(&mut buffer, 3).unwrap(), 2);
    assert_eq!(file.read_at(&mut buffer, 5).unwrap(), 0);
    assert_eq!(file.read_at(&mut buffer, 1 << 40).unwrap(), 0);
    assert_eq!(&buffer, b"lo..");
}

pub(super) fn reads_from_the_device_need_no_alignment(on: &Fixture) {
    let bytes: Vec<_> = (0..2 * BLOCK + 100).map(|at| (at % 251) as u8).collect();
    on.create("a", &bytes);
    let file = on.open("a", Access::Device).unwrap();
    for position in [0, 1, BLOCK - 1, BLOCK, 2 * BLOCK + 99, 2 * BLOCK + 101] {
        for len in [0, 1, BLOCK, 3 * BLOCK] {
            let mut buffer = vec![0; len];
            let read = file.read_at(&mut buffer, position as u64).unwrap();
            let expected = bytes.iter().skip(position).take(len);
            assert!(buffer[..read].iter().eq(expected), "{len} at {position}");
        }
    }
}

fn random_edits_match_a_vector(on: &Fixture) {
    let mut rng = fastrand::Rng::with_seed(1);
    let file = on.create("a", b"");
    let mut model = Vec::new();
    for step in 0..300 {
        let position = rng.usize(..5 * BLOCK);
        if rng.u8(..4) == 0 {
            file.set_len(position as u64).unwrap();
            model.resize(position, 0);
        } else {
            let mut bytes = vec![0; rng.usize(1..2 * BLOCK)];
            rng.fill(&mut bytes);
            write(&*file, &bytes, position as u64);
            model.resize(model.len().max(position + bytes.len()), 0);
            model[position..][..bytes.len()].copy_from_slice(&bytes);
        }
        assert!(contents(&*file) == model, "step {step}");
    }
}

fn reserving_keeps_the_length(on: &Fixture) {
    let file = on.create("a", b"abc");
    file.reserve(0..1 << 20).unwrap();
    file.reserve(7..7).unwrap();
    assert_eq!(contents(&*file), b"abc");
}

fn access_is_enforced(on: &Fixture) {
    for access in [Access::Read, Access::Write, Access::Directory] {
        assert_eq!(refusal(on.open("a", access)), ErrorKind::NotFound);
    }
    assert_eq!(
        refusal(on.disk.open_durable(&on.path("a"))),
        ErrorKind::NotFound
    );
    assert_eq!(refusal(on.open("a/b", Access::Create)), ErrorKind::NotFound);

    on.create("a", b"kept");
    let reader = on.open("a", Access::Read).unwrap();
    assert!(reader.write_at(&[IoSlice::new(b"x")], 0).is_err());
    assert!(reader.set_len(0).is_err());
    assert!(reader.reserve(0..9).is_err());
    assert_eq!(contents(&*on.open("a", Access::Create).unwrap()), b"kept");
    assert_eq!(
        refusal(on.open("a", Access::Directory)),
        ErrorKind::NotADirectory
    );
    assert_eq!(
        refusal(on.open("a/b", Access::Create)),
        ErrorKind::NotADirectory
    );

    on.disk.create_dir(&on.path("d")).unwrap();
    for access in [Access::Read, Access::Write, Access::Create] {
        assert_eq!(refusal(on.open("d", access)), ErrorKind::IsADirectory);
    }
}

fn listings_are_sorted_and_shallow(on: &Fixture) {
    on.create("c", b"123");
    on.disk.create_dir(&on.path("b")).unwrap();
    on.create("b/inner", b"1");
    on.create("a", b"");
    assert_eq!(on.list(), ["a 0", "b/ 0", "c 3"]);
    assert_eq!(
        refusal(on.disk.list(&on.path("a"))),
        ErrorKind::NotADirectory
    );
    assert_eq!(refusal(on.disk.list(&on.path("z"))), ErrorKind::NotFound);
}

fn directories_come_and_go(on: &Fixture) {
    let (disk, dir, file) = (&on.disk, on.path("d"), on.path("d/a"));
    assert_eq!(refusal(disk.create_dir(&file)), ErrorKind::NotFound);
    assert_eq!(refusal(disk.create_dir(&on.root)), ErrorKind::AlreadyExists);
    disk.create_dir(&dir).unwrap();
    on.create("d/a", b"");
    assert_eq!(refusal(disk.create_dir(&dir)), ErrorKind::AlreadyExists);
    assert_eq!(refusal(disk.create_dir(&file)), ErrorKind::AlreadyExists);
    assert_eq!(refusal(disk.remove_dir(&dir)), ErrorKind::DirectoryNotEmpty);
    assert_eq!(refusal(disk.remove_dir(&file)), ErrorKind::NotADirectory);
    assert_eq!(refusal(disk.remove_file(&dir)), ErrorKind::IsADirectory);
    disk.remove_file(&file).unwrap();
    assert_eq!(refusal(disk.remove_file(&file)), ErrorKind::NotFound);
    disk.remove_dir(&dir).unwrap();
    assert!(on.list().is_empty());
}

fn renames_replace_files_and_move_directories(on: &Fixture) {
    let rename = |from, to| on.disk.rename(&on.path(from), &on.path(to));
    let replaced = on.create("b", b"old");
    on.create("a", b"newer");
    rename("a", "b").unwrap();
    rename("b", "b").unwrap();
    assert_eq!(contents(&*replaced), b"old");
    assert_eq!(refusal(rename("a", "b")), ErrorKind::NotFound);

    for dir in ["d", "e"] {
        on.disk.create_dir(&on.path(dir)).unwrap();
    }
    on.create("d/inner", b"moved");
    assert_eq!(refusal(rename("b", "e")), ErrorKind::IsADirectory);
    assert_eq!(refusal(rename("e", "b")), ErrorKind::NotADirectory);
    assert_eq!(refusal(rename("e", "d")), ErrorKind::DirectoryNotEmpty);
    rename("d", "e").unwrap();
    assert_eq!(on.list(), ["b 5", "e/ 0"]);
    assert_eq!(
        contents(&*on.open("e/inner", Access::Read).unwrap()),
        b"moved"
    );
}

fn a_removed_file_stays_open(on: &Fixture) {
    let file = on.create("a", b"one");
    on.disk.remove_file(&on.path("a")).unwrap();
    let successor = on.create("a", b"two");
    write(&*file, b"!", 3);
    on.sync(&*file).unwrap();
    on.sync_root();
    assert_eq!(contents(&*file), b"one!");
    assert_eq!(contents(&*successor), b"two");
}

fn a_lock_is_exclusive_until_released_or_dropped(on: &Fixture) {
    let first = on.disk.lock(&on.root).unwrap();
    assert_eq!(refusal(on.disk.lock(&on.root)), ErrorKind::WouldBlock);
    first.release();
    let second = on.disk.lock(&on.root).unwrap();
    drop(first);
    assert_eq!(refusal(on.disk.lock(&on.root)), ErrorKind::WouldBlock);
    drop(second);
    on.disk.lock(&on.root).unwrap();
    assert!(on.list().is_empty());
    assert_eq!(refusal(on.disk.lock(&on.path("z"))), ErrorKind::NotFound);
}

fn a_mapping_follows_the_file_as_it_grows(on: &Fixture) {
    let file = on.create("a", b"early");
    let mapping = file.map(1 << 20, on.disk.lock(&on.root).unwrap()).unwrap();
    let view = |start, end| mapping.clone().view(start..end);
    let early = view(0, 5).unwrap();
    write(&*file, b"late", 9000);
    assert_eq!(view(9000, 9004).unwrap(), "late");
    assert_eq!(view(3, 3).unwrap(), "");
    assert_eq!(early, "early");
    assert_eq!(refusal(view(0, (1 << 20) + 1)), ErrorKind::InvalidInput);
    assert_eq!(refusal(view(4, 3)), ErrorKind::InvalidInput);
}

fn a_view_outlives_its_file_and_holds_the_lock(on: &Fixture) {
    let lock = on.disk.lock(&on.root).unwrap();
    let view = on
        .create("a", b"hello")
        .map(5, lock)
        .unwrap()
        .view(1..4)
        .unwrap();
    on.disk.remove_file(&on.path("a")).unwrap();
    assert_eq!(view, "ell");
    assert_eq!(refusal(on.disk.lock(&on.root)), ErrorKind::WouldBlock);
    drop(view);
    on.disk.lock(&on.root).unwrap();
}

pub(super) fn durable_writes_are_seen_by_readers(on: &Fixture) {
    let file = on.create("journal", &blocks(4, 0));
    let mut writer = on.disk.open_durable(&on.path("journal")).unwrap();
    let written = writer.write_at(&blocks(2, 1), BLOCK as u64);
    assert_eq!(written.unwrap(), 2 * BLOCK);
    let written = writer.write_at(&blocks(1, 2), 2 * BLOCK as u64);
    assert_eq!(written.unwrap(), BLOCK);
    assert!(contents(&*file) == [0, 1, 2, 0].map(|byte| [byte; BLOCK]).concat());
}

fn unaligned_durable_writes_are_refused(on: &Fixture) {
    let file = on.create("journal", &blocks(2, 0));
    let mut writer = on.disk.open_durable(&on.path("journal")).unwrap();
    let (was_direct, ones) = (writer.is_direct(), blocks(2, 1));
    for (range, position) in [(0..BLOCK, 512), (0..512, 0), (1..BLOCK + 1, 0)] {
        let written = writer.write_at(&ones[range], position);
        assert_eq!(refusal(written), ErrorKind::InvalidInput);
    }
    assert_eq!(writer.is_direct(), was_direct);
    assert!(contents(&*file) == *blocks(2, 0));
}

pub(super) fn many_threads_sync_many_files(on: &Fixture) {
    assert!(on.disk.sync(&[]).is_empty());
    let mut open: Vec<_> = (0..9)
        .map(|name| on.create(&name.to_string(), b"x"))
        .collect();
    open.push(on.disk.open(&on.root, Access::Directory).unwrap());
    // All that a ring holds, from more threads than there are idle rings.
    let files: Vec<&dyn RawFile> = open
        .iter()
        .map(|file| &**file)
        .cycle()
        .take(SYNC_WIDTH)
        .collect();
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                let results: io::Result<Vec<()>> = on.disk.sync(&files).into_iter().collect();
                assert_eq!(results.unwrap().len(), files.len());
            });
        }
    });
}
