//! Containers often refuse io_uring, and some sandboxes the flags of a write.

use std::{fs, io};

use strandline_engine::{Batch, Finding, IoBackend, IoMode};

use crate::child::{in_child, refuse_system_call};
use crate::fixture::{JOURNAL, Node, assert_matches, create, files};

/// Writes the same batches every time.
fn write_and_close(node: &Node) -> (IoBackend, Vec<Finding>) {
    let (engine, report) = node.builder().open().unwrap();
    let log = create(&engine, "a-0");
    for number in 0..200 {
        let batch = Batch::builder().record(None, Some(&[number; 50]));
        drop(log.try_submit(&batch.build().unwrap()).unwrap());
    }
    engine.close().unwrap();
    (engine.io_backend(), report.findings().to_vec())
}

fn check_refusal(errno: i32) {
    in_child(|| {
        let [unhindered, automatic, forced] = [(); 3].map(|()| Node::new());
        write_and_close(&unhindered);
        refuse_system_call(libc::SYS_io_uring_setup, errno);
        let cause = io::Error::from_raw_os_error(errno).to_string();

        let (backend, findings) = write_and_close(&automatic);
        assert_eq!(backend, IoBackend::Plain);
        assert_matches!(&findings[0], Finding::Fallback { facility: "io_uring", reason } if reason.contains(&cause));
        let print = |node: &Node| files::fingerprint(&node.path("a-0"));
        assert_eq!(print(&automatic), print(&unhindered));

        let error = forced
            .builder()
            .io(IoMode::Uring)
            .open()
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("io_uring") && error.contains(&cause),
            "{error}"
        );
        assert!(files::fingerprint(forced.dir()).is_empty());
    });
}

#[test]
fn io_uring_forbidden_by_a_seccomp_profile_falls_back() {
    check_refusal(libc::EPERM);
}

#[test]
fn io_uring_missing_from_the_kernel_falls_back() {
    check_refusal(libc::ENOSYS);
}

#[test]
fn io_uring_over_the_locked_memory_limit_falls_back() {
    check_refusal(libc::ENOMEM);
}

#[test]
fn journal_writes_are_durable_where_rwf_dsync_is_refused() {
    in_child(|| {
        refuse_system_call(libc::SYS_pwritev2, libc::EOPNOTSUPP);
        let node = Node::new();
        let (engine, _) = node.builder().io(IoMode::Plain).open().unwrap();
        let batch = Batch::builder().record(None, Some(b"a")).build().unwrap();
        create(&engine, "a-0").append(batch).unwrap();
        assert_eq!(engine.metrics().journal_writes, 1);

        let journal = fs::canonicalize(node.path(JOURNAL)).unwrap();
        let mut descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let own = descriptors.find(|fd| fs::read_link(fd.path()).is_ok_and(|to| to == journal));
        let info = format!("/proc/self/fdinfo/{}", own.unwrap().file_name().display());
        let info = fs::read_to_string(info).unwrap();
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:"));
        let flags = i32::from_str_radix(flags.unwrap().trim(), 8).unwrap();
        assert_ne!(flags & libc::O_DSYNC, 0);
    });
}
