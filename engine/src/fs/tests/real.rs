//! What only a real host does: refusing system calls, and keeping strange files.
#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::mem::offset_of;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::sync::Arc;
use std::{fs, thread};

use bytes::Bytes;
use libc::{SYS_fdatasync, SYS_io_uring_enter, SYS_io_uring_register};
use libc::{SYS_io_uring_setup, SYS_openat, SYS_pwrite64, SYS_pwritev, c_long};

use super::conformance::{self, Fixture, blocks, contents, refusal};
use crate::fs::select::Selected;
use crate::fs::{Access, BLOCK, Disk, IoBackend, IoMode, IoQueue, Reactor, select};
use crate::task::Supervisor;

/// A system call to fail, as a container's seccomp profile would.
#[derive(Clone, Copy)]
struct Refuse {
    call: c_long,
    errno: i32,
    /// Only if this argument has one of these bits.
    flag: Option<(usize, i32)>,
}

fn refuse(call: c_long, errno: i32) -> Refuse {
    Refuse {
        call,
        errno,
        flag: None,
    }
}

/// Runs `test` on a thread of its own, which takes the filters with it when it ends.
fn with_refusals(refusals: &[Refuse], test: impl FnOnce() + Send) {
    thread::scope(|scope| {
        scope.spawn(|| {
            refusals.iter().copied().for_each(install);
            test();
        });
    });
}

fn install(Refuse { call, errno, flag }: Refuse) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, seccomp_data};

    let step = |code: u32, k: u32, jf: u8| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
    let mut steps = vec![
        load(offset_of!(seccomp_data, nr)),
        step(
            BPF_JMP | BPF_JEQ,
            call as u32,
            if flag.is_some() { 3 } else { 1 },
        ),
    ];
    if let Some((argument, bits)) = flag {
        steps.push(load(offset_of!(seccomp_data, args) + 8 * argument));
        steps.push(step(BPF_JMP | BPF_JSET, bits as u32, 1));
    }
    steps.push(step(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0));
    steps.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: both calls affect this thread alone, and the kernel copies the program.
    let installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) == 0
            && libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                0,
                &program,
            ) == 0
    };
    assert!(installed, "{}", io::Error::last_os_error());
}

#[test]
fn auto_falls_back_where_io_uring_is_refused_and_forcing_it_names_the_cause() {
    for (call, errno) in [
        (SYS_io_uring_setup, libc::EPERM),
        (SYS_io_uring_setup, libc::ENOSYS),
        (SYS_io_uring_setup, libc::ENOMEM),
        (SYS_io_uring_register, libc::EPERM),
        (SYS_io_uring_enter, libc::EPERM),
    ] {
        let cause = io::Error::from_raw_os_error(errno);
        with_refusals(&[refuse(call, errno)], || {
            let forced = select(IoMode::Uring).err().unwrap();
            assert_eq!(
                forced.to_string(),
                format!("io_uring is unavailable: {cause}")
            );

            let auto = select(IoMode::Auto).unwrap();
            assert_eq!(auto.kind, IoBackend::Plain);
            assert_eq!(auto.fallback.unwrap().to_string(), forced.to_string());
            conformance::durable_writes_are_seen_by_readers(&Fixture::real(IoMode::Auto));
        });
    }
}

/// Writes and syncs a few files at once, through a queue whose threads start here.
fn write_and_sync(selected: Selected, dir: &Path) -> crate::error::Result<()> {
    let (disk, reactor) = (
        Disk::new(selected.backend),
        Reactor::new(selected.ring).unwrap(),
    );
    let io = Arc::new(IoQueue::new(
        disk.clone(),
        Some(reactor),
        &Supervisor::new(|| ()),
    ));
    io.start().unwrap();
    let tickets = [1, 2, 3].map(|byte| {
        let path = dir.join(byte.to_string());
        let (file, own) = (disk.open(&path, Access::Create).unwrap(), Arc::clone(&io));
        io.events().spawn(async move {
            let buffers = vec![Bytes::from(vec![byte; 10]), Bytes::from(vec![0; 5])];
            own.write(&file, buffers.clone(), 0).await?;
            own.sync(&file, 15).await?;
            assert_eq!(fs::read(path).unwrap(), buffers.concat());
            Ok(())
        })
    });
    let results = tickets.map(|ticket| ticket.blocking());
    io.stop();
    results.into_iter().collect()
}

#[test]
fn auto_writes_and_syncs_through_the_ring_and_plain_does_not() {
    let plain_calls = [SYS_fdatasync, SYS_pwritev].map(|call| refuse(call, libc::EIO));
    for (mode, kind) in [
        (IoMode::Auto, IoBackend::Uring),
        (IoMode::Plain, IoBackend::Plain),
    ] {
        let dir = tempfile::tempdir().unwrap();
        write_and_sync(select(mode).unwrap(), dir.path()).unwrap();
        let selected = select(mode).unwrap();
        assert_eq!(selected.kind, kind, "{:?}", selected.fallback);
        with_refusals(&plain_calls, || {
            let result = write_and_sync(selected, dir.path());
            assert_eq!(result.is_ok(), kind == IoBackend::Uring);
        });
    }
}

