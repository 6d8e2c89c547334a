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
    Lines(Lines),
    Generated { record_bytes: usize },
}

/// A file of which each line can be a record.
pub struct Lines {
    file: File,
    pub count: u64,
    pub value_bytes: u64,
    longest: usize,
}

pub enum Source<'a> {
    Lines(LineReader<'a>),
    Generated { values: Values, len: usize },
}

pub struct LineReader<'a> {
    reader: BufReader<&'a File>,
    line: Vec<u8>,
    number: u64,
    is_peeked: bool,
}

impl Input {
    pub fn lines(path: &Path) -> Result<Self> {
        let open = || {
            let mut file = File::open(path)?;
            if !file.metadata()?.is_file() {
                // A pipe can be read only once.
                let mut copy = tempfile::tempfile()?;
                io::copy(&mut file, &mut copy)?;
                file = copy;
            }
            let mut reader = LineReader::new(&file)?;
            let (mut count, mut value_bytes, mut longest) = (0, 0, 0);
            while let Some(line) = reader.next()? {
                count += 1;
                value_bytes += line.len() as u64;
                longest = longest.max(line.len());
            }
            anyhow::Ok(Self::Lines(Lines {
                file,
                count,
                value_bytes,
                longest,
            }))
        };
        open().with_context(|| format!("cannot use {} as input", path.display()))
    }

    pub fn record_bytes_max(&self) -> usize {
        match self {
            Self::Lines(lines) => lines.longest,
            Self::Generated { record_bytes } => *record_bytes,
        }
    }

    pub fn record_bytes_mean(&self) -> f64 {
        match self {
            Self::Lines(lines) => lines.value_bytes as f64 / lines.count.max(1) as f64,
            Self::Generated { record_bytes } => *record_bytes as f64,
        }
    }

    /// Starts from the first record.
    pub fn open(&self) -> Result<Source<'_>> {
        Ok(match *self {
            Self::Lines(ref lines) => Source::Lines(LineReader::new(&lines.file)?),
            Self::Generated { record_bytes: len } => Source::Generated {
                values: Values::new(len, 0),
                len,
            },
        })
    }
}

impl Source<'_> {
    pub fn is_endless(&self) -> bool {
        matches!(self, Self::Generated { .. })
    }

    /// The length of what [`next`](Self::next) will give.
    pub fn peek_len(&mut self) -> Result<Option<usize>> {
        match self {
            Self::Generated { len, .. } => Ok(Some(*len)),
            Self::Lines(reader) => {
                let len = reader.next()?.map(<[u8]>::len);
                reader.is_peeked = true;
                Ok(len)
            }
        }
    }

    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        match self {
            Self::Generated { values, .. } => Ok(Some(values.draw())),
            Self::Lines(reader) => reader.next(),
        }
    }
}

impl<'a> LineReader<'a> {
    fn new(file: &'a File) -> Result<Self> {
        let mut reader = BufReader::with_capacity(1 << 20, file);
        reader.rewind()?;
        Ok(Self {
            reader,
            line: Vec::new(),
            number: 0,
            is_peeked: false,
        })
    }

    /// A line is taken as it is, without its LF or CRLF.
    fn next(&mut self) -> Result<Option<&[u8]>> {
        if !std::mem::take(&mut self.is_peeked) {
            self.line.clear();
            self.number += 1;
            let mut bounded = self.reader.by_ref().take(RECORD_BYTES_MAX as u64 + 2);
            bounded.read_until(b'\n', &mut self.line)?;
        }
        let (line, number) = (&self.line, self.number);
        let value = line
            .strip_suffix(b"\r\n")
            .or(line.strip_suffix(b"\n"))
            .unwrap_or(line);
        ensure!(
            value.len() <= RECORD_BYTES_MAX,
            "line {number} is longer than a record may be, {RECORD_BYTES_MAX} bytes"
        );
        Ok((!line.is_empty()).then_some(value))
    }
}
