//! What the engine serves of a log, in the form that `segment_summary.py` prints.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use strandline_engine::{Engine, Log, StoredBatch};

use crate::directories::segments;

/// Every committed batch, in reads so small that most have to seek.
pub fn batches(log: &Log) -> Vec<StoredBatch> {
    let (mut batches, mut next) = (Vec::new(), log.bounds().start);
    loop {
        let records = log.read(next, 1000).unwrap();
        if records.is_empty() {
            return batches;
        }
        batches.extend(records.batches().map(Result::unwrap));
        next = records.next_offset();
    }
}

pub fn epochs(log: &Log) -> Vec<(u32, u64)> {
    let pair = |(epoch, start): (strandline_engine::Epoch, strandline_engine::Offset)| {
        (epoch.get(), start.get())
    };
    log.epochs().iter().map(pair).collect()
}

/// The summary of every log, by name.
pub fn summarise(engine: &Engine) -> Value {
    let logs = engine.logs().into_iter();
    let summaries = logs.map(|log| (log.name().to_string(), summarise_log(engine, &log)));
    summaries.collect::<Map<_, _>>().into()
}

fn summarise_log(engine: &Engine, log: &Log) -> Value {
    let segments = segments(&engine.dir().join(log.name().to_string()));
    let batches = batches(log);
    let headers = || batches.iter().map(StoredBatch::header);

    let (mut digest, mut data_records) = (Sha256::new(), 0);
    for batch in batches.iter().filter(|batch| !batch.header().is_control()) {
        for record in batch.records() {
            digest.update(record.unwrap().value().cloned().unwrap_or_default());
            digest.update(b"\n");
            data_records += 1;
        }
    }
    let mut epoch_starts = BTreeMap::new();
    for header in headers() {
        if let Some(epoch) = header.epoch() {
            (epoch_starts.entry(epoch.get())).or_insert(header.base_offset().get());
        }
    }
    let stored: u64 = (segments.values().map(|path| path.metadata().unwrap().len())).sum();
    let served: u64 = headers().map(|header| header.size() as u64).sum();
    json!({
        "segment_base_offsets": Vec::from_iter(segments.keys()),
        "first_offset": headers().next().map(|header| header.base_offset().get()),
        "log_end_offset": log.bounds().end.get(),
        "batches": batches.len(),
        "control_batches": headers().filter(|header| header.is_control()).count(),
        "data_records": data_records,
        "codecs": BTreeSet::from_iter(headers().map(|header| header.codec().to_string())),
        "magics": BTreeSet::from_iter(batches.iter().map(|batch| batch.bytes()[16])),
        "epochs_in_batches": Vec::from_iter(epoch_starts),
        "epochs_in_checkpoint": epochs(log),
        "crcs_pass": batches.iter().all(|batch| batch.verify().is_ok()),
        "trailing_bytes": stored - served,
        "values_sha256": format!("{:x}", digest.finalize()),
    })
}
