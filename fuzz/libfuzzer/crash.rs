//! Fuzzes the engine with histories of writes, faults and crashes on the simulated disk.
#![no_main]

#[macro_use]
mod shim;

shim!(strandline_fuzz::crash::run_bytes, heap_bytes = 512 << 20);
