//! What we wrote, as kafka-python reads it.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use strandline_engine::{Batch, Codec, Epoch, LogConfig, NewLog, PartitionName};

use crate::directories::{builder, shared};
use crate::summary::summarise;

pub fn summarise_independently(root: &Path) -> Value {
    let script = shared("tools/segment_summary.py");
    let output = Command::new("python3")
        .arg(script)
        .arg(root)
        .output()
        .unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{complaint}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
#[ignore = "needs ../shared, and Python with kafka-python"]
fn it_reads_every_codec_and_our_epoch_checkpoint() {
    let codecs = [
        Codec::None,
        Codec::Gzip,
        Codec::Snappy,
        Codec::Lz4,
        Codec::Zstd,
    ];
    // Each batch is larger than one block of Snappy or LZ4.
    let values: Vec<_> = (0..120)
        .map(|n| format!("value {n:05} ").repeat(600))
        .collect();
    let root = tempfile::tempdir().unwrap();
    let (engine, _) = builder(root.path()).open().unwrap();
    for codec in codecs {
        let name = PartitionName::new(&codec.to_string(), 0).unwrap();
        let new = NewLog::new(name).config(LogConfig::default().segment_bytes(200_000));
        let log = engine.create_log(new).blocking().unwrap();
        for (epoch, values) in [0, 0, 0, 2, 2, 7].into_iter().zip(values.chunks(20)) {
            log.begin_epoch(Epoch::new(epoch)).unwrap();
            let mut batch = Batch::builder().codec(codec).timestamp(1_700_000_000_000);
            for value in values {
                batch.push(Some(b"key"), Some(value.as_bytes()));
            }
            log.append(batch.build().unwrap()).unwrap();
        }
        log.begin_epoch(Epoch::new(9)).unwrap();
    }
    engine.close().unwrap();

    let theirs = summarise_independently(root.path());
    let digest = format!("{:x}", Sha256::digest(values.join("\n") + "\n"));
    for codec in codecs {
        let log = &theirs[format!("{codec}-0")];
        assert_eq!(log["codecs"], json!([codec.to_string()]));
        assert_eq!(log["values_sha256"], digest);
        assert_eq!(log["crcs_pass"], true);
        assert_eq!(log["trailing_bytes"], 0);
        assert_eq!(log["epochs_in_batches"], json!([[0, 0], [2, 60], [7, 100]]));
        assert_eq!(
            log["epochs_in_checkpoint"],
            json!([[0, 0], [2, 60], [7, 100], [9, 120]])
        );
    }
    assert_eq!(
        theirs["none-0"]["segment_base_offsets"],
        json!([0, 20, 40, 60, 80, 100])
    );
    let (engine, _) = builder(root.path()).open().unwrap();
    assert_eq!(summarise(&engine), theirs);
}
