//! Fuzzes offset indexes.
#![no_main]

#[macro_use]
mod shim;

shim!(strandline_fuzz::targets::index, heap_bytes = 32 << 20);
