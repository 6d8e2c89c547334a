//! What can go wrong, with the facts in fields.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error_kind::ErrorKind;
use crate::format::batch::BatchError;
use crate::ids::{Epoch, InvalidName, LogId, Offset, PartitionName};
use crate::log::producer::ProducerError;
use crate::owner::Owner;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. A write is certainly absent unless [`Error::may_be_present`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("the log is busy: too much is queued, or a cut is under way")]
    Busy,
    #[error("the engine is closed")]
    Closed,
    #[error("{name} has been deleted")]
    Deleted { name: PartitionName },
    #[error("{} already exists", path.display())]
    Exists { path: PathBuf },
    #[error("another log already has the id {id}")]
    IdInUse { id: LogId },
    #[error("{name} is being salvaged, or that has failed")]
    Salvaging { name: PartitionName },
    #[error("{name} is replicated, and can be changed only through its replicator")]
    Replicated { name: PartitionName },
    #[error("{} already has a replicator; each needs an engine and a directory of its own", dir.display())]
    Claimed { dir: PathBuf },
    #[error(
        "{} belongs to {owner}, and not to {claimant}; nothing was changed. Start it with its own \
         node id and metadata store, rebuild that store if it is lost, or give this node an empty \
         directory",
        dir.display()
    )]
    OtherOwner {
        dir: PathBuf,
        owner: Box<Owner>,
        claimant: Box<Owner>,
    },
    #[error("{} and {} are the same directory, or copies of one; give each once", other.display(), dir.display())]
    SameDirectory { dir: PathBuf, other: PathBuf },
    #[error("{} is not one of the engine's directories", dir.display())]
    UnknownDirectory { dir: PathBuf },
    #[error(
        "{} and {} belong to different nodes or engines; nothing was changed. Leave out the one \
         that is not this node's, or empty it",
        other.display(),
        dir.display()
    )]
    ForeignDirectory { dir: PathBuf, other: PathBuf },
    #[error(
        "{0} is empty or missing, and one of this node's disks is absent. Mount that disk, or if \
         this is a new one, create the file {0}/strandline-new-disk. Then start again",
        dir.display()
    )]
    DiskMissing { dir: PathBuf },
    #[error(
        "this log is in {}, and each may have records that the other lacks. Close the engine, and \
         move away the directory of the copy that you do not want",
        and(dirs)
    )]
    Duplicate { dirs: Vec<PathBuf> },
    #[error(
        "{} may be out of date, as the disk that it was being moved from is out. Start again with \
         that disk, or with a new one in its place, or without its directory",
        path.display()
    )]
    MoveInDoubt { path: PathBuf },
    #[error("this engine already has its limit of {limit} logs")]
    TooManyLogs { limit: usize },
    #[error(transparent)]
    InvalidName(#[from] InvalidName),
    #[error("{name} is {value}, but must be from {min} to {max}")]
    InvalidSetting {
        name: &'static str,
        value: u64,
        min: u64,
        max: u64,
    },
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Producer(#[from] ProducerError),
    #[error("the batch has {size} bytes, more than the limit of {limit}")]
    BatchTooLarge { size: usize, limit: u32 },
    #[error("the batch has {size} bytes, more than a whole segment of {limit}")]
    BatchExceedsSegment { size: usize, limit: u32 },
    #[error("a record's timestamp is {timestamp}, but must now be from {min} to {max}")]
    TimestampOutOfRange { timestamp: i64, min: i64, max: i64 },
    #[error("offset {offset} is outside the range {start} to {end}")]
    OutOfRange {
        offset: Offset,
        start: Offset,
        end: Offset,
    },
    #[error("batches placed at offset {offset} do not follow the log, which ends at {end}")]
    OutOfOrder { offset: Offset, end: Offset },
    #[error("epoch {} is older than the log's epoch {latest}", or_none(*epoch))]
    StaleEpoch { epoch: Option<Epoch>, latest: Epoch },
    #[error("the log has reached the greatest offset, {}", Offset::MAX)]
    OffsetsExhausted,
    #[error("no space left for {}", path.display())]
    NoSpace { path: PathBuf },
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: Arc<io::Error>,
    },
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("the batches from offset {offset} are not those that {} lacks", path.display())]
    Misfit { path: PathBuf, offset: Offset },
    #[error("{} is in use by another engine or by Kafka", dir.display())]
    InUse { dir: PathBuf },
    #[error(
        "Kafka has run on {} since it was last opened, but {obstacle}; nothing was changed. \
         To adopt it as Kafka left it, move the strandline.* files out of it",
        dir.display()
    )]
    UsedByKafka {
        dir: PathBuf,
        obstacle: &'static str,
    },
    #[error("{} has format version {found}; this release reads up to {supported}", path.display())]
    NewerFormat {
        path: PathBuf,
        found: u32,
        supported: u32,
    },
    #[error(
        "{} has a message in Kafka's old format (magic {magic}) at byte {position}; \
         only record batch v2 is supported, and nothing was changed",
        path.display()
    )]
    LegacyFormat {
        path: PathBuf,
        position: u64,
        magic: u8,
    },
    #[error("{} is not empty, and nothing is overwritten; give a new or empty directory", dir.display())]
    NotEmpty { dir: PathBuf },
    #[error(
        "{} holds a backup or a restore that has not finished; if it was interrupted, remove the \
         directory and make it again",
        dir.display()
    )]
    Incomplete { dir: PathBuf },
    #[error("{} is a backup, which an engine would change; restore it to another directory", dir.display())]
    IsBackup { dir: PathBuf },
    #[error("{} is not a backup", dir.display())]
    NotABackup { dir: PathBuf },
    #[error("no engine has opened {}, or none since Kafka did", dir.display())]
    NoManifest { dir: PathBuf },
    #[error(
        "only a running engine can tell whether to use {}; start it, and back it up then",
        and(dirs)
    )]
    Unsettled { dirs: Vec<PathBuf> },
    #[error(
        "{} is one of {had} directories; give them all, or back the engine up while it runs",
        dir.display()
    )]
    FewerDirectories { dir: PathBuf, had: u32 },
    #[error("cannot copy {name}: {cause}")]
    NotCopied {
        name: PartitionName,
        cause: Arc<Error>,
    },
    #[error("the write may or may not have been stored: {cause}")]
    Unconfirmed { cause: Arc<Error> },
}

