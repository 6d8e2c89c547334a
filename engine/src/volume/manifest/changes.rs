//! The body of the manifest: a run of changes, each a byte for its kind and then one tagged value.
//! A later change replaces an earlier one.

use std::collections::BTreeMap;
use std::time::Duration;

use super::meta::{Ownership, VolumeMeta};
use crate::config::Durability;
use crate::format::schema;
use crate::format::tagged::{self, Unknown};
use crate::ids::LogId;
use crate::log::meta::{Aside, Compacted, LogMeta, Loss, Quarantine, Swapping};
use crate::log::producer::Settled;
use crate::log::segment::Segment;
use crate::owner::Owner;

const ENGINE: u8 = 0;
const LOG: u8 = 1;
const REMOVAL: u8 = 2;

/// The decoded state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ManifestImage {
    pub engine: VolumeMeta,
    pub logs: BTreeMap<LogId, LogMeta>,
}

impl ManifestImage {
    /// What the changes in `body` leave, if they are well formed and that is sound.
    pub(super) fn decode(mut body: &[u8]) -> Option<Self> {
        let (mut engine, mut logs) = (None, BTreeMap::new());
        while let Some((&kind, rest)) = body.split_first() {
            let mut decoder = minicbor::Decoder::new(rest);
            decoder.skip().ok()?;
            let value;
            (value, body) = rest.split_at_checked(decoder.position())?;
            match kind {
                ENGINE => engine = Some(value),
                LOG => {
                    let schema::LogIdentity { id } = tagged::decode(value).ok()?;
                    logs.insert(id, value);
                }
                REMOVAL => drop(logs.remove(&tagged::decode::<LogId>(value).ok()?)),
                _ => return None,
            }
        }
        let logs = (logs.into_values()).map(|log| tagged::decode_keeping(log).ok());
        Self::load(tagged::decode_keeping(engine?).ok()?, logs)
    }

    /// The same for a body of format version 1.
    pub(super) fn decode_v1(body: &[u8]) -> Option<Self> {
        let (engine, logs) = schema::v1::migrate(body)?;
        let logs = logs.into_iter().map(|log| Some((log, Unknown::default())));
        Self::load((engine, Unknown::default()), logs)
    }

    fn load(
        (engine, unknown): (schema::Engine, Unknown),
        logs: impl Iterator<Item = Option<(schema::Log, Unknown)>>,
    ) -> Option<Self> {
        let logs = logs.map(|log| {
            let (log, unknown) = log?;
            let record = load_log(log, unknown).filter(LogMeta::is_sound)?;
            Some((record.id, record))
        });
        Some(Self {
            engine: Some(load_engine(engine, unknown)).filter(VolumeMeta::is_sound)?,
            logs: logs.collect::<Option<_>>()?,
        })
    }
}

pub(super) fn engine_change(record: &VolumeMeta) -> Vec<u8> {
    let Ownership { owner, memo } = &record.ownership;
    let stored = schema::Engine {
        disk_id: record.disk_id,
        running: record.running.map(|mode| match mode {
            Durability::Fsync => schema::Durability::Fsync,
            Durability::PageCache => schema::Durability::PageCache,
        }),
        journal_sectors: record.journal_sectors,
        journal_tail: record.journal_tail,
        last_generation: record.last_generation,
        doomed: record.doomed.clone(),
        owner: owner.map(|owner| schema::Owner {
            cluster: owner.cluster().to_be_bytes().into(),
            node: owner.node(),
        }),
        memo: (!memo.is_empty()).then(|| memo.to_vec().into()),
    };
    change(ENGINE, &tagged::encode_keeping(&stored, &record.unknown))
}

