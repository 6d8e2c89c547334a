//! The names under which campaigns count what recovery found.

use strandline_engine::{Error, Finding};

pub(crate) fn kind_of(finding: &Finding) -> &'static str {
    match finding {
        Finding::UncleanStop => "unclean_stop",
        Finding::JournalReplayed { .. } => "journal_replayed",
        Finding::TornRoundDropped => "torn_round_dropped",
        Finding::TornTail { .. } => "torn_tail",
        Finding::CutFinished { .. } => "cut_finished",
        Finding::DeletionFinished { .. } => "deletion_finished",
        Finding::IndexRebuilt { .. } => "index_rebuilt",
        Finding::StateCopyRebuilt(_) => "state_copy_rebuilt",
        Finding::Offline {
            reason: Error::Damaged(damage),
            ..
        } if damage.path.ends_with("strandline.journal") => "journal_damaged",
        Finding::Offline { .. } => "log_offline",
        Finding::DuplicateRemoved { .. } => "twin_dropped",
        Finding::Stranger { .. } => "stranger_left_alone",
        _ => "other_finding",
    }
}
