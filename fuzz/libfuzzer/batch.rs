//! Fuzzes record batches and their codecs.
#![no_main]

#[macro_use]
mod shim;

shim!(strandline_fuzz::targets::batch, heap_bytes = 1 << 30);
