//! Fuzzes the recovery of segments.
#![no_main]

#[macro_use]
mod shim;

shim!(strandline_fuzz::targets::segment, heap_bytes = 32 << 20);
