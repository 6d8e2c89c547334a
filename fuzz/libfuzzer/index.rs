//! Fuzzes the indexes of offsets, times and aborted transactions.
#![no_main]

#[macro_use]
mod shim;

shim!(strandline_fuzz::targets::index, heap_bytes = 32 << 20);
