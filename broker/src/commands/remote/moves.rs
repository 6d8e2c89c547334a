//! Shows a plan of moves, carries it out, and reports on it.
//!
//! Each move is recorded in its partition's state, and goes on without this command. So a run that is
//! interrupted leaves nothing to undo, and the next plans from where the moves will end.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use serde::Serialize;
use serde_json::json;
use strandline_engine::PartitionName;
use strandline_replicator::NodeId;

use super::connection::Dialler;
use super::plan::Layout;
use super::survey::Survey;
use crate::commands::consent::Consent;
use crate::commands::output::{count, listed};
use crate::wire::operator::{Order, Selection};

/// More would only share the same disks and links, and each would end later.
const MOVES_AT_ONCE: usize = 100;
/// What fits in one order, with the longest topic's name.
const NUMBERS_PER_ORDER: usize = 100;
const PAUSE_MIN: Duration = Duration::from_millis(200);
const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// A node that is asked may restart meanwhile.
const SILENCE_MAX: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Reporting {
    #[command(flatten)]
    consent: Consent,
    /// Print one JSON object at the end, and the plan and the progress to stderr
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Move {
    partition: PartitionName,
    from: Vec<NodeId>,
    to: Vec<NodeId>,
    /// What the new replicas must copy in all.
    bytes: u64,
}

/// The moves from the cluster as it is to a layout, those under way included.
pub struct Moves(Vec<Move>);

/// Where each partition's replicas are, or will be once its move is over.
pub fn layout_of(survey: &Survey) -> Layout {
    (survey.partitions.iter())
        .map(|(name, it)| (name.clone(), it.record.target().to_vec()))
        .collect()
}

impl Moves {
    /// It fails if a partition that must copy has no replica running to copy from.
    pub fn to(layout: Layout, survey: &Survey) -> anyhow::Result<Self> {
        let mut moves = Vec::new();
        for (partition, to) in layout {
            let surveyed = &survey.partitions[&partition];
            let record = &surveyed.record;
            if record.replicas == to && record.moving_to.is_none() {
                continue;
            }
            let from = Vec::from_iter(
                record
                    .replicas
                    .iter()
                    .copied()
                    .filter(|it| !record.adding.contains(it)),
            );
            if !record
                .replicas
                .iter()
                .any(|node| survey.nodes.contains_key(node) && !record.adding.contains(node))
            {
                bail!(
                    "{partition} cannot move, as its replicas are all down (node {}); start one, or delete the topic",
                    listed(&from)
                );
            }
            let sizes = from
                .iter()
                .filter_map(|&node| Some(survey.replica(surveyed, node).log?.size_bytes));
            let added = to.iter().filter(|node| !from.contains(node)).count() as u64;
            let bytes = sizes.max().unwrap_or(0) * added;
            moves.push(Move {
                partition,
                from,
                to,
                bytes,
            });
        }
        Ok(Self(moves))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn describe(&self) -> String {
        let lines = self.0.iter().map(|it| {
            format!(
                "{}: {} -> {}\n",
                it.partition,
                listed(&it.from),
                listed(&it.to)
            )
        });
        let bytes: u64 = self.0.iter().map(|it| it.bytes).sum();
        let partitions = count(self.0.len() as u64, "partition moves", "partitions move");
        format!(
            "{}{partitions}, and up to {} MB are copied\n",
            String::from_iter(lines),
            bytes.div_ceil(1_000_000)
        )
    }

    /// Returns once every move is over and its first replica leads, or has been asked to.
    pub fn carry_out(&self, dialler: &Dialler, out: &mut dyn Write) -> anyhow::Result<()> {
        let (mut waiting, mut begun) = (VecDeque::from_iter(&self.0), Vec::<(&Move, u64)>::new());
        let (mut answered_at, mut reported) = (Instant::now(), (0, Instant::now()));
        while !(waiting.is_empty() && begun.is_empty()) {
            let started_at = Instant::now();
            let mut round = || {
                let survey = Survey::take(dialler, &Selection::All)?;
                let next =
                    Vec::from_iter(waiting.iter().take(MOVES_AT_ONCE - begun.len()).filter_map(
                        |&it| Some((it, survey.partitions.get(&it.partition)?.record.version)),
                    ));
                let taken = waiting.len().min(MOVES_AT_ONCE - begun.len());
                begin(dialler, Vec::from_iter(next.iter().map(|&(it, _)| it)))?;
                waiting.drain(..taken);
                anyhow::Ok((survey, next))
            };
            match round() {
                Ok((survey, next)) => {
                    answered_at = Instant::now();
                    let mut under_way = next;
                    for (it, version) in begun {
                        under_way.extend(
                            (!it.is_over(version, &survey, dialler)?).then_some((it, version)),
                        );
                    }
                    begun = under_way;
                    let done = self.0.len() - waiting.len() - begun.len();
                    if done > reported.0 || reported.1.elapsed() >= REPORT_INTERVAL {
                        reported = (done, Instant::now());
                        // The moves matter more than the news of them.
                        let _ = self.report(out, done, &begun, &survey);
                    }
                }
                Err(_) if answered_at.elapsed() < SILENCE_MAX => {}
                Err(error) => {
                    return Err(
                        error.context("the moves that have begun go on; run this again to finish")
                    );
                }
            }
            sleep(PAUSE_MIN.max(started_at.elapsed()));
        }
        Ok(())
    }

    fn report(
        &self,
        out: &mut dyn Write,
        done: usize,
        begun: &[(&Move, u64)],
        survey: &Survey,
    ) -> io::Result<()> {
        write!(
            out,
            "moved {done} of {}",
            count(self.0.len() as u64, "partition", "partitions")
        )?;
        let (mut left, mut down) = (0, BTreeSet::<NodeId>::new());
        for (it, partition) in begun
            .iter()
            .filter_map(|(it, _)| Some((it, survey.partitions.get(&it.partition)?)))
        {
            let added = it.to.iter().filter(|node| !it.from.contains(node));
            let copied: u64 = added
                .filter_map(|&node| Some(survey.replica(partition, node).log?.size_bytes))
                .sum();
            left += it.bytes.saturating_sub(copied);
            down.extend(it.to.iter().filter(|node| !survey.nodes.contains_key(node)));
        }
        if !begun.is_empty() {
            write!(
                out,
                "; {} under way, with {} MB to copy",
                begun.len(),
                left.div_ceil(1_000_000)
            )?;
        }
        if !down.is_empty() {
            write!(out, "; node {} is down", listed(down))?;
        }
        writeln!(out).and_then(|()| out.flush())
    }
}

impl Move {
    /// `version` is one that its partition's state had before it began.
    fn is_over(&self, version: u64, survey: &Survey, dialler: &Dialler) -> anyhow::Result<bool> {
        let Some(record) = survey.partitions.get(&self.partition).map(|it| &it.record) else {
            return Ok(true);
        };
        if record.target() != self.to {
            // The node that took the order is among those surveyed, unless it has stopped since.
            let has_changed = record.version > version;
            anyhow::ensure!(
                !has_changed,
                "the move of {} was cancelled or replaced; run this again",
                self.partition
            );
            return Ok(false);
        }
        let is_over = record.moving_to.is_none();
        if is_over && record.leader != Some(self.to[0]) && record.isr.contains(&self.to[0]) {
            // If this fails, leadership returns to the first replica by itself.
            let _ = dialler.order::<()>(&Order::Elect {
                partition: self.partition.clone(),
                to: self.to[0],
            });
        }
        Ok(is_over)
    }
}

fn begin(dialler: &Dialler, moves: Vec<&Move>) -> anyhow::Result<()> {
    for of_topic in moves.chunk_by(|one, other| one.partition.topic() == other.partition.topic()) {
        let widest = of_topic.iter().map(|it| 1 + it.to.len()).max().unwrap_or(1);
        for some in of_topic.chunks((NUMBERS_PER_ORDER / widest).max(1)) {
            let topic = some[0].partition.topic().to_owned();
            let moves = some
                .iter()
                .map(|it| (it.partition.index(), it.to.clone()))
                .collect();
            (dialler.order::<()>(&Order::Reassign {
                topic: topic.clone(),
                moves,
            }))
            .with_context(|| format!("cannot move the partitions of {topic}"))?;
        }
    }
    Ok(())
}

impl Reporting {
    /// Shows the plan, followed by `also`, and does `work` if the operator accepts it. `work` is given
    /// a writer for its progress, and returns the last line.
    pub fn run(
        &self,
        out: &mut impl Write,
        moves: &Moves,
        also: &str,
        work: impl FnOnce(&mut dyn Write) -> anyhow::Result<String>,
    ) -> anyhow::Result<()> {
        let mut stderr = io::stderr();
        let mut text: &mut dyn Write = if self.json { &mut stderr } else { out };
        let accepted = match moves.is_empty() && also.is_empty() {
            true => Ok(()),
            false => {
                // The sizes change with every write, so they are no part of what is confirmed.
                let plan =
                    Vec::from_iter(moves.0.iter().map(|it| (&it.partition, &it.from, &it.to)));
                write!(text, "{}", moves.describe()).context("cannot write the plan")?;
                self.consent.obtain(&mut text, also, plan)
            }
        };
        let outcome = accepted.and_then(|()| work(text));
        if let Ok(line) = &outcome {
            let _ = writeln!(text, "{line}").and_then(|()| text.flush());
        }
        if self.json {
            let report = json!({ "moves": moves.0, "done": outcome.is_ok() });
            writeln!(out, "{report}")
                .and_then(|()| out.flush())
                .context("cannot write to stdout")?;
        }
        outcome.map(drop)
    }
}
