//! What a rebuild notes in the store, so that each host can add its own node.

use minicbor::{Decode, Encode};
use strandline_engine::tagged::StoredLogConfig;
use strandline_engine::{DiskId, Epoch, Epochs, LogId, Offset, PartitionName};

use super::cluster::ClusterId;
use crate::protocol::{Found, NodeId};

/// Written after all the items of a node, and removed before any.
#[derive(Clone, Copy, Default, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct Receipt {
    /// `None` for a node that has no logs.
    #[n(1)] pub disk: Option<DiskId>,
    /// The cluster that the directory belongs to, if it names one.
    #[n(2)] pub cluster: Option<ClusterId>,
    /// The same, if the directory was restored from a backup.
    #[n(3)] pub restored_from: Option<ClusterId>,
}

/// One node's log.
#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct Item {
    #[n(1)] pub name: PartitionName,
    #[n(2)] pub node: NodeId,
    #[n(3)] pub log_id: LogId,
    #[n(4)] pub config: StoredLogConfig,
    #[n(5)] pub disk: DiskId,
    #[n(6)] pub start: Offset,
    #[n(7)] pub high_watermark: Offset,
    #[n(8)] pub end: Offset,
    #[n(9)] pub is_end_known: bool,
    #[n(10)] pub is_usable: bool,
    #[n(11)] pub epochs: Vec<(Epoch, Offset)>,
}

impl Item {
    pub fn found(&self) -> Found {
        let mut epochs = Epochs::default();
        for &(epoch, start) in &self.epochs {
            epochs.note(epoch, start);
        }
        Found {
            disk: self.disk,
            start: self.start,
            high_watermark: self.high_watermark,
            end: self.end,
            is_end_known: self.is_end_known,
            is_usable: self.is_usable,
            epochs,
        }
    }
}
