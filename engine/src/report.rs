//! What recovery found, and what it did about it.

use std::fmt;
use std::path::PathBuf;

use crate::error::{Damage, Error, and};
use crate::ids::PartitionName;

/// What opening a directory found. Empty for a new one, and after a clean close.
#[derive(Clone, Debug, Default)]
pub struct Report {
    findings: Vec<Finding>,
}

/// One thing that opening a directory found. `Display` says it in a line.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum Finding {
    /// The engine was not closed the last time.
    UncleanStop,
    /// Whole rounds of the journal were written to the segments again.
    JournalReplayed { rounds: u64 },
    /// The journal's last round was partly written, so nobody had been told of it.
    TornRoundDropped,
    /// A log ended in a bad batch or a hole past its recovery point, and was truncated there.
    TornTail {
        name: PartitionName,
        at: Damage,
        dropped_bytes: u64,
    },
    /// A truncation that had been recorded was carried out.
    CutFinished { name: PartitionName },
    /// A deletion that had been recorded was carried out.
    DeletionFinished { name: PartitionName },
    /// An index was missing or short, and was rebuilt.
    IndexRebuilt { path: PathBuf },
    /// One copy of the manifest was bad, and was rewritten from the other.
    StateCopyRebuilt(Damage),
    /// A log cannot be served. Its files are as they were found.
    Offline { name: PartitionName, reason: Error },
    /// A partition that Kafka wrote was taken over.
    Adopted { name: PartitionName },
    /// Kafka has run since the last close, and has deleted or renamed this log's directory.
    RemovedByKafka { name: PartitionName },
    /// One of Kafka's checkpoints made no sense. If it held log starts, records that had been
    /// deleted may be readable again.
    CheckpointIgnored { path: PathBuf },
    /// A file or directory that is not ours was left alone.
    Stranger { path: PathBuf },
    /// One of several directories could not be opened, and the engine runs without its logs.
    DiskOut { dir: PathBuf, reason: Error },
    /// The engine was given fewer directories than it had.
    FewerDirectories { had: usize, now: usize },
    /// A replica is on several disks. The one that goes furthest is served, unless its replicator
    /// [chooses](crate::ReplicaLog::serve) another.
    Duplicate {
        name: PartitionName,
        dirs: Vec<PathBuf>,
    },
    /// A log that is on another disk too was empty, was left by a move, or had lost its directory.
    DuplicateRemoved { path: PathBuf },
    /// io_uring or `O_DIRECT` was refused, and plain calls are used in its place.
    Fallback {
        facility: &'static str,
        reason: String,
    },
}

impl Report {
    /// Everything found, in the order of finding.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The logs that cannot be served, and why.
    pub fn offline(&self) -> impl Iterator<Item = (&PartitionName, &Error)> {
        self.findings.iter().filter_map(|finding| match finding {
            Finding::Offline { name, reason } => Some((name, reason)),
            _ => None,
        })
    }

    pub(crate) fn push(&mut self, finding: Finding) {
        tracing::info!("{finding}");
        self.findings.push(finding);
    }

    pub(crate) fn append(&mut self, later: Self) {
        self.findings.extend(later.findings);
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UncleanStop => write!(f, "the engine was not closed"),
            Self::JournalReplayed { rounds } => write!(f, "replayed {rounds} journal rounds"),
            Self::TornRoundDropped => write!(f, "dropped a partly written journal round"),
            Self::TornTail {
                name,
                at,
                dropped_bytes,
            } => {
                write!(
                    f,
                    "{name}: dropped a torn tail of {dropped_bytes} bytes ({at})"
                )
            }
            Self::CutFinished { name } => write!(f, "{name}: finished a truncation"),
            Self::DeletionFinished { name } => write!(f, "{name}: finished deleting it"),
            Self::IndexRebuilt { path } => write!(f, "rebuilt {}", path.display()),
            Self::StateCopyRebuilt(damage) => {
                write!(f, "rebuilt a copy of the manifest ({damage})")
            }
            Self::Offline { name, reason } => write!(f, "{name} is offline: {reason}"),
            Self::Adopted { name } => write!(f, "adopted {name}"),
            Self::RemovedByKafka { name } => write!(f, "{name}: Kafka has removed it"),
            Self::CheckpointIgnored { path } => write!(f, "ignored malformed {}", path.display()),
            Self::Stranger { path } => write!(f, "left {} alone", path.display()),
            Self::DiskOut { dir, reason } => write!(f, "{} is out of use: {reason}", dir.display()),
            Self::FewerDirectories { had, now } => {
                write!(f, "opened {now} of the {had} directories that it had")
            }
            Self::Duplicate { name, dirs } => write!(f, "{name} is in {}", and(dirs)),
            Self::DuplicateRemoved { path } => {
                write!(f, "dropped the duplicate {}", path.display())
            }
            Self::Fallback { facility, reason } => {
                write!(
                    f,
                    "using plain calls, as {facility} is not available: {reason}"
                )
            }
        }
    }
}
