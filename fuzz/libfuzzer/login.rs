//! Fuzzes the broker's SASL login.
#![no_main]

#[macro_use]
mod shim;

shim!(strandline_fuzz::targets::login, heap_bytes = 256 << 20);
