//! Fuzzes snapshots of producers.
#![no_main]

#[macro_use]
mod shim;

shim!(strandline_fuzz::targets::snapshot, heap_bytes = 32 << 20);
