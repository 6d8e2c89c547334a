//! The way back for a damaged or offline log that costs no record.
//!
//! An offline log is reopened. Damaged batches are fetched from any replica that has them, whatever
//! its role or its own damage, and the log serves all its others meanwhile. The engine checks each
//! batch against the log's own offsets and epochs, so nothing here bears on safety: it only decides
//! whom to ask, and when to give up.

mod lender;
mod mender;
mod sources;

pub(super) use lender::Lender;
pub(super) use mender::Mender;
