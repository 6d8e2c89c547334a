//! Reads the small text files that an operator names.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::properties;

const BYTES_MAX: u64 = 1 << 20;

/// No message holds the path, or anything from the file.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("cannot read it: {0}")]
    Io(#[from] std::io::Error),
    #[error("over 1 MiB, which is too large")]
    TooLarge,
    #[error("not text, or UTF-16 without a byte-order mark; save it as UTF-8")]
    NotText,
}

pub fn bytes(path: &Path) -> Result<Vec<u8>, Unreadable> {
    let mut bytes = Vec::new();
    (File::open(path)?.take(BYTES_MAX + 1)).read_to_end(&mut bytes)?;
    match bytes.len() as u64 > BYTES_MAX {
        true => Err(Unreadable::TooLarge),
        false => Ok(bytes),
    }
}

pub fn text(path: &Path) -> Result<String, Unreadable> {
    properties::text(&bytes(path)?).ok_or(Unreadable::NotText)
}