fn load_engine(stored: schema::Engine, unknown: Unknown) -> VolumeMeta {
    let owner = |owner: schema::Owner| Owner::new(u128::from_be_bytes(*owner.cluster), owner.node);
    VolumeMeta {
        disk_id: stored.disk_id,
        running: stored.running.map(|mode| match mode {
            schema::Durability::Fsync => Durability::Fsync,
            schema::Durability::PageCache => Durability::PageCache,
        }),
        journal_sectors: stored.journal_sectors,
        journal_tail: stored.journal_tail,
        last_generation: stored.last_generation,
        doomed: stored.doomed,
        ownership: Ownership {
            owner: stored.owner.map(owner),
            memo: stored.memo.map(Vec::from).unwrap_or_default().into(),
        },
        unknown,
    }
}

pub(super) fn log_change(record: &LogMeta) -> Vec<u8> {
    let compacted = record.compacted;
    let (producers, producers_resume_at) = record.producers.store();
    let aside_files = record
        .aside
        .files
        .iter()
        .map(|(name, age)| schema::AsideFile {
            name: name.clone(),
            age_ms: age.map(|age| age.as_millis().try_into().unwrap_or(u64::MAX)),
        });
    let stored = schema::Log {
        id: record.id,
        name: record.name.clone(),
        config: record.config.into(),
        replicated: record.replicated,
        generation: record.generation,
        outline: (&record.outline).into(),
        high_watermark: record.high_watermark,
        segments: record.segments().map(Into::into).collect(),
        compacted: (compacted != Compacted::default()).then(|| schema::Compacted {
            clean_to: compacted.clean_to,
            goal: compacted.goal,
            last_horizon: compacted.last_horizon,
            swaps: compacted.swaps,
            swapping: compacted.swapping.map(|swap| (swap.base, swap.crc)),
            cut_in_filler: compacted.cut_in_filler,
        }),
        producers,
        producers_resume_at,
        cutting: record.cutting,
        loss: record.loss.map(|loss| match loss {
            Loss::Torn => schema::Loss::Torn,
            Loss::Worse => schema::Loss::Worse,
        }),
        quarantine: record.quarantine.map(|cause| match cause {
            Quarantine::Journal(position) => schema::Quarantine::Journal { position },
            Quarantine::StateLost => schema::Quarantine::StateLost,
            Quarantine::Adoption { segment, position } => {
                schema::Quarantine::Adoption { segment, position }
            }
        }),
        saved_entries: record.saved_entries,
        aside_pending_from: record.aside.pending_from,
        aside_files: (aside_files.len() > 0).then(|| aside_files.collect()),
    };
    change(LOG, &tagged::encode_keeping(&stored, &record.unknown))
}

fn load_log(stored: schema::Log, unknown: Unknown) -> Option<LogMeta> {
    let mut sealed: Vec<Segment> = stored.segments.into_iter().map(Into::into).collect();
    let compacted = stored.compacted.map(|stored| Compacted {
        clean_to: stored.clean_to,
        goal: stored.goal,
        last_horizon: stored.last_horizon,
        swaps: stored.swaps,
        swapping: stored.swapping.map(|(base, crc)| Swapping { base, crc }),
        cut_in_filler: stored.cut_in_filler,
    });
    let aside_file = |file: schema::AsideFile| (file.name, file.age_ms.map(Duration::from_millis));
    Some(LogMeta {
        id: stored.id,
        name: stored.name,
        config: stored.config.into(),
        replicated: stored.replicated,
        generation: stored.generation,
        outline: stored.outline.into(),
        high_watermark: stored.high_watermark,
        active: sealed.pop()?,
        sealed,
        compacted: compacted.unwrap_or_default(),
        producers: Settled::load(stored.producers, stored.producers_resume_at),
        cutting: stored.cutting,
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
            schema::Quarantine::StateLost => Quarantine::StateLost,
            schema::Quarantine::Adoption { segment, position } => {
                Quarantine::Adoption { segment, position }
            }
        }),
        saved_entries: stored.saved_entries,
        unknown,
    })
}

pub(super) fn removal(id: LogId) -> Vec<u8> {
    change(REMOVAL, &tagged::encode(&id))
}

fn change(kind: u8, value: &[u8]) -> Vec<u8> {
    [&[kind], value].concat()
}