#[test]
fn plain_calls_take_over_from_a_ring_that_is_refused_later() {
    let (selected, dir) = (select(IoMode::Uring).unwrap(), tempfile::tempdir().unwrap());
    with_refusals(&[refuse(SYS_io_uring_enter, libc::EAGAIN)], || {
        write_and_sync(selected, dir.path()).unwrap();
    });
}

#[test]
fn each_sync_reports_its_own_result() {
    for mode in [IoMode::Plain, IoMode::Uring] {
        let on = Fixture::real(mode);
        let good = on.create("a", b"x");
        // The kernel has no way to sync this one.
        let bad = on
            .disk
            .open("/proc/self/stat".as_ref(), Access::Read)
            .unwrap();
        let should_fail: Vec<bool> = (0..300).map(|index| index % 7 == 3).collect();
        let files = should_fail
            .iter()
            .map(|&fails| if fails { &*bad } else { &*good });
        let results = on.disk.sync(&files.collect::<Vec<_>>());
        assert_eq!(
            results.iter().map(Result::is_err).collect::<Vec<_>>(),
            should_fail
        );
    }
}

#[test]
fn durable_writes_are_buffered_where_direct_opening_is_refused() {
    let direct = |call, argument| Refuse {
        flag: Some((argument, libc::O_DIRECT)),
        ..refuse(call, libc::EINVAL)
    };
    let opens = [
        direct(SYS_openat, 2),
        #[cfg(target_arch = "x86_64")]
        direct(libc::SYS_open, 1),
    ];
    let on = Fixture::real(IoMode::Uring);
    with_refusals(&opens, || {
        conformance::durable_writes_are_seen_by_readers(&on);
        assert!(
            !on.disk
                .open_durable(&on.path("journal"))
                .unwrap()
                .is_direct()
        );
    });
}

#[test]
fn reads_from_the_device_are_buffered_where_that_is_refused() {
    let direct = Refuse {
        flag: Some((2, libc::O_DIRECT)),
        ..refuse(libc::SYS_fcntl, libc::EINVAL)
    };
    let on = Fixture::real(IoMode::Plain);
    with_refusals(&[direct], || {
        conformance::reads_from_the_device_need_no_alignment(&on);
    });
}

#[test]
fn durable_writes_are_buffered_after_a_direct_write_is_refused() {
    let on = Fixture::real(IoMode::Plain);
    let file = on.create("journal", &blocks(1, 0));
    let mut writer = on.disk.open_durable(&on.path("journal")).unwrap();
    // A filter cannot tell the two kinds of write apart, so it fails the second attempt too.
    with_refusals(&[refuse(SYS_pwrite64, libc::EINVAL)], || {
        assert!(writer.write_at(&blocks(1, 1), 0).is_err());
    });
    assert!(!writer.is_direct());
    assert_eq!(writer.write_at(&blocks(1, 2), 0).unwrap(), BLOCK);
    assert!(contents(&*file) == *blocks(1, 2));
}

#[test]
fn setting_the_length_gives_back_reserved_space() {
    let on = Fixture::real(IoMode::Plain);
    let file = on.create("a", b"abc");
    let allocated = || fs::metadata(on.path("a")).unwrap().blocks() * 512;
    for len in [3, 100, 1] {
        file.reserve(0..1 << 20).unwrap();
        assert!(allocated() >= 1 << 20);
        file.set_len(len).unwrap();
        assert!(allocated() < 1 << 17, "after setting the length to {len}");
    }
}

#[test]
fn strangers_are_listed_without_being_entered() {
    let on = Fixture::real(IoMode::Plain);
    on.create("file", b"abc");
    fs::create_dir(on.path("lost+found")).unwrap();
    let set_mode =
        |mode| fs::set_permissions(on.path("lost+found"), PermissionsExt::from_mode(mode));
    set_mode(0o000).unwrap();
    for (link, target) in [
        ("dangling", "gone"),
        ("loop", "loop"),
        ("to-dir", "."),
        ("to-file", "file"),
    ] {
        symlink(target, on.path(link)).unwrap();
    }
    rustix::fs::mkfifoat(rustix::fs::CWD, on.path("pipe"), rustix::fs::Mode::RWXU).unwrap();

    let expected = "dangling 0, file 3, loop 0, lost+found/ 0, pipe 0, to-dir/ 0, to-file 3";
    assert_eq!(on.list().join(", "), expected);
    assert_eq!(
        refusal(on.disk.open(&on.path("pipe"), Access::Read)),
        ErrorKind::InvalidInput
    );
    set_mode(0o700).unwrap();
}
