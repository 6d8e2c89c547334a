//! What recovery and salvage are to do, found by reading alone. `inspect` shows the same plans.

mod log;
mod overlay;
mod root;
mod salvage;
mod swap;
mod tail;

pub(crate) use log::{LogPlan, Verdict};
pub(crate) use overlay::read_only;
pub(crate) use root::{
    BACKUP_FILE, Basis, INCOMPLETE_FILE, OUR_PREFIX, RootPlan, is_ours, names, partitions,
};
pub(crate) use salvage::{Checked, SalvagePlan, casts_doubt, check_segments, dropped_bytes};
pub(crate) use swap::swap_of;
pub(crate) use tail::Tail;
