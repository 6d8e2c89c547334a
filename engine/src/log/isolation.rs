//! How much of a log a consumer may see.

/// How far a consumer may read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    /// Up to the high watermark.
    #[default]
    ReadUncommitted,
    /// Up to the last stable offset, below which every transaction has ended.
    ReadCommitted,
}
