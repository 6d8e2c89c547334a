//! Between the live metadata and its stored form.

use std::time::Duration;

use super::meta::{DiskSet, Move, Ownership, VolumeMeta};
use crate::config::Durability;
use crate::format::schema;
use crate::format::tagged::Unknown;
use crate::log::meta::{Aside, Compacted, LogMeta, LogOffsets, Loss, Quarantine, Swapping};
use crate::log::producer::CommittedProducers;
use crate::log::segment::Segment;
use crate::owner::Owner;

pub(super) fn store_volume(meta: &VolumeMeta) -> schema::Engine {
    let Ownership { owner, memo, set } = &meta.ownership;
    let moves = meta.moves.iter().map(|it| schema::Move {
        log: it.log,
        source: it.source,
        target: it.target,
        generation: it.generation,
    });
    schema::Engine {
        disk_id: meta.disk_id,
        running: meta.running.map(|mode| match mode {
            Durability::Fsync => schema::Durability::Fsync,
            Durability::PageCache => schema::Durability::PageCache,
        }),
        journal_sectors: meta.journal_sectors,
        journal_tail: meta.journal_tail,
        last_generation: meta.last_generation,
        pending_deletes: meta.pending_deletes.clone(),
        owner: owner.map(|owner| schema::Owner {
            cluster: owner.cluster().to_be_bytes().into(),
            node: owner.node(),
        }),
        memo: (!memo.is_empty()).then(|| memo.to_vec().into()),
        set: set.map(|DiskSet { id, dirs, sequence }| schema::DiskSet { id, dirs, sequence }),
        moves: (moves.len() > 0).then(|| moves.collect()),
    }
}

pub(super) fn load_volume(stored: schema::Engine, unknown: Unknown) -> VolumeMeta {
    let owner = |owner: schema::Owner| Owner::new(u128::from_be_bytes(*owner.cluster), owner.node);
    let moves = stored.moves.into_iter().flatten().map(|it| Move {
        log: it.log,
        source: it.source,
        target: it.target,
        generation: it.generation,
    });
    VolumeMeta {
        disk_id: stored.disk_id,
        running: stored.running.map(|mode| match mode {
            schema::Durability::Fsync => Durability::Fsync,
            schema::Durability::PageCache => Durability::PageCache,
        }),
        journal_sectors: stored.journal_sectors,
        journal_tail: stored.journal_tail,
        last_generation: stored.last_generation,
        pending_deletes: stored.pending_deletes,
        moves: moves.collect(),
        ownership: Ownership {
            owner: stored.owner.map(owner),
            memo: stored.memo.map(Vec::from).unwrap_or_default().into(),
            set: (stored.set).map(|schema::DiskSet { id, dirs, sequence }| DiskSet {
                id,
                dirs,
                sequence,
            }),
        },
        unknown,
    }
}

/// All but the parts that are stored apart.
pub(super) fn store_log(meta: &LogMeta) -> schema::Log {
    let compacted = meta.compacted;
    let aside_files = meta
        .aside
        .files
        .iter()
        .map(|(name, age)| schema::AsideFile {
            name: name.clone(),
            age_ms: age.map(|age| age.as_millis().try_into().unwrap_or(u64::MAX)),
        });
    schema::Log {
        id: meta.id,
        name: meta.name.clone(),
        disk_id: meta.disk_id,
        config: meta.config.into(),
        replicated: meta.replicated,
        generation: meta.generation,
        bounds: meta.offsets.store_bounds(),
        high_watermark: meta.high_watermark,
        compacted: (compacted != Compacted::default()).then(|| schema::Compacted {
            clean_to: compacted.clean_to,
            goal: compacted.goal,
            last_horizon: compacted.last_horizon,
            swaps: compacted.swaps,
            swapping: compacted.swapping.map(|swap| (swap.base, swap.crc)),
            truncated_in_filler: compacted.truncated_in_filler,
        }),
        producers_end: meta.producers.end(),
        has_forgotten_producers: meta.producers.has_forgotten(),
        producers_resume_at: meta.producers.resume_at(),
        is_truncating: meta.is_truncating,
        loss: meta.loss.map(|loss| match loss {
            Loss::Torn => schema::Loss::Torn,
            Loss::Worse => schema::Loss::Worse,
        }),
        quarantine: meta.quarantine.map(|cause| match cause {
            Quarantine::Journal(position) => schema::Quarantine::Journal { position },
            Quarantine::ManifestLost => schema::Quarantine::ManifestLost,
            Quarantine::Adoption { segment, position } => {
                schema::Quarantine::Adoption { segment, position }
            }
        }),
        saved_entries: meta.saved_entries,
        aside_pending_from: meta.aside.pending_from,
        aside_files: (aside_files.len() > 0).then(|| aside_files.collect()),
    }
}

pub(super) fn load_log(whole: schema::WholeLog) -> Option<LogMeta> {
    let stored = whole.log;
    let mut sealed: Vec<Segment> = whole.segments.into_iter().map(Into::into).collect();
    let producers = schema::Producers {
        producers: whole.producers,
        end: stored.producers_end,
        has_forgotten: stored.has_forgotten_producers,
    };
    let compacted = stored.compacted.map(|stored| Compacted {
        clean_to: stored.clean_to,
        goal: stored.goal,
        last_horizon: stored.last_horizon,
        swaps: stored.swaps,
        swapping: stored.swapping.map(|(base, crc)| Swapping { base, crc }),
        truncated_in_filler: stored.truncated_in_filler,
    });
    let aside_file = |file: schema::AsideFile| (file.name, file.age_ms.map(Duration::from_millis));
    Some(LogMeta {
        id: stored.id,
        name: stored.name,
        disk_id: stored.disk_id,
        config: stored.config.into(),
        replicated: stored.replicated,
        generation: stored.generation,
        offsets: LogOffsets::load(stored.bounds, whole.epochs_and_gaps),
        high_watermark: stored.high_watermark,
        active: sealed.pop()?,
        sealed,
        compacted: compacted.unwrap_or_default(),
        producers: CommittedProducers::load(producers, stored.producers_resume_at),
        is_truncating: stored.is_truncating,
        aside: Aside {
            pending_from: stored.aside_pending_from,
            files: stored
                .aside_files
                .into_iter()
                .flatten()
                .map(aside_file)
                .collect(),
        },
        loss: stored.loss.map(|loss| match loss {
            schema::Loss::Torn => Loss::Torn,
            schema::Loss::Worse => Loss::Worse,
        }),
        quarantine: stored.quarantine.map(|cause| match cause {
            schema::Quarantine::Journal { position } => Quarantine::Journal(position),
            schema::Quarantine::ManifestLost => Quarantine::ManifestLost,
            schema::Quarantine::Adoption { segment, position } => {
                Quarantine::Adoption { segment, position }
            }
        }),
        saved_entries: stored.saved_entries,
    })
}