pub(crate) fn and(dirs: &[PathBuf]) -> String {
    let dirs: Vec<_> = dirs.iter().map(|dir| dir.to_string_lossy()).collect();
    dirs.join(" and ")
}

fn or_none(epoch: Option<Epoch>) -> String {
    epoch.map_or_else(|| "none".to_owned(), |epoch| epoch.to_string())
}

impl Error {
    /// Whether the write may be in the log despite this error.
    pub fn may_be_present(&self) -> bool {
        matches!(self, Self::Unconfirmed { .. })
    }

    /// What sort of failure it is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::OutOfRange { .. } => ErrorKind::OutOfRange,
            Self::Deleted { .. } => ErrorKind::UnknownPartition,
            Self::Busy => ErrorKind::Busy,
            Self::BatchTooLarge { .. } => ErrorKind::BatchTooLarge,
            Self::InvalidName(_) => ErrorKind::InvalidName,
            Self::BatchExceedsSegment { .. } => ErrorKind::BatchExceedsSegment,
            Self::TimestampOutOfRange { .. } => ErrorKind::InvalidTimestamp,
            Self::Exists { .. } | Self::IdInUse { .. } => ErrorKind::PartitionExists,
            Self::InvalidSetting { .. } => ErrorKind::InvalidSetting,
            Self::TooManyLogs { .. } => ErrorKind::TooManyLogs,
            Self::StaleEpoch { .. } => ErrorKind::FencedEpoch,
            Self::OutOfOrder { .. } | Self::OffsetsExhausted => ErrorKind::InvalidRecord,
            Self::Replicated { .. } => ErrorKind::Other,
            Self::Batch(error) => error.kind(),
            Self::Producer(error) => error.kind(),
            Self::Closed
            | Self::Salvaging { .. }
            | Self::NoSpace { .. }
            | Self::Io { .. }
            | Self::Damaged(_)
            | Self::Misfit { .. }
            | Self::InUse { .. }
            | Self::Claimed { .. }
            | Self::OtherOwner { .. }
            | Self::SameDirectory { .. }
            | Self::UnknownDirectory { .. }
            | Self::ForeignDirectory { .. }
            | Self::DiskMissing { .. }
            | Self::Duplicate { .. }
            | Self::MoveInDoubt { .. }
            | Self::NotEmpty { .. }
            | Self::Incomplete { .. }
            | Self::IsBackup { .. }
            | Self::NotABackup { .. }
            | Self::NoManifest { .. }
            | Self::Unsettled { .. }
            | Self::FewerDirectories { .. }
            | Self::NotCopied { .. }
            | Self::Unconfirmed { .. } => ErrorKind::Storage,
            Self::UsedByKafka { .. } | Self::NewerFormat { .. } | Self::LegacyFormat { .. } => {
                ErrorKind::UnsupportedFormat
            }
        }
    }

    /// The error code that a Kafka client expects for this failure.
    pub fn kafka_code(&self) -> i16 {
        self.kind().kafka_code()
    }

    /// Whether a Kafka client would try again, here or at another replica.
    pub fn is_retriable(&self) -> bool {
        self.kind().is_retriable()
    }

    pub(crate) fn io(action: &'static str, path: &Path, cause: io::Error) -> Self {
        let path = path.to_owned();
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::NoSpace { path },
            _ => Self::Io {
                action,
                path,
                cause: Arc::new(cause),
            },
        }
    }

    pub(crate) fn unconfirmed(self) -> Self {
        Self::Unconfirmed {
            cause: Arc::new(self),
        }
    }

    /// The failure itself, without any doubt about the outcome.
    pub fn cause(&self) -> &Self {
        match self {
            Self::Unconfirmed { cause } => cause,
            error => error,
        }
    }

    /// Takes damage for an answer, and any other error for a failure.
    pub(crate) fn damage_in(result: Result<()>) -> Result<Option<Damage>> {
        match result {
            Ok(()) => Ok(None),
            Err(Self::Damaged(damage)) => Ok(Some(damage)),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn is_io(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == kind)
    }

    /// Whether the device has failed to read a block, and again on every retry.
    pub(crate) fn is_unreadable(&self) -> bool {
        matches!(self, Self::Damaged(damage) if damage.is_unreadable())
    }

    /// A file could not be opened for now. That says nothing about its contents.
    pub(crate) fn is_out_of_descriptors(&self) -> bool {
        let Self::Io { cause, .. } = self else {
            return false;
        };
        matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
    }
}

