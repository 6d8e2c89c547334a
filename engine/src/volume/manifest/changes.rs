//! The body of the manifest: a run of changes, each a byte for its kind and then one tagged value.
//!
//! A later change replaces an earlier one. The parts of a log that grow with it are changes of their
//! own, which belong to the last [`LOG`] before them.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::convert::{load_log, load_volume, store_volume};
use super::meta::VolumeMeta;
use crate::format::schema::{self, Identity};
use crate::format::tagged::{self, Unknown};
use crate::ids::{LogId, Offset};
use crate::log::meta::LogMeta;

const VOLUME: u8 = 0;
pub(super) const LOG: u8 = 1;
pub(super) const LOG_REMOVED: u8 = 2;
pub(super) const EPOCHS_AND_GAPS: u8 = 3;
pub(super) const SEGMENT: u8 = 4;
pub(super) const SEGMENT_REMOVED: u8 = 5;
pub(super) const PRODUCER: u8 = 6;
pub(super) const PRODUCER_REMOVED: u8 = 7;

/// Appends a change to `out`, with any fields of a later release, and returns its length.
pub(super) fn push_change(
    out: &mut Vec<u8>,
    kind: u8,
    value: &impl Encode<()>,
    unknown: Option<&Unknown>,
) -> usize {
    let start = out.len();
    out.push(kind);
    match unknown.filter(|unknown| !unknown.is_empty()) {
        Some(unknown) => out.extend(tagged::encode_keeping(value, unknown)),
        None => tagged::encode_into(value, out),
    }
    out.len() - start
}

pub(super) fn push_volume(out: &mut Vec<u8>, meta: &VolumeMeta) {
    push_change(out, VOLUME, &store_volume(meta), Some(&meta.unknown));
}

/// The fields that a later release has stored in each part of one log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct UnknownFields {
    pub log: Unknown,
    pub epochs_and_gaps: Unknown,
    pub segments: BTreeMap<Offset, Unknown>,
    pub producers: BTreeMap<i64, Unknown>,
}

/// What a manifest's changes add up to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ManifestImage {
    pub volume: VolumeMeta,
    pub logs: BTreeMap<LogId, LogMeta>,
    pub(super) unknown: BTreeMap<LogId, UnknownFields>,
}

impl ManifestImage {
    /// What the changes in `body` leave, if they are well formed and that is sound.
    pub(super) fn decode(mut body: &[u8]) -> Option<Self> {
        let (mut volume, mut logs) = (None, BTreeMap::<LogId, LatestValues<'_>>::new());
        let mut current = None;
        while let Some((&kind, rest)) = body.split_first() {
            let mut decoder = minicbor::Decoder::new(rest);
            decoder.skip().ok()?;
            let value;
            (value, body) = rest.split_at_checked(decoder.position())?;
            match kind {
                VOLUME => volume = Some(value),
                LOG => logs.entry(*current.insert(key_of(value)?)).or_default().log = value,
                LOG_REMOVED => drop(logs.remove(&tagged::decode::<LogId>(value).ok()?)),
                _ => logs.get_mut(&current?)?.take(kind, value)?,
            }
        }
        let (volume, unknown) = tagged::decode_keeping(volume?).ok()?;
        let logs = logs.into_values().map(LatestValues::decode);
        Self::load(load_volume(volume, unknown), logs)
    }

    /// The same for a body of format version 1.
    pub(super) fn decode_v1(body: &[u8]) -> Option<Self> {
        let (volume, logs) = schema::v1::migrate(body)?;
        let logs = (logs.into_iter()).map(|log| Some((log, UnknownFields::default())));
        Self::load(load_volume(volume, Unknown::default()), logs)
    }

    fn load(
        volume: VolumeMeta,
        logs: impl Iterator<Item = Option<(schema::WholeLog, UnknownFields)>>,
    ) -> Option<Self> {
        let mut image = Self {
            volume: Some(volume).filter(VolumeMeta::is_sound)?,
            logs: BTreeMap::new(),
            unknown: BTreeMap::new(),
        };
        for log in logs {
            let (log, unknown) = log?;
            let meta = load_log(log).filter(LogMeta::is_sound)?;
            image.unknown.insert(meta.id, unknown);
            image.logs.insert(meta.id, meta);
        }
        Some(image)
    }
}

/// Each part of one log, still encoded. Values that a later change replaces are never decoded.
#[derive(Default)]
struct LatestValues<'a> {
    log: &'a [u8],
    epochs_and_gaps: &'a [u8],
    segments: BTreeMap<Offset, &'a [u8]>,
    producers: BTreeMap<i64, &'a [u8]>,
}

impl<'a> LatestValues<'a> {
    fn take(&mut self, kind: u8, value: &'a [u8]) -> Option<()> {
        match kind {
            EPOCHS_AND_GAPS => self.epochs_and_gaps = value,
            SEGMENT => _ = self.segments.insert(key_of(value)?, value),
            SEGMENT_REMOVED => {
                _ = self
                    .segments
                    .remove(&tagged::decode::<Offset>(value).ok()?)?
            }
            PRODUCER => _ = self.producers.insert(key_of(value)?, value),
            PRODUCER_REMOVED => _ = self.producers.remove(&tagged::decode::<i64>(value).ok()?)?,
            _ => return None,
        }
        Some(())
    }

    fn decode(self) -> Option<(schema::WholeLog, UnknownFields)> {
        let mut unknown = UnknownFields::default();
        let (log, epochs_and_gaps);
        (log, unknown.log) = tagged::decode_keeping(self.log).ok()?;
        (epochs_and_gaps, unknown.epochs_and_gaps) =
            tagged::decode_keeping(self.epochs_and_gaps).ok()?;
        let whole = schema::WholeLog {
            log,
            epochs_and_gaps,
            segments: decode_each(self.segments, &mut unknown.segments)?,
            producers: decode_each(self.producers, &mut unknown.producers)?,
        };
        Some((whole, unknown))
    }
}

fn key_of<'a, K: Decode<'a, ()>>(value: &'a [u8]) -> Option<K> {
    Some(tagged::decode::<Identity<K>>(value).ok()?.key)
}

fn decode_each<'a, K: Ord, T: Decode<'a, ()> + Encode<()>>(
    values: BTreeMap<K, &'a [u8]>,
    unknown: &mut BTreeMap<K, Unknown>,
) -> Option<Vec<T>> {
    let decode = |(key, value)| {
        let (decoded, own): (T, Unknown) = tagged::decode_keeping(value).ok()?;
        unknown.extend((!own.is_empty()).then_some((key, own)));
        Some(decoded)
    };
    values.into_iter().map(decode).collect()
}
