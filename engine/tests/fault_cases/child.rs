//! Runs a test in a process of its own, which it is then free to restrict.
#![allow(unsafe_code)]

use std::process::Command;
use std::{env, io, thread};

const IS_CHILD: &str = "STRANDLINE_TEST_CHILD";
const NOBODY: u32 = 65534;

/// Runs the calling test again in a child, and `body` only there.
pub fn in_child(body: impl FnOnce()) {
    rerun(Command::new(env::current_exe().unwrap()), body);
}

/// Like [`in_child`]. What the child mounts is seen by nobody else, and goes with it.
pub fn in_mount_namespace(body: impl FnOnce()) {
    let mut command = Command::new("unshare");
    command.args(["--mount", "--propagation", "private"]);
    command.arg(env::current_exe().unwrap());
    rerun(command, body);
}

fn rerun(mut command: Command, body: impl FnOnce()) {
    if env::var_os(IS_CHILD).is_some() {
        return body();
    }
    let test = thread::current().name().unwrap().to_owned();
    command.args([&test, "--exact", "--include-ignored"]);
    let output = command.env(IS_CHILD, "1").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let has_passed = output.status.success() && text.contains(" 1 passed");
    assert!(has_passed, "{}\n{text}", output.status);
}

/// Root may enter any directory, whatever its mode.
pub fn give_up_root() {
    if rustix::process::geteuid().is_root() {
        // SAFETY: the call takes a number, and touches no memory.
        let result = unsafe { libc::setuid(NOBODY) };
        assert_eq!(result, 0, "{}", io::Error::last_os_error());
    }
}

/// Makes a system call fail on this thread and those that it starts, as a container may.
pub fn refuse_system_call(number: libc::c_long, errno: i32) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};

    let instruction = |code: u32, k: u32, skip_if_false: u8| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k,
    };
    let mut filter = [
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, number as u32, 1),
        instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `program` and the filter that it points to outlive the calls, which only read them.
    let is_installed = unsafe {
        libc::prctl(
            libc::PR_SET_NO_NEW_PRIVS,
            1_usize,
            0_usize,
            0_usize,
            0_usize,
        ) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) == 0
    };
    assert!(is_installed, "{}", io::Error::last_os_error());
}
