//! Fuzzes the engine's state.
#![no_main]

#[macro_use]
mod shim;

shim!(strandline_fuzz::targets::state, heap_bytes = 32 << 20);
