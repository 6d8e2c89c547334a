//! Fuzzes the frames that nodes exchange.
#![no_main]

#[macro_use]
mod shim;

shim!(strandline_fuzz::targets::frames, heap_bytes = 16 << 20);
