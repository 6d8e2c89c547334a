//! The records to append. They can be gone through twice: to append, and to verify.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use strandline_engine::Batch;

use crate::payload::Values;

/// What fits the largest batch, with room for the framing.
pub const RECORD_BYTES_MAX: usize = Batch::SIZE_MAX - 1024;

pub enum Input {
    Lines(File),
    Generated { record_bytes: usize },
}

pub enum Source<'a> {
    Lines {
        reader: BufReader<&'a File>,
        line: Vec<u8>,
        number: u64,
    },
    Generated(Values),
}

impl Input {
    /// Opens a file and checks that each of its lines can be a record.
    pub fn lines(path: &Path) -> Result<Self> {
        let open = || {
            let mut file = File::open(path)?;
            if !file.metadata()?.is_file() {
                // A pipe can be read only once.
                let mut copy = tempfile::tempfile()?;
                io::copy(&mut file, &mut copy)?;
                file = copy;
            }
            let input = Self::Lines(file);
            let mut source = input.open()?;
            while source.next()?.is_some() {}
            anyhow::Ok(input)
        };
        open().with_context(|| format!("cannot use {} as input", path.display()))
    }

    /// Starts from the first record.
    pub fn open(&self) -> Result<Source<'_>> {
        Ok(match self {
            Self::Lines(file) => {
                let mut reader = BufReader::with_capacity(1 << 20, file);
                reader.rewind()?;
                Source::Lines {
                    reader,
                    line: Vec::new(),
                    number: 0,
                }
            }
            Self::Generated { record_bytes } => Source::Generated(Values::new(*record_bytes, 0)),
        })
    }
}

impl Source<'_> {
    pub fn is_endless(&self) -> bool {
        matches!(self, Self::Generated(_))
    }

    /// The next value. A line is taken as it is, without its LF or CRLF.
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        match self {
            Self::Generated(values) => Ok(Some(values.draw())),
            Self::Lines {
                reader,
                line,
                number,
            } => {
                line.clear();
                *number += 1;
                if reader
                    .take(RECORD_BYTES_MAX as u64 + 2)
                    .read_until(b'\n', line)?
                    == 0
                {
                    return Ok(None);
                }
                let value = line
                    .strip_suffix(b"\r\n")
                    .or(line.strip_suffix(b"\n"))
                    .unwrap_or(line);
                ensure!(
                    value.len() <= RECORD_BYTES_MAX,
                    "line {number} is longer than a record may be, {RECORD_BYTES_MAX} bytes"
                );
                Ok(Some(value))
            }
        }
    }
}
