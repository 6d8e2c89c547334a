//! Writing a result, and the phrases that results share.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::Context;
use strandline_replicator::NodeId;

/// A reader that has had enough, such as `head`, is no failure.
pub fn unless_pipe_closed(written: io::Result<()>) -> anyhow::Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

/// A line of the result, shown at once.
pub fn write_result(out: &mut impl Write, line: impl Display) -> anyhow::Result<()> {
    unless_pipe_closed(writeln!(out, "{line}").and_then(|()| out.flush()))
}

/// With commas between.
pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(",")
}

/// Such as `node 1` or `nodes 1,2`.
pub fn nodes(ids: &[NodeId]) -> String {
    let noun = if ids.len() == 1 { "node" } else { "nodes" };
    format!("{noun} {}", listed(ids))
}

/// Such as `1 batch` or `2 batches`.
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// `text` as one word of a shell's command line.
pub fn shell_word(text: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-./:,".contains(it);
    match text.chars().all(is_plain) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
