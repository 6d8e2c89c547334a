//! A partition's state as it is stored.

use bytes::Bytes;
use minicbor::{Decode, Encode};
use strandline_engine::tagged::{self, StoredLogConfig, Unknown};
use strandline_engine::{DiskId, Epoch, LogConfig, LogId, Offset};

use super::seal::{WireError, seal_keeping, unseal_keeping};
use crate::protocol::{
    FormerDisk, History, Incarnation, Leadership, LogEndInfo, NodeId, PartitionState, Reach, Seat,
    Shortfall, Successor, Token,
};

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
struct StoredPartition {
    #[n(0)] log_id: LogId,
    #[n(1)] config: Option<StoredLogConfig>,
    #[n(2)] leader: Option<StoredLeader>,
    #[n(3)] epoch: Option<Epoch>,
    #[n(4)] unclean_epoch: Option<Epoch>,
    #[n(5)] replicas: Vec<NodeId>,
    #[n(6)] isr: Vec<NodeId>,
    #[n(7)] elr: Vec<NodeId>,
    #[n(8)] listed: Vec<StoredRemnant>,
    #[n(9)] seats: Vec<StoredSeat>,
    #[n(10)] min_isr_setting: Option<u32>,
    #[n(11)] successor: Option<StoredSuccessor>,
    #[n(12)] target: Option<Vec<NodeId>>,
    #[n(13)] adding: Vec<NodeId>,
    #[n(14)] retiring: Vec<StoredRetiring>,
    #[n(15)] history: Vec<Epoch>,
    #[n(16)] commit_end: Option<StoredReach>,
    #[n(17)] unclean_elections: bool,
    #[n(18)] unclean_start: Option<StoredEpochStart>,
    #[n(19)] stranded: Option<Vec<StoredRetiring>>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
struct StoredEpochStart {
    #[n(0)] epoch: Epoch,
    #[n(1)] start: Offset,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
struct StoredLeader {
    #[n(0)] node: NodeId,
    #[n(1)] incarnation: Incarnation,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
struct StoredRemnant {
    #[n(0)] node: NodeId,
    #[n(1)] reach: StoredReach,
    #[n(2)] shortfall: StoredShortfall,
    #[n(3)] withheld: bool,
    #[n(4)] unopened: bool,
    #[n(5)] page_cache: bool,
    #[n(6)] former_disk: Option<StoredFormerDisk>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(super) struct StoredReach {
    #[n(1)] epoch: Option<Epoch>,
    #[n(2)] end: Offset,
}

#[derive(Encode, Decode)]
#[cbor(index_only)]
#[rustfmt::skip]
enum StoredShortfall {
    #[n(0)] Torn,
    #[n(1)] Lost,
    #[n(2)] Behind,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
struct StoredFormerDisk {
    #[n(0)] disk: DiskId,
    #[n(1)] is_complete: bool,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
struct StoredSeat {
    #[n(0)] node: NodeId,
    #[n(1)] token: Token,
    #[n(2)] disk: DiskId,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
struct StoredSuccessor {
    #[n(0)] node: NodeId,
    #[n(1)] forced: bool,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
struct StoredRetiring {
    #[n(0)] node: NodeId,
    #[n(1)] log_id: LogId,
}

/// The value of a [`Key::Partition`](super::Key::Partition), with the fields of later releases
/// that the state was read with.
pub fn encode_state(record: &PartitionState) -> Bytes {
    seal_keeping(&StoredPartition::of(record), &record.unknown)
}

/// Decodes and checks the value of a [`Key::Partition`](super::Key::Partition).
pub fn decode_state(bytes: &[u8]) -> Result<PartitionState, WireError> {
    let (mut stored, unknown) = unseal_keeping::<StoredPartition>(bytes)?;
    let config = (stored.config.take()).ok_or(WireError::Malformed("a state has no settings"))?;
    let record = stored.into_record(config.into(), unknown);
    record.check().map_err(WireError::Malformed)?;
    Ok(record)
}

/// For memory alone: no envelope, and no settings, which many partitions share.
pub fn pack_record(record: &PartitionState) -> Vec<u8> {
    let mut stored = StoredPartition::of(record);
    // Unknown fields may lie inside the settings.
    stored.config.take_if(|_| record.unknown.is_empty());
    tagged::encode_keeping(&stored, &record.unknown)
}

/// Undoes [`pack_record`], given the settings.
pub fn unpack_record(bytes: &[u8], config: LogConfig) -> Option<PartitionState> {
    let stored: StoredPartition = tagged::decode(bytes).ok()?;
    let (stored, unknown) = match stored.config {
        Some(_) => tagged::decode_keeping(bytes).ok()?,
        None => (stored, Unknown::default()),
    };
    Some(stored.into_record(config, unknown))
}

impl StoredPartition {
    fn of(record: &PartitionState) -> Self {
        let leader = |Leadership { node, incarnation }| StoredLeader { node, incarnation };
        let successor = |Successor { node, forced }| StoredSuccessor { node, forced };
        let seat = |(&node, seat): (_, &Seat)| StoredSeat {
            node,
            token: seat.token,
            disk: seat.disk,
        };
        let retiring = |(&node, &log_id)| StoredRetiring { node, log_id };
        let stranded = (record.stranded.iter()).map(|(node, log_id)| retiring((node, log_id)));
        let epoch_start = |(epoch, start)| StoredEpochStart { epoch, start };
        Self {
            log_id: record.log_id,
            config: Some(record.config.into()),
            leader: record.leader.map(leader),
            epoch: record.epoch,
            unclean_epoch: record.unclean_epoch,
            replicas: record.replicas.clone(),
            isr: record.isr.iter().copied().collect(),
            elr: record.elr.iter().copied().collect(),
            listed: record.listed.iter().map(StoredRemnant::of).collect(),
            seats: record.seats.iter().map(seat).collect(),
            min_isr_setting: record.min_isr_setting,
            successor: record.successor.map(successor),
            target: record.target.clone(),
            adding: record.adding.iter().copied().collect(),
            retiring: record.retiring.iter().map(retiring).collect(),
            stranded: (!record.stranded.is_empty()).then(|| stranded.collect()),
            history: record.history.iter().collect(),
            commit_end: record.commit_end.map(Into::into),
            unclean_elections: record.unclean_elections,
            unclean_start: record.history.unclean_start().map(epoch_start),
        }
    }

