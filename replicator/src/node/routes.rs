//! Finds the slot that a message is for.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use strandline_engine::LogId;

use super::slot::Slot;

/// Each slot keeps its own entries up to date.
#[derive(Default)]
pub(super) struct Routes {
    /// Only ever looked up, so its order cannot matter.
    by_log: RwLock<HashMap<LogId, Weak<Slot>>>,
}

impl Routes {
    pub fn find(&self, log_id: LogId) -> Option<Arc<Slot>> {
        self.by_log.read().get(&log_id)?.upgrade()
    }

    pub fn change_log(&self, slot: &Arc<Slot>, from: Option<LogId>, to: Option<LogId>) {
        let mut by_log = self.by_log.write();
        if let Some(former) = from {
            by_log.remove(&former);
        }
        by_log.extend(to.map(|log_id| (log_id, Arc::downgrade(slot))));
    }
}
