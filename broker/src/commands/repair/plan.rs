//! Which logs of a directory are to be cut, and at what cost. Nothing here changes a file.

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, bail};
use strandline_engine::inspect::{Inspector, LogSummary, Salvage};
use strandline_engine::{DiskId, Flaw, Offset, PartitionName};
use strandline_replicator::store::MetadataStore;

use super::others::Others;
use crate::UsageError;
use crate::commands::output::count;

pub struct Damaged {
    pub disk: DiskId,
    pub logs: Vec<(PartitionName, LogSummary)>,
}

/// `Display` says what it costs, in whole lines.
pub struct Truncation {
    pub name: PartitionName,
    pub salvage: Salvage,
    start: Offset,
    is_end_known: bool,
    pub others: Others,
}

const NO_MANIFEST: &str = "the directory has no manifest, as if it were Kafka's, so nothing \
    vouches for its logs; strandline dump can still read them";

/// Whether the log was found without a manifest, which alone knew its id and that it is a replica.
pub fn has_lost_id(log: &LogSummary) -> bool {
    (log.salvage.as_ref()).is_some_and(|salvage| salvage.cause.flaw == Flaw::StateLost)
}

impl Damaged {
    /// `None` if both copies of the manifest are lost.
    pub fn find(log_dir: &Path, wanted: Option<&PartitionName>) -> anyhow::Result<Option<Self>> {
        let inspector = Inspector::new().preview_salvage();
        let inspection = match wanted.map(|name| log_dir.join(name.to_string())) {
            Some(dir) if dir.is_dir() => inspector.read_log(dir, |_| ControlFlow::Continue(()))?,
            // The state may know a log whose directory is gone.
            _ => inspector.verify(log_dir)?,
        };
        if inspection.has_lost_state() {
            return Ok(None);
        }
        let disk = inspection.disk_id().context(NO_MANIFEST)?;
        let logs = inspection.logs().iter().filter(|log| log.id.is_some());
        let named =
            logs.filter_map(|log| Some((log.dir.file_name()?.to_str()?.parse().ok()?, log)));
        let mut named = named
            .filter(|(name, _)| wanted.is_none_or(|it| it == name))
            .peekable();
        if let (Some(name), None) = (wanted, named.peek()) {
            bail!(UsageError::new(format!(
                "{} has no log {name}",
                log_dir.display()
            )));
        }
        let is_damaged = |log: &LogSummary| {
            log.salvage.is_some() || log.notes.iter().any(|note| note.is_failure())
        };
        let damaged = named.filter(|(_, log)| is_damaged(log));
        let logs = damaged.map(|(name, log)| (name, log.clone())).collect();
        Ok(Some(Self { disk, logs }))
    }

    /// The cuts to make, and a line on each log that is to be left as it is.
    pub fn cuts(
        &self,
        store: Option<&dyn MetadataStore>,
    ) -> anyhow::Result<(Vec<Truncation>, Vec<String>)> {
        let (mut cuts, mut refusals) = (Vec::new(), Vec::new());
        for (name, log) in &self.logs {
            let verdict = match &log.salvage {
                Some(salvage) => Others::of(name, log, store)?.map(|others| Truncation {
                    name: name.clone(),
                    salvage: salvage.clone(),
                    start: log.start,
                    is_end_known: log.is_end_known,
                    others,
                }),
                None => {
                    let note = log.notes.iter().find(|note| note.is_failure());
                    Err(format!(
                        "a cut would not help ({})",
                        note.map(ToString::to_string).unwrap_or_default()
                    ))
                }
            };
            match verdict {
                Ok(cut) => cuts.push(cut),
                Err(why) => {
                    refusals.push(format!("{name} is damaged, and is left as it is: {why}"))
                }
            }
        }
        Ok((cuts, refusals))
    }
}

impl Truncation {
    pub fn costs_as(&self, other: &Self) -> bool {
        (&self.name, &self.salvage.offsets, &self.others)
            == (&other.name, &other.salvage.offsets, &other.others)
    }
}

impl fmt::Display for Truncation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Salvage {
            cause,
            offsets,
            files,
            ..
        } = &self.salvage;
        let (start, cut, end) = (self.start, offsets.start, offsets.end);
        writeln!(f, "{}: {cause}", self.name)?;
        writeln!(f, "  keeps offsets {start}..{cut}")?;
        if cut < end {
            writeln!(
                f,
                "  drops offsets {cut}..{end}, which new records will take"
            )?;
        }
        if !self.is_end_known {
            writeln!(
                f,
                "  gives up any offsets from {end} on that the damage hides"
            )?;
        }
        for file in files {
            let (path, from) = (file.path.display(), file.bytes.start);
            let bytes = count(file.bytes.end - from, "byte", "bytes");
            match from {
                0 => writeln!(f, "  drops all {bytes} of {path}")?,
                _ => writeln!(f, "  drops {bytes} of {path}, from byte {from}")?,
            }
        }
        write!(f, "{}", self.others)
    }
}
