//! Runs this very program as a child.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

/// Unlike its path, `/proc/self/exe` still names the running program after a rebuild.
pub fn command() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(env::args_os().next().unwrap_or_default());
    command
}

/// For such a child, which `top` would otherwise show as `exe`. The kernel keeps 15 bytes.
pub fn take_name(name: &str) {
    _ = fs::write("/proc/self/comm", name);
}