/// Bad or missing bytes in data that had been synced.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is damaged at byte {position}: {flaw}", path.display())]
#[non_exhaustive]
pub struct Damage {
    /// The damaged file.
    pub path: PathBuf,
    /// Where the bad batch, sector or missing part starts.
    pub position: u64,
    /// What is wrong there.
    pub flaw: Flaw,
}

impl Damage {
    pub(crate) fn new(path: &Path, position: impl Into<u64>, flaw: Flaw) -> Self {
        Self {
            path: path.to_owned(),
            position: position.into(),
            flaw,
        }
    }

    pub(crate) fn is_unreadable(&self) -> bool {
        self.flaw == Flaw::Unreadable
    }
}

/// What is wrong with stored bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Flaw {
    #[error("the file is missing or ends too early")]
    Missing,
    #[error("the device cannot read it")]
    Unreadable,
    #[error(transparent)]
    Batch(BatchError),
    #[error("a batch claims {size} bytes, more than any batch may have")]
    Oversized { size: usize },
    #[error("found offset {found} where {expected} belongs")]
    Offset { expected: Offset, found: Offset },
    #[error("a batch runs to offset {found}, though it must end by {end}")]
    Overrun { end: Offset, found: Offset },
    #[error("a batch ends the segment's offsets, yet {bytes} bytes follow it")]
    Trailing { bytes: usize },
    #[error("found epoch {} where {} belongs", or_none(*found), or_none(*expected))]
    Epoch {
        expected: Option<Epoch>,
        found: Option<Epoch>,
    },
    #[error("a bad batch lay here when the directory was adopted")]
    BadWhenAdopted,
    #[error("the checksum does not match")]
    Checksum,
    #[error("a write that had completed is not there")]
    LostWrite,
    #[error("both copies of the engine's state were lost, so no log can be vouched for")]
    StateLost,
}
