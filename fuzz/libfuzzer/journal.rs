//! Fuzzes the journal.
#![no_main]

#[macro_use]
mod shim;

shim!(strandline_fuzz::targets::journal, heap_bytes = 32 << 20);
