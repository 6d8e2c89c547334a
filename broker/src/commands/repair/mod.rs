//! `strandline repair`: cuts a damaged last copy at its first bad batch.

mod originals;
mod others;
mod plan;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use strandline_engine::{Engine, PartitionName};
use strandline_replicator::store::MetadataStore;

use self::others::StoreOptions;
use self::plan::{Damaged, Truncation, has_lost_id};
use super::consent::Consent;
use super::output::write_result;
use super::stopped::Stopped;
use crate::stderr::say;

/// Enough for an engine that takes no appends.
const JOURNAL_BYTES_MIN: u64 = 16 << 10;
const JOURNAL_BYTES_MAX: u64 = 4 << 30;
const MANIFEST_LOST: &str = "both copies of the manifest are lost
  builds a new one from the segments, as a start would, and drops nothing from those
  gives up any records that only the journal holds, and keeps a copy of it
";

/// Truncate a damaged last copy at its first bad batch
///
/// Works on the directory of a stopped node. It says what would be dropped, asks, and keeps the
/// original files. A log that another replica can restore is left for its node to copy.
#[derive(clap::Args)]
pub struct Repair {
    /// The directory that holds the partition directories
    log_dir: PathBuf,
    /// The partition, as TOPIC-INDEX [default: every one that is damaged]
    partition: Option<PartitionName>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    store: StoreOptions,
}

impl Repair {
    /// Returns whether no damage is left.
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<bool> {
        let mut stopped = Stopped::hold(&self.log_dir)?;
        let damaged = match Damaged::find(&self.log_dir, self.partition.as_ref())? {
            Some(damaged) => damaged,
            None => {
                self.consent.obtain(out, MANIFEST_LOST, &self.log_dir)?;
                drop(stopped);
                self.open(&[])?.close()?;
                stopped = Stopped::hold(&self.log_dir)?;
                self.find_damage()?
            }
        };
        if damaged.logs.is_empty() {
            return write_result(out, "nothing to repair").map(|()| true);
        }
        let needs_store = damaged
            .logs
            .iter()
            .any(|(_, log)| log.is_replicated || has_lost_id(log));
        let store = (needs_store.then(|| self.store.open(&self.log_dir))).transpose()?;
        let (cuts, refusals) = damaged.cuts(store.as_deref())?;
        for refusal in &refusals {
            say(format_args!("{refusal}"));
        }
        if cuts.is_empty() {
            return Ok(false);
        }
        let stakes: String = cuts.iter().map(Truncation::to_string).collect();
        self.consent.obtain(out, &stakes, damaged.disk)?;

        drop(stopped);
        let engine = self.open(&cuts)?;
        let repaired = (|| {
            // Opening has moved the journal's records into files, and other nodes have run on.
            let (now, _) = self.find_damage()?.cuts(store.as_deref())?;
            let is_same =
                now.len() == cuts.len() && now.iter().zip(&cuts).all(|(a, b)| a.costs_as(b));
            ensure!(
                is_same,
                "nothing was dropped, as the stakes have changed; run this again"
            );
            self.carry_out(out, &engine, &now, store.as_deref())
        })();
        let closed = engine.close();
        repaired?;
        closed.map(|()| refusals.is_empty()).map_err(Into::into)
    }

    fn find_damage(&self) -> anyhow::Result<Damaged> {
        Damaged::find(&self.log_dir, self.partition.as_ref())?.context("the manifest is lost again")
    }

    /// Recovers the directory as a start would, but keeps its journal's size and applies no retention.
    fn open(&self, cuts: &[Truncation]) -> anyhow::Result<Engine> {
        let journal = self.log_dir.join("strandline.journal").metadata();
        let journal_bytes = journal.map_or(0, |journal| journal.len());
        let mut builder = Engine::builder(&self.log_dir)
            .journal_bytes(journal_bytes.clamp(JOURNAL_BYTES_MIN, JOURNAL_BYTES_MAX))
            .maintenance_interval(Duration::from_secs(u32::MAX.into()));
        for cut in cuts {
            if let Some(id) = cut.others.log_id() {
                builder = builder.restore_replica(cut.name.clone(), id);
            }
        }
        Ok(builder.open()?.0)
    }

    fn carry_out(
        &self,
        out: &mut impl Write,
        engine: &Engine,
        cuts: &[Truncation],
        store: Option<&dyn MetadataStore>,
    ) -> anyhow::Result<()> {
        let kept = originals::keep(&self.log_dir, cuts);
        let kept = kept.context("nothing was dropped, as the original files cannot be kept")?;
        if let Some(kept) = kept {
            write_result(
                out,
                format!("the original files are kept in {}", kept.display()),
            )?;
        }
        let claim = engine.claim_for_repair()?;
        for Truncation {
            name,
            salvage,
            others,
            ..
        } in cuts
        {
            let log = claim.log(name).with_context(|| format!("{name} is gone"))?;
            // This comes first, as a run after a crash would find nothing left to repair.
            if let Some(store) = store {
                others.elect_copy(store, name).with_context(|| {
                    format!("{name} is left as it is, as its election cannot be recorded")
                })?;
            }
            let cut =
                || (log.salvage().blocking()).with_context(|| format!("cannot repair {name}"));
            cut()?;
            // After damage to the journal, only a second salvage reads the older segments.
            if log.bounds().end > salvage.offsets.start {
                cut()?;
            }
            write_result(
                out,
                format!("{name}: repaired; it ends at {}", log.bounds().end),
            )?;
        }
        Ok(())
    }
}
