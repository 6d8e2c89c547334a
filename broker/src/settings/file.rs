//! Reads the small text files that an operator names.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::UsageError;

const BYTES_MAX: u64 = 1 << 20;

/// No message holds the path, or anything from the file.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("cannot read it: {0}")]
    Io(#[from] std::io::Error),
    #[error("over 1 MiB, which is too large")]
    TooLarge,
}

pub fn bytes(path: &Path) -> Result<Vec<u8>, Unreadable> {
    let mut bytes = Vec::new();
    (File::open(path)?.take(BYTES_MAX + 1)).read_to_end(&mut bytes)?;
    match bytes.len() as u64 > BYTES_MAX {
        true => Err(Unreadable::TooLarge),
        false => Ok(bytes),
    }
}

/// As its byte-order mark says, or else UTF-8.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Fails if some of `text` was in another encoding. That does no harm in a comment.
pub fn check_decoded(text: &str) -> Result<(), &'static str> {
    match text.contains([char::REPLACEMENT_CHARACTER, '\0']) {
        true => Err("this is not UTF-8; save the file as UTF-8"),
        false => Ok(()),
    }
}

/// The one line of the file that `named_by` gives.
pub fn password(named_by: &str, path: &Path) -> Result<String, UsageError> {
    let error = |why: &dyn Display| UsageError::new(format!("{named_by}: {why}"));
    let text = decode(&bytes(path).map_err(|why| error(&why))?);
    check_decoded(&text).map_err(|why| error(&why))?;
    let lines = text
        .split(['\n', '\r'])
        .filter(|line| !line.trim().is_empty());
    match Vec::from_iter(lines)[..] {
        [] => Err(error(&"the file is empty")),
        [password] => Ok(password.to_owned()),
        _ => Err(error(&"the file has more than one line")),
    }
}
