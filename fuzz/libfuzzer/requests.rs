//! Fuzzes the broker's request path.
#![no_main]

#[macro_use]
mod shim;

shim!(strandline_fuzz::targets::requests, heap_bytes = 256 << 20);
