//! What an unclean election would cost each replica.

use strandline_engine::Offset;
use strandline_engine::inspect::find_fork;
use strandline_replicator::NodeId;

use super::survey::{Partition, Survey};
use crate::wire::operator::{LogView, ReplicaView, Standing};

/// A line on the winner, and one on each other replica.
pub fn explain(survey: &Survey, partition: &Partition, to: NodeId) -> String {
    let (record, winner) = (&partition.record, survey.replica(partition, to));
    let mut text = format!(
        "{}: an unclean election makes node {to}'s log the only history\n  node {to}: {}\n",
        record.name,
        of_winner(&winner),
    );
    // Where a damaged log will be cut is known only once it has been read.
    let kept = winner
        .log
        .as_ref()
        .filter(|_| winner.standing == Standing::Trusted);
    for &node in record.replicas.iter().filter(|&&node| node != to) {
        let other = survey.replica(partition, node);
        let loss = of_other(&other, kept);
        let remedy = match record.is_electable(node) && other.standing != Standing::Trusted {
            true => "; it holds all that is committed, so bringing it back instead loses nothing",
            false => "",
        };
        text += &format!("  node {node}: {loss}{remedy}\n");
    }
    text
}

fn of_winner(winner: &ReplicaView) -> String {
    match (&winner.log, winner.standing) {
        (Some(LogView { start, end, .. }), Standing::Trusted) => {
            format!("keeps offsets {start}..{end}; new records take the offsets from {end} on")
        }
        _ => format!(
            "loses all from its first bad batch on ({}); strandline repair shows which offsets",
            winner.problem.as_deref().unwrap_or("its log is unusable")
        ),
    }
}

fn of_other(other: &ReplicaView, kept: Option<&LogView>) -> String {
    let standing = other.standing.name();
    match (&other.log, kept) {
        (None, None) => format!("{standing}; may lose any offset"),
        (
            None,
            Some(LogView {
                high_watermark,
                end,
                ..
            }),
        ) if high_watermark < end => format!(
            "{standing}; loses whatever it has from offset {end} on, and any of \
             {high_watermark}..{end} that differ"
        ),
        (None, Some(LogView { end, .. })) => {
            format!("{standing}; loses whatever it has from offset {end} on")
        }
        (Some(own), None) => format!("may lose {}", offsets(own.start, own)),
        (Some(own), Some(kept)) => {
            let shared = own.start.max(kept.start)..own.end.min(kept.end);
            let fork = find_fork(&own.epochs, &kept.epochs, shared);
            match fork.unwrap_or(kept.end.max(own.start)) {
                from if from < own.end => format!("loses {}", offsets(from, own)),
                _ => format!("loses nothing, as it ends at {}", own.end),
            }
        }
    }
}

fn offsets(from: Offset, log: &LogView) -> String {
    let (committed, end) = (log.high_watermark, log.end);
    match from < committed {
        true => {
            format!("offsets {from}..{end}, of which it knows {from}..{committed} to be committed")
        }
        false => format!("offsets {from}..{end}, which may have been acknowledged"),
    }
}

#[cfg(test)]
mod tests {
    use strandline_engine::{Epoch, Epochs};

    use super::*;

    fn log(starts: &[(u32, u64)], high_watermark: u64, end: u64) -> LogView {
        let mut epochs = Epochs::default();
        for &(epoch, start) in starts {
            epochs.note(Epoch::new(epoch), Offset::new(start));
        }
        LogView {
            size_bytes: 0,
            start: Offset::ZERO,
            high_watermark: Offset::new(high_watermark),
            end: Offset::new(end),
            reach: None,
            epochs,
        }
    }

    #[test]
    fn a_replica_loses_all_from_where_it_parts_from_the_winner() {
        let winner = log(&[(0, 0), (1, 4)], 4, 6);
        for (own, loss) in [
            (
                Some(log(&[(0, 0), (1, 4)], 5, 5)),
                "loses nothing, as it ends at 5",
            ),
            (
                Some(log(&[(0, 0), (1, 4)], 6, 9)),
                "loses offsets 6..9, which may have been",
            ),
            (
                Some(log(&[(0, 0), (2, 4)], 5, 5)),
                "loses offsets 4..5, of which it knows 4..5",
            ),
            (
                None,
                "down; loses whatever it has from offset 6 on, and any of 4..6 that differ",
            ),
        ] {
            let standing = own.as_ref().map_or(Standing::Down, |_| Standing::Trusted);
            let other = ReplicaView {
                standing,
                problem: None,
                log: own,
            };
            let said = of_other(&other, Some(&winner));
            assert!(said.starts_with(loss), "{said}");
        }
    }
}
