//! Lines for the operator that are no part of a result.

use std::fmt;
use std::io::{self, Write};

/// In one write, so that threads do not mix their lines. A closed stderr is no reason to stop.
pub fn say(line: fmt::Arguments) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