    fn into_record(self, config: LogConfig, unknown: Unknown) -> PartitionState {
        let leader = |StoredLeader { node, incarnation }| Leadership { node, incarnation };
        let successor = |StoredSuccessor { node, forced }| Successor { node, forced };
        let seat = |StoredSeat { node, token, disk }| (node, Seat { token, disk });
        let retiring = |StoredRetiring { node, log_id }| (node, log_id);
        let unclean_start = self.unclean_start.map(|it| (it.epoch, it.start));
        PartitionState {
            log_id: self.log_id,
            config,
            leader: self.leader.map(leader),
            epoch: self.epoch,
            unclean_epoch: self.unclean_epoch,
            replicas: self.replicas,
            isr: self.isr.into_iter().collect(),
            elr: self.elr.into_iter().collect(),
            listed: self
                .listed
                .into_iter()
                .map(StoredRemnant::into_entry)
                .collect(),
            seats: self.seats.into_iter().map(seat).collect(),
            min_isr_setting: self.min_isr_setting,
            successor: self.successor.map(successor),
            target: self.target,
            adding: self.adding.into_iter().collect(),
            retiring: self.retiring.into_iter().map(retiring).collect(),
            stranded: self.stranded.into_iter().flatten().map(retiring).collect(),
            history: History::from_iter(self.history).with_unclean_start(unclean_start),
            commit_end: self.commit_end.map(Into::into),
            unclean_elections: self.unclean_elections,
            unknown,
        }
    }
}

impl StoredRemnant {
    fn of((&node, log_end_info): (&NodeId, &LogEndInfo)) -> Self {
        let former = |FormerDisk { disk, is_complete }| StoredFormerDisk { disk, is_complete };
        Self {
            node,
            reach: log_end_info.reach.into(),
            shortfall: match log_end_info.shortfall {
                Shortfall::Torn => StoredShortfall::Torn,
                Shortfall::Lost => StoredShortfall::Lost,
                Shortfall::Behind => StoredShortfall::Behind,
            },
            withheld: log_end_info.withheld,
            unopened: log_end_info.unopened,
            page_cache: log_end_info.page_cache,
            former_disk: log_end_info.former_disk.map(former),
        }
    }

    fn into_entry(self) -> (NodeId, LogEndInfo) {
        let former = |StoredFormerDisk { disk, is_complete }| FormerDisk { disk, is_complete };
        let log_end_info = LogEndInfo {
            reach: self.reach.into(),
            shortfall: match self.shortfall {
                StoredShortfall::Torn => Shortfall::Torn,
                StoredShortfall::Lost => Shortfall::Lost,
                StoredShortfall::Behind => Shortfall::Behind,
            },
            withheld: self.withheld,
            unopened: self.unopened,
            page_cache: self.page_cache,
            former_disk: self.former_disk.map(former),
        };
        (self.node, log_end_info)
    }
}

impl From<Reach> for StoredReach {
    fn from(Reach { epoch, end }: Reach) -> Self {
        Self { epoch, end }
    }
}

impl From<StoredReach> for Reach {
    fn from(StoredReach { epoch, end }: StoredReach) -> Self {
        Self { epoch, end }
    }
}
