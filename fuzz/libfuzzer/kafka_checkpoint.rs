//! Fuzzes Kafka's text checkpoints.
#![no_main]

#[macro_use]
mod shim;

shim!(
    strandline_fuzz::targets::kafka_checkpoint,
    heap_bytes = 32 << 20
);
