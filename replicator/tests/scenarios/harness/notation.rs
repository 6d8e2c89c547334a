//! Logs and records as the tests write them.

use std::collections::BTreeSet;

use strandline_engine::{Batches, Epoch, Offset};
use strandline_replicator::NodeId;
use strandline_replicator::sim::protocol::{LogEndInfo, PartitionState, Shortfall};

/// The offset and epoch of each batch of a log such as `0-4:0 5:1`.
pub fn parse_log(log: &str) -> Vec<(Offset, Epoch)> {
    let runs = log.split_whitespace().flat_map(|run| {
        let (offsets, epoch) = run.split_once(':').unwrap();
        let (first, last) = offsets.split_once('-').unwrap_or((offsets, offsets));
        let epoch = Epoch::new(epoch.parse().unwrap());
        (first.parse().unwrap()..=last.parse().unwrap()).map(move |at| (Offset::new(at), epoch))
    });
    runs.collect()
}

pub fn show_log(batches: Batches) -> String {
    let mut runs: Vec<(u64, u64, Epoch)> = Vec::new();
    for batch in batches.map(Result::unwrap) {
        let header = batch.header();
        let (base, epoch) = (header.base_offset().get(), header.epoch().unwrap());
        let offset = header.end_offset().get() - 1;
        match runs.last_mut() {
            Some((_, last, same)) if *last + 1 == base && *same == epoch => *last = offset,
            _ => runs.push((base, offset, epoch)),
        }
    }
    let runs = runs.iter().map(|(first, last, epoch)| match first == last {
        true => format!("{first}:{epoch}"),
        false => format!("{first}-{last}:{epoch}"),
    });
    join(runs, " ")
}

/// `(3,8)`, or `(-,0)` without an epoch.
pub fn show_pair(epoch: Option<Epoch>, offset: Offset) -> String {
    let epoch = epoch.map_or("-".to_owned(), |epoch| epoch.to_string());
    format!("({epoch},{offset})")
}

/// Such as `A leads e1, unclean e1, ISR A, ELR C, listed B (0,5) torn`. Empty parts are left out.
pub fn show_record(record: &PartitionState) -> String {
    let epoch = record.epoch.unwrap();
    let mut parts = vec![match record.leader {
        Some(leader) => format!("{} leads e{epoch}", letter(leader.node)),
        None => format!("no leader after e{epoch}"),
    }];
    parts.extend(
        record
            .unclean_epoch
            .map(|epoch| format!("unclean e{epoch}")),
    );
    parts.extend(show_set("ISR", &record.isr));
    parts.extend(show_set("ELR", &record.elr));
    parts.extend(record.listed.iter().map(show_remnant));
    parts.join(", ")
}

fn show_set(title: &str, nodes: &BTreeSet<NodeId>) -> Option<String> {
    let letters = join(nodes.iter().copied().map(letter), " ");
    (!nodes.is_empty()).then(|| format!("{title} {letters}"))
}

fn show_remnant((&node, log_end_info): (&NodeId, &LogEndInfo)) -> String {
    let end = show_pair(log_end_info.reach.epoch, log_end_info.reach.end);
    let torn = match log_end_info.shortfall {
        Shortfall::Torn => " torn",
        Shortfall::Lost => "",
        Shortfall::Behind => " behind",
    };
    let withheld = match (log_end_info.withheld, log_end_info.unopened) {
        (_, true) => " unopened",
        (true, _) => " withheld",
        _ => "",
    };
    format!("listed {} {end}{torn}{withheld}", letter(node))
}

pub fn letter(node: NodeId) -> String {
    char::from(b'A' + node.get() as u8).to_string()
}

pub fn join(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
